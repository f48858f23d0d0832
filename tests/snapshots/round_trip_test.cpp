#include <unistd.h>

#include "snapshots/fixture.hpp"
#include "support/local_service.hpp"

namespace snapshot_test {

TEST_CASE("random trees survive restoring, exporting and rolling back, on any backend") {
  const unsigned seed = GENERATE(range(0U, 16U));
  std::mt19937 random(seed);
  const Fixture f({.key = seed % 2 == 0 ? key : ""});
  std::vector<std::pair<std::string, support::FolderState>> history;
  for (int round = 0; round < 3; ++round) {
    support::scramble(f.session.root(), random, 25);
    history.emplace_back(f.take(), folder_state(f.session.root()));
  }
  const auto remote = f.snapshots.open(support::Remote{}, history.back().first);
  CHECK(folder_state(remote.root()) == history.back().second);
  CHECK(f.snapshots.take(remote).id == history.back().first);
  for (const auto& [id, state] : history) {
    CHECK(exported(f.snapshots, id) == state);
    CHECK(folder_state(f.snapshots.open(pd::UnixLocal{}, id).root()) == state);
    for (const auto& session : {f.session, remote}) {
      support::scramble(session.root(), random, 5);
      f.snapshots.roll_back(session, id);
      CHECK(folder_state(session.root()) == state);
    }
    CHECK(f.take() == id);
  }
}

TEST_CASE("a git repository and a Python environment still work in a new root") {
  const Fixture f;
  shell(f.session,
        "echo text > a; ln a b; mkfifo p; ln -s \"$PWD/a\" c; touch s; chmod 4755 s; git init -q; git add a; "
        "git commit -qm first; python3 -m venv --without-pip .venv; "
        "echo 'x = 42' > \"$(echo .venv/lib/python*/site-packages)/mine.py\"");
  const auto snapshot = f.snapshots.take(f.session);
  CHECK(snapshot.skipped == std::vector<pd::Skipped>{{"p", "it is a FIFO, a socket or a device"},
                                                     {"s", "its set-user-id or set-group-id bit is dropped"}});
  f.session.close();
  CHECK(
      shell(
          f.snapshots.open(pd::UnixLocal{}, snapshot.id),
          "git fsck --strict; git diff --quiet; git log --format=%s; .venv/bin/python -c 'import mine; print(mine.x)';"
          "echo new > a; cat b c; stat -c %a s") == "first\n42\nnew\nnew\n755\n");
}

TEST_CASE("folders that their owner may not write are restored and rolled back") {
  const Fixture f;
  shell(f.session, "mkdir -p d/e; echo 1 > d/e/f; chmod 444 d/e/f; chmod 555 d/e d");
  const auto id = f.take();
  const auto state = folder_state(f.session.root());
  CHECK(folder_state(f.snapshots.open(pd::UnixLocal{}, id).root()) == state);
  shell(f.session, "chmod -R u+w d; echo 2 > d/e/f; touch d/new; chmod -R u-w d");
  f.snapshots.roll_back(f.session, id);
  CHECK(folder_state(f.session.root()) == state);
}

TEST_CASE("a file rewritten at the same size within one clock tick is noticed") {
  const Fixture f;
  const auto session = GENERATE(false, true) ? pd::open_sandbox(support::Remote{.whole_seconds = true}) : f.session;
  const fs::path file = fs::path(session.root()) / "f";
  for (int i = 10; i < 60; ++i) {
    support::write_file(file, std::to_string(i));
    fs::last_write_time(file, {});
    const auto id = f.snapshots.take(session).id;
    REQUIRE(exported(f.snapshots, id) == folder_state(session.root()));
  }
}

TEST_CASE("a snapshot reads and stores only what has changed") {
  const Fixture f;
  std::mt19937 random(1);
  pd::ManifestSpec manifest = pd::Manifest{pd::file("large", support::noise(random, 3'000'000))};
  for (int i = 0; i < 3000; ++i) manifest.entries.push_back(pd::file("flat/" + std::to_string(i), std::to_string(i)));
  const support::Remote remote;
  const auto session = pd::open_sandbox(remote, manifest);
  const auto first = f.snapshots.take(session);
  CHECK(remote.traffic->files_read < 3000);

  const auto reads_of_a_snapshot = [&] {
    remote.traffic->files_read = 0;
    (void)f.snapshots.take(session);
    return remote.traffic->files_read.load();
  };
  support::wait_until([&] { return reads_of_a_snapshot() == 0; });
  const auto stored = folder_state(f.store);
  session.stop();
  remote.traffic->calls = 0;
  CHECK(f.snapshots.take(session).id == first.id);
  CHECK(remote.traffic->calls == 1);
  CHECK(folder_state(f.store) == stored);

  shell(session, "printf x >> flat/77; touch flat/0a");
  const auto second = f.snapshots.take(session);
  CHECK(remote.traffic->files_read == 1);
  CHECK(second.new_bytes < 30'000);
  shell(session, "printf x | dd of=large bs=1 seek=1000000 conv=notrunc");
  CHECK(f.snapshots.take(session).new_bytes < 300'000);
  shell(session, "cp large copy; mv flat moved; yes | head -c 200000 > text");
  CHECK(pd::local_snapshots(f.store).take(session).new_bytes < 5'000);
}

TEST_CASE("files that go or change while a snapshot is taken do not spoil it") {
  const Fixture f;
  const auto session = pd::open_sandbox(support::Remote{.before_read = [](const fs::path& path) {
    if (path.filename() == "goes") fs::remove(path);
    if (path.filename() == "grows") support::write_file(path, "longer now");
    if (path.filename() == "turns" && fs::remove(path)) fs::create_symlink("/etc/passwd", path);
  }});
  shell(session, "for f in a goes grows turns z; do echo x > $f; done");
  CHECK(shell(f.snapshots.open(pd::UnixLocal{}, f.snapshots.take(session).id), "ls; cat grows") ==
        "a\ngrows\nz\nlonger now");
}

TEST_CASE("what cannot be read is reported, and never taken for removed") {
  const Fixture f;
  shell_in(f.temp / "host", "echo 1 > locked; echo 1 > open");
  const pd::Manifest manifest{pd::local_dir(".", f.temp / "host")};
  // Permissions do not stop root, so the file is also refused by hand. This backend cannot change modes.
  const auto refuse = [](const fs::path& path) {
    if (path.filename() == "locked" && fs::status(path).permissions() == fs::perms::none) {
      throw pd::SandboxError("cannot read 'locked': Permission denied");
    }
  };
  const auto session = pd::open_sandbox(support::Remote{.before_read = refuse}, manifest);
  const auto first = f.snapshots.take(session);
  shell(session, "echo 2 > open; chmod 0 locked");
  const auto second = f.snapshots.take(session);
  CHECK(second.skipped == std::vector<pd::Skipped>{{"locked", "its permissions do not let it be read"}});
  CHECK(summary(pd::changes(session)) == "M open");
  CHECK(summary(f.snapshots.changes(first.id, second.id)) == "M open");
  CHECK(summary(pd::changes(f.snapshots.open(pd::UnixLocal{}, second.id, manifest, {.baseline = first.id}))) ==
        "M open");
}

TEST_CASE("an unreadable file is recognised by the error's type, and not by its text") {
  const Fixture f;
  const auto take = [&](const auto& error) {
    const auto session = pd::open_sandbox(support::Remote{.before_read = [&](auto&) { throw error; }});
    session.write("a", "x");
    return f.snapshots.take(session);
  };
  CHECK(take(pd::FilePermissionError("no")).skipped ==
        std::vector<pd::Skipped>{{"a", "its permissions do not let it be read"}});
  CHECK_ERROR(take(pd::SandboxError("the service says: Permission denied")), pd::SandboxError, "the service says");
}

TEST_CASE("a failing backend fails the snapshot, and a path past the limits is reported") {
  const Fixture f;
  const auto failing =
      pd::open_sandbox(support::Remote{.before_read = [](auto&) { throw pd::SandboxError("I/O error"); }});
  failing.write("a", "x");
  CHECK_ERROR(f.snapshots.take(failing), pd::SandboxError, "I/O error");
  CHECK(f.snapshots.list().empty());

  shell(f.session, "mkdir -p $(yes d | head -300 | tr '\\n' /)");
  const auto snapshot = f.snapshots.take(f.session);
  CHECK(snapshot.skipped.at(0).reason == "its path is too long or too deep");
  CHECK(exported(f.snapshots, snapshot.id).size() == pd::limits::path_depth);
}

TEST_CASE("ephemeral and denied paths stay out of a snapshot, and come again from the manifest") {
  const Fixture f;
  const auto with_token = [](const std::string& token) {
    return pd::Manifest{pd::file("keys/token", token, {.ephemeral = true}), pd::dir("tmp", {.ephemeral = true}),
                        pd::file("tmp/seed", "seed"), pd::file("work", "1"), pd::denied<"hidden">};
  };
  const auto session = pd::open_sandbox(pd::UnixLocal{}, with_token("hunter2"));
  pd::reserve_path(session, "memory");
  pd::reserve_path(session, "cache", {.ephemeral = true});
  shell(session,
        "for f in tmp/junk hidden cache; do echo hunter2 > $f; done; echo m > memory; echo 2 > tmp/a; ln tmp/a z");
  const auto id = f.snapshots.take(session).id;
  CHECK(shell_in(f.store, "grep -rl hunter2 . || true").empty());

  const auto restored = f.snapshots.open(pd::UnixLocal{}, id, with_token("fresh"));
  CHECK(shell(restored, "grep -r '' . | sort") == "./keys/token:fresh\n./memory:m\n./tmp/seed:seed\n./work:1\n./z:2\n");
  shell(restored, "echo more >> memory");
  CHECK(pd::changes(restored).empty());

  shell(session, "echo kept > tmp/junk; echo 2 > work");
  f.snapshots.roll_back(session, id);
  CHECK(shell(session, "cat tmp/junk work; ls") == "kept\n1cache\nhidden\nkeys\nmemory\ntmp\nwork\nz\n");
}

TEST_CASE("a fork goes its own way from the same baseline") {
  const Fixture f;
  const auto parent = pd::open_sandbox(pd::UnixLocal{}, pd::Manifest{pd::file("a", "1\n")});
  parent.write("a", "2\n");
  const auto child = f.snapshots.fork(parent, support::Remote{});
  child.write("b", "");
  CHECK(summary(pd::changes(parent)) == "M a");
  parent.close();
  CHECK(summary(pd::changes(child)) == "M a, A b");
  CHECK_THAT(pd::diff(child), support::contains("-1\n+2\n"));
}

TEST_CASE("the work of a sandbox that is gone can be compared, applied and taken up") {
  const Fixture f;
  shell_in(f.temp / "host", "echo 1 > a; echo '*.o' > .gitignore");
  const pd::Manifest manifest{pd::local_dir("r", f.temp / "host")};
  const auto session = pd::open_sandbox(pd::UnixLocal{}, manifest);
  const auto first = f.snapshots.take(session).id;
  pd::reserve_path(session, "r/memory");
  shell(session, "echo 2 > r/a; touch r/a.o r/memory r/b");
  const auto second = f.snapshots.take(session).id;
  const std::string patch = pd::diff(session);
  session.close();

  CHECK(f.snapshots.diff(first.substr(0, 6), second) == patch);
  CHECK(summary(f.snapshots.apply(first, second, manifest).written) == "M r/a, A r/b");
  CHECK(f.snapshots.apply(first, second, manifest).written.empty());

  const auto again = f.snapshots.open(pd::UnixLocal{}, second, manifest);
  CHECK(pd::diff(again).empty());
  f.snapshots.set_baseline(again, first);
  CHECK(pd::diff(again) == patch);
  shell(again, "echo 3 > r/a; rm r/b");
  const auto third = f.snapshots.take(again).id;
  CHECK_THROWS_AS(f.snapshots.apply(first, third, manifest), pd::ConflictError);
  CHECK(summary(f.snapshots.apply(first, third, manifest, {}, second).written) == "M r/a, D r/b");

  const auto resumed = f.snapshots.open(pd::UnixLocal{}, second, manifest, {.baseline = first});
  fs::remove_all(f.store);
  CHECK(pd::diff(resumed) == patch);
}

TEST_CASE("snapshots are listed newest first, report progress, and can be stopped") {
  const Fixture f;
  const auto empty = f.take();
  f.session.write("d/a", "12345");
  std::stop_source source;
  const pd::TransferOptions stopping{.stop = source.get_token(), .progress = [&](auto) { source.request_stop(); }};
  CHECK_THROWS_AS(f.snapshots.take(f.session, stopping), pd::CancelledError);

  pd::Progress last;
  const auto id = f.snapshots.take(f.session, {.progress = [&](auto now) { last = now; }}).id;
  CHECK((last.step == pd::Progress::Step::reading && last.bytes == 5));
  (void)f.snapshots.open(pd::UnixLocal{}, id, pd::Manifest{}, {.progress = [&](auto now) { last = now; }});
  CHECK((last.step == pd::Progress::Step::restoring && last.files == 1));

  const auto list = f.snapshots.list();
  REQUIRE(list.size() == 2);
  CHECK((list[0].id == id && list[0].files == 1 && list[0].bytes == 5 && list[1].id == empty));
  CHECK(fs::status(f.store).permissions() == fs::perms::owner_all);
  CHECK_ERROR(f.snapshots.export_to(id, f.temp.path()), pd::UserError, "not empty");
}

TEST_CASE("the store that keeps nothing costs nothing") {
  const support::Remote remote;
  const pd::Snapshots none;
  CHECK(none.take(pd::open_sandbox(remote)).id.empty());
  CHECK(remote.traffic->calls == 0);
  CHECK(none.list().empty());
  CHECK_ERROR(none.open(remote, std::string(64, 'a')), pd::SnapshotNotFoundError, "keeps nothing");
}

}  // namespace snapshot_test
