#include <paddock/sandbox/workspace.hpp>
#include <paddock/stores/local_snapshots.hpp>

#include "harness.hpp"

namespace host_modes_test {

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

TEST_CASE("Undo restores a mounted folder's modes, and empties the agent's read-only folders", "[any-user]") {
  const support::TempDir host;
  for (const char* path : {"p/private/key", "p/fixed/old"}) support::write_file(host / path, "data");
  fs::permissions(host / "p/private", fs::perms::owner_all);
  const auto snapshots = pd::local_snapshots(host / "store");
  const pd::Manifest manifest{pd::mount(".", host / "p", {.writable = true})};
  const auto session = pd::open_sandbox(pd::Isolated{}, manifest);
  const std::string list = "find . -printf '%p %m\\n' | sort";
  const std::string before = harness::run(session, "chmod 555 fixed; " + list);
  const std::string from = snapshots.take(session).id;
  harness::run(session, "chmod 777 private fixed; rm -r fixed; mkdir -p cache/m; touch cache/m/f; chmod -R a-w cache");
  const std::string to = snapshots.take(session).id;
  CHECK(snapshots.summarize(from, to, manifest).left_out.at(0).path == "private");
  snapshots.undo(from, to, manifest);
  CHECK(harness::run(session, list + "; chmod u+w fixed") == before);
}

}  // namespace host_modes_test
