#include <paddock/sandbox/workspace.hpp>

#include "harness.hpp"

namespace unreadable_source_test {

namespace fs = std::filesystem;

TEST_CASE("A copy leaves out what its user cannot read, and apply leaves that alone", "[any-user]") {
  if (::geteuid() == 0) SKIP("root can read everything");
  const support::TempDir host;
  for (const char* path : {"build/pgdata/base", "build/key", "kept"}) support::write_file(host / path, "data");
  for (const char* path : {"build/pgdata", "build/key"}) fs::permissions(host / path, fs::perms::none);
  const auto session = pd::open_sandbox(pd::Isolated{}, pd::Manifest{pd::local_dir(".", host.path())});
  CHECK(harness::run(session, "find . -type f; rm -r build") == "./kept\n");
  const auto warnings = pd::take_warnings(session);
  REQUIRE(warnings.size() == 2);
  CHECK_THAT(warnings[0] + warnings[1],
             support::contains(host / "build/pgdata") && support::contains(host / "build/key"));
  CHECK(pd::apply(session).left_out.at(0).path == "build");
  fs::permissions(host / "build/pgdata", fs::perms::owner_all);
  CHECK(support::read_file(host / "build/pgdata/base") == "data");
}

}  // namespace unreadable_source_test
