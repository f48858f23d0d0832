#include <paddock/backends/isolated.hpp>

#include "snapshots/fixture.hpp"

namespace snapshot_test {

TEST_CASE("a mount stays out of diffs and snapshots, and restoring never writes into one") {
  const Fixture f;
  f.session.write("in/data/file", "from a snapshot without the mount");
  f.session.write("a", "1");
  const auto foreign = f.take();

  shell_in(f.temp / "data", "echo host > file");
  const pd::Manifest manifest{pd::mount("in/data", f.temp / "data", {.writable = true})};
  const auto session = f.snapshots.open(pd::Isolated{}, foreign, manifest);
  shell(session, "echo made > in/data/new; echo 2 > a");
  CHECK(summary(pd::changes(session)) == "M a");
  CHECK(exported(f.snapshots, f.snapshots.take(session).id).size() == 2);

  shell(f.session, "rm -r in");
  f.snapshots.roll_back(session, f.take());
  shell(f.session, "touch in");
  CHECK_ERROR(f.snapshots.roll_back(session, f.take()), pd::PathError, "holds a mount");
  CHECK(shell(session, "cat a in/data/*") == "1host\nmade\n");
}

TEST_CASE("a folder mounted as the root is compared and snapshotted, and rolled back only on request") {
  const Fixture f;
  shell_in(f.temp / "project", "git init -q; echo 1 > a; echo '*.o' > .gitignore");
  const pd::Manifest manifest{pd::mount(".", f.temp / "project", {.writable = true})};
  const auto session = pd::open_sandbox(pd::Isolated{}, manifest);
  const auto start = f.snapshots.take(session).id;
  const auto original = folder_state(f.temp / "project");
  shell(session, "echo 2 > a; touch a.o");
  CHECK(pd::diff(session) == "diff --git a/a b/a\n--- a/a\n+++ b/a\n@@ -1 +1 @@\n-1\n+2\n");
  const auto report = pd::apply(session);
  CHECK((report.written.empty() && summary(report.already_there) == "M a"));

  CHECK_ERROR(f.snapshots.roll_back(session, start), pd::UserError, "roll_back_mount");
  CHECK_ERROR(f.snapshots.fork(session, pd::Isolated{}), pd::UserError, "mounted folder");
  CHECK(summary(pd::changes(f.snapshots.open(pd::Isolated{}, start, manifest))) == "M a");
  CHECK(support::read_file(f.temp / "project/a") == "2\n");
  (void)f.snapshots.open(pd::Isolated{}, start, manifest, {.roll_back_mount = true});
  CHECK(folder_state(f.temp / "project") == original);

  CHECK(pd::changes(pd::open_sandbox(pd::Isolated{}, pd::Manifest{pd::mount(".", f.temp / "project")})).empty());
}

TEST_CASE("a snapshot moves between an isolated sandbox and a plain one, with its links") {
  const Fixture f;
  const auto isolated = pd::open_sandbox(pd::Isolated{});
  shell(isolated, "mkdir d; echo 1 > d/a; ln -s /workspace/d/a link");
  const auto id = f.snapshots.take(isolated).id;
  const auto plain = f.snapshots.open(pd::UnixLocal{}, id);
  CHECK(f.snapshots.take(plain).id == id);
  shell(plain, "echo 2 > link");
  CHECK(shell(f.snapshots.open(pd::Isolated{}, f.snapshots.take(plain).id), "readlink link; echo 3 >> link; cat d/a") ==
        "/workspace/d/a\n2\n3\n");
}

}  // namespace snapshot_test
