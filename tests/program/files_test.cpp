#include "program/user.hpp"

namespace program_test {

TEST_CASE("apply writes a run's changes in a later process, and again after a follow-up") {
  const ModelServer server{exec("echo two >> notes.txt; echo new > 'нов ый.txt'; rm old.txt; touch a.log"),
                           script::say("Done."), exec("echo three >> notes.txt"), script::say("Done.")};
  User user(server);
  write_file(user.project / "old.txt", "old\n");
  write_file(user.project / ".gitignore", "*.log\n");
  const Ended run = user(0, {"run", "--workspace", "my проект/", "Go."});
  CHECK_THAT(run.out, contains("  modified  notes.txt\n  removed   old.txt\n  added     нов ый.txt\n"));
  CHECK(read_file(user.project / "notes.txt") == "one\n");

  user.cwd = "/";
  CHECK_THAT(user.shell(offered(run.out, "Apply them:")).out, contains("Applied 3 changes") && contains("a.log"));
  CHECK(read_file(user.project / "нов ый.txt") == "new\n");
  CHECK_FALSE(fs::exists(user.project / "old.txt"));
  CHECK_THAT(user(0, {"apply", "last"}).out, contains("already has 3 changes"));

  user(0, {"resume", "last", "More."});
  user(0, {"gc"});
  CHECK(user(0, {"apply", "last", "--json"}).json()["changes"] ==
        Json::parse(R"([{"path": "notes.txt", "kind": "modified"}])"));
  CHECK(read_file(user.project / "notes.txt") == "one\ntwo\nthree\n");
  user(0, {"apply", "last", "--include-ignored"});
  CHECK(fs::exists(user.project / "a.log"));
}

TEST_CASE("apply explains a conflict and writes nothing, unless told to skip it") {
  const ModelServer server{exec("echo agent >> notes.txt; echo new > new.txt"), script::say("Done.")};
  const User user(server);
  user(0, {"run", "--workspace", user.project, "Go."});
  write_file(user.project / "notes.txt", "mine\n");

  const Ended refused = user(1, {"apply", "last", "--json"});
  CHECK(refused.json()["conflicts"][0]["path"] == "notes.txt");
  CHECK_THAT(refused.err, contains("nothing was written") && contains("  notes.txt: "));
  CHECK_FALSE(fs::exists(user.project / "new.txt"));

  CHECK(user.shell(offered(refused.err, "Apply the rest:")).status == 1);
  CHECK(read_file(user.project / "new.txt") == "new\n");
  CHECK(read_file(user.project / "notes.txt") == "mine\n");
}

TEST_CASE("the flag --mount changes the folder itself, and its first snapshot keeps what was there") {
  const ModelServer server{exec("echo two > notes.txt"), script::say("Done.")};
  const User user(server);
  const Ended run = user(0, {"run", "--mount", user.project, "Go."});
  CHECK(read_file(user.project / "notes.txt") == "two\n");
  CHECK_THAT(run.out, contains("Changed 1 file in " + user.project.string()) && !contains("Apply them"));
  CHECK_THAT(user(0, {"apply", "last"}).out, contains("already has 1 change"));
  user(0, {"export", user(0, {"show", "last", "--json"}).json()["first_snapshot_id"], "before"});
  CHECK(read_file(user.home / "before/notes.txt") == "one\n");
}

TEST_CASE("a fork starts from a snapshot, and git takes the diff between the two") {
  const ModelServer server{script::say("Seen."),
                           exec(R"(printf 'two\r\n\033' >> notes.txt; printf '\0\377' > 'bi n'; chmod +x notes.txt)"),
                           script::say("Done.")};
  const User user(server);
  if (user.shell("git --version").status != 0) support::missing("git on PATH");
  const std::string first = user(0, {"run", "--json", "--workspace", user.project, "Look."}).json()["snapshot_id"];
  const Ended fork = user(0, {"run", "--json", "--backend", "local", "--from", first.substr(0, 6), "Go."});
  const std::string second = fork.json()["snapshot_id"];
  CHECK_THAT(user(2, {"apply", fork.id()}).err, contains("export"));

  CHECK(user(0, {"diff", first, second}).out == user(0, {"diff", fork.id()}).out);
  CHECK(user(0, {"diff", first, second, "--json"}).json()["changes"].size() == 2);
  user(0, {"export", second, "new/exported"});
  CHECK(user.shell("cd my* && \"$PADDOCK\" diff " + first + " " + second + " | git apply && diff -r . ../new/exported")
            .status == 0);
  CHECK(read_file(user.project / "bi n") == std::string("\0\377", 2));

  CHECK_THAT(user(2, {"export", second, "new"}).err, contains("not empty"));
  CHECK_THAT(user.shell("\"$PADDOCK\" diff last >/dev/full").err, contains("No space left"));
  CHECK_THAT(user.start({"diff", "last"}, Attached::terminal).wait().out, contains("+\\x1b") && !contains("\x1b"));
}

TEST_CASE("runs lists the newest first, and gc frees only what no run needs") {
  const ModelServer server{exec("seq 50000 > big"), script::say("First."), add_file("b", "b"), exec("cat b"),
                           script::say("Second.")};
  const User user(server);
  Json done = user(0, {"run", "--json", "First\ntask"}).json();
  Json paused = user(3, {"run", "--json", "--ask", "shell", "第二个任务"}).json();
  for (const char* field : {"changes", "left_out", "branches", "moved_heads", "credentials"}) {
    CHECK(done.erase(field) + paused.erase(field) == 2);
  }
  CHECK(user(0, {"runs", "--json"}).json() == Json::array({paused, done}));
  CHECK_THAT(user(0, {"runs"}).out, contains("paused     第二个任务\n") && contains("completed  First"));

  CHECK(user(0, {"gc", "--json", "--older-than", "1"}).json()["removed_runs"].empty());
  user(0, {"export", done["snapshot_id"], "kept"});
  const Json freed = user(0, {"gc", "--json", "--older-than", "0"}).json();
  CHECK(freed["removed_runs"] == Json::array({done["run_id"]}));
  CHECK(freed["freed_bytes"] > 10'000);
  user(2, {"export", done["snapshot_id"], "gone"});
  CHECK_THAT(user(0, {"resume", "last", "--approve"}).out, contains("    b\n[3] final Second."));
}

TEST_CASE("gc keeps the snapshot that an applied file of version 1 names") {
  const ModelServer server{script::say("Done.")};
  const User user(server);
  const std::string run = user(0, {"run", "--json", "--workspace", user.project, "Go."}).id();
  const fs::path applied = user.state / "runs" / run / "applied";

  // The golden file names the snapshot of the golden store, which no run needs.
  const std::string golden = read_file(PADDOCK_SOURCE_DIR "/tests/program/golden/applied-1");
  fs::copy(PADDOCK_SOURCE_DIR "/tests/snapshots/golden/plain-1", user.state / "store/snapshots",
           fs::copy_options::recursive | fs::copy_options::skip_existing);
  const fs::path snapshot = user.state / "store/snapshots" / ("snapshot-" + golden.substr(0, golden.find('\n')));
  write_file(applied, golden);
  user(0, {"gc"});
  CHECK(fs::exists(snapshot));
  fs::remove(applied);
  user(0, {"gc"});
  CHECK_FALSE(fs::exists(snapshot));
}

TEST_CASE("forgetting a paused run deletes its sandbox and its files") {
  const ModelServer server{exec("true")};
  const User user(server);
  user(3, {"run", "--ask", "shell", "--workspace", user.project, "Go."});
  user(0, {"gc", "--forget", "last"});
  CHECK(fs::is_empty(user.state / "runs"));
  CHECK(fs::is_empty(user.state / "sandboxes"));
  CHECK(read_file(user.project / "notes.txt") == "one\n");
}

}  // namespace program_test
