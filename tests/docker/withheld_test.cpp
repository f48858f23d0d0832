#include "../backends/withheld_checks.hpp"
#include "harness.hpp"

namespace docker_withheld_test {

TEST_CASE("A credential file in a mount is empty, and cannot be changed, moved or removed", "[docker]") {
  withheld_checks::check_covers(harness::docker());
}

TEST_CASE("The user's new credential files in a mount are withheld, and the agent's are its own", "[docker]") {
  withheld_checks::check_changes_between_commands(harness::docker());
}

TEST_CASE("A read-only mount withholds all but what is revealed", "[docker]") {
  withheld_checks::check_read_only_and_revealed(harness::docker());
}

TEST_CASE("A copy has stand-ins for credential files", "[docker]") {
  const support::TempDir host;
  support::shell_in(host.path(), "echo A=s3cret > .env; echo plain > other");
  const auto session = pd::open_sandbox(harness::docker(), pd::Manifest{pd::local_dir(".", host.path())});
  CHECK(support::shell(session, ". ./.env; cat .env other") == "plain\n");
}

}  // namespace docker_withheld_test
