#include <paddock/backends/isolated.hpp>

#include "../backends/withheld_checks.hpp"

namespace withheld_checks {

TEST_CASE("A credential file in a mount is empty, and cannot be changed, moved or removed", "[any-user]") {
  check_covers(pd::Isolated{});
}

TEST_CASE("The user's new credential files in a mount are withheld, and the agent's are its own", "[any-user]") {
  check_changes_between_commands(pd::Isolated{});
}

TEST_CASE("A read-only mount withholds all but what is revealed", "[any-user]") {
  check_read_only_and_revealed(pd::Isolated{});
}

TEST_CASE("A credential file is withheld at the host path, and from every user", "[any-user]") {
  const support::TempDir host;
  shell_in(host.path(), "mkdir a; echo A=s3cret > a/.env; echo plain > a/other");
  pd::ManifestSpec manifest = mounting(host.path());
  manifest.users = {"other"};
  const auto session = pd::open_sandbox(pd::Isolated({.host_paths = pd::HostPaths::preferred}), manifest);
  const std::string both =
      "cat /workspace/a/other /workspace/a/.env* '" + fs::canonical(host.path()).native() + "'/a/.env*";
  for (const char* user : {"agent", "other"}) CHECK(shell(session.as(user), both) == "plain\n");
  write_file(host / "a/.env.new", "A=s3cret");
  for (const char* user : {"agent", "other"}) CHECK(shell(session.as(user), both) == "plain\n");
}

TEST_CASE("A credential file stays withheld when its folder is shut and opened again", "[any-user]") {
  const support::TempDir host;
  shell_in(host.path(), "mkdir a; echo A=s3cret > a/.env; echo plain > a/other");
  shell(pd::open_sandbox(pd::Isolated{}, mounting(host.path())), "chmod 000 a");
  const auto session = pd::Session::create(pd::Isolated{}, mounting(host.path()));
  CHECK(shell(session, "chmod 755 a; cat a/.env a/other") == "plain\n");
}

TEST_CASE("What the user adds while a server runs is withheld from the next command", "[any-user]") {
  const support::TempDir host;
  const auto session = pd::open_sandbox(pd::Isolated{}, mounting(host.path()));
  const pd::Process server = session.spawn(pd::Command::shell("sleep 1000"));
  write_file(host / ".env", "A=s3cret");
  CHECK(session.read(".env").empty());
  CHECK(shell(session, "cat .env").empty());
  write_file(host / ".env.late", "A=s3cret");
  session.stop();
  CHECK(pd::withheld_files(session) == Paths{".env", ".env.late"});
}

TEST_CASE("A credential file is found among more changes than the kernel queues", "[long]") {
  const support::TempDir host;
  const auto session = pd::open_sandbox(pd::Isolated{}, mounting(host.path()));
  shell_in(host.path(), "seq 17000 | xargs touch; mkdir last; echo A=s3cret > last/.env");
  CHECK(shell(session, "cat last/.env").empty());
}

}  // namespace withheld_checks
