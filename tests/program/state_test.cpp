// The state folder: what it keeps, and what becomes of it on a full disk or after damage.

#include <random>

#include <catch2/generators/catch_generators.hpp>

#include <paddock/detail/platform/file_systems.hpp>
#include <paddock/stores/local_runs.hpp>

#include "program/user.hpp"
#include "support/trees.hpp"

namespace program_test {
namespace {

std::string state_noise(unsigned seed, std::size_t size) {
  std::mt19937 random(seed);
  return support::noise(random, size);
}

std::uint64_t bytes_in(const fs::path& folder) {
  std::uint64_t bytes = 0;
  for (const auto& entry : fs::recursive_directory_iterator(folder)) {
    if (entry.is_regular_file()) bytes += entry.file_size();
  }
  return bytes;
}

std::size_t snapshots_of(const User& user) {
  const auto is_snapshot = [](const auto& entry) { return entry.path().filename().native().starts_with("snapshot-"); };
  return static_cast<std::size_t>(
      std::count_if(fs::directory_iterator(user.state / "store/snapshots"), fs::directory_iterator(), is_snapshot));
}

/// A user whose state folder is a small file system, in a mount namespace of the test's own.
class CrampedUser {
 public:
  CrampedUser(const ModelServer& server, const std::string& mount_options)
      : user(server), holder_(hold(mount_options), Attached::files) {
    holder_.await("mounted");
    pid_ = read_file(user.home / "pid");
  }

  Ended operator()(int status, Words words) const {
    words.insert(words.begin(), paddock_path);
    Ended ended = inside(std::move(words));
    INFO(ended.out << ended.err);
    REQUIRE(ended.status == status);
    return ended;
  }

  /// The script starts in the state folder.
  void shell(const std::string& script) const {
    const Ended ended = inside({"sh", "-c", "cd \"$0\" && " + script, user.state});
    INFO(ended.err);
    REQUIRE(ended.status == 0);
  }

  void fill() const { shell("! cat /dev/zero >> filler"); }

  User user;

 private:
  [[nodiscard]] pd::detail::Launch hold(const std::string& options) const {
    for (const char* program : {"unshare", "nsenter"}) support::require_program(program);
    fs::create_directories(user.state);
    const char* script = R"(mount -t tmpfs -o "$1" tmpfs "$0" && printf $$ > pid && echo mounted && exec sleep 3600)";
    return {.argv = {"unshare", "--user", "--map-root-user", "--mount", "sh", "-c", script, user.state, options},
            .env = user.env,
            .cwd = user.cwd};
  }

  [[nodiscard]] Ended inside(Words words) const {
    words.insert(words.begin(), {"nsenter", "--user", "--mount", "--preserve-credentials", "--target", pid_});
    return Running({.argv = std::move(words), .env = user.env, .cwd = user.cwd}, Attached::files).wait();
  }

  Running holder_;
  std::string pid_;
};

}  // namespace

TEST_CASE("on a full disk, runs can be read, applied and freed, and the program says how") {
  const ModelServer server{exec("echo two >> notes.txt"), script::say("edited"), exec("head -c 6M /dev/urandom > big"),
                           script::say("made"), script::say("again")};
  const CrampedUser paddock(server, "size=40m,nr_inodes=400");
  const Words run{"run", "--json", "--backend", "local", "--workspace", paddock.user.project, "go"};
  const Ended first = paddock(0, run);
  CHECK_THAT(first.err, !contains("is full"));
  const std::string edited = first.id();
  const std::string big = paddock(0, run).id();

  const bool of_inodes = GENERATE(false, true);
  const auto fill = [&] {
    paddock.fill();
    if (of_inodes) paddock.shell("while mktemp -p . >/dev/null 2>&1; do :; done");
  };
  fill();
  const Ended listed = paddock(0, {"runs"});
  CHECK_THAT(listed.out, contains(edited) && contains(big));
  CHECK_THAT(listed.err, contains("is full") && contains("gc --forget RUN"));
  CHECK_THAT(paddock(0, {"show", edited}).out, contains("notes.txt"));
  CHECK_THAT(paddock(0, {"diff", edited}).out, contains("+two"));
  CHECK_THAT(paddock(1, run).err, contains("is full") && contains("gc --forget RUN"));
  if (!of_inodes) {
    paddock(0, {"apply", edited});
    CHECK(read_file(paddock.user.project / "notes.txt") == "one\ntwo\n");
    fill();
    paddock(0, {"undo", edited});
    CHECK(read_file(paddock.user.project / "notes.txt") == "one\n");
  }
  fill();
  paddock(0, {"gc"});
  fill();
  const Ended freed = paddock(0, {"gc", "--json", "--forget", big});
  CHECK(freed.json()["freed_bytes"] > 6'000'000);
  CHECK(paddock(0, {"runs", "--json"}).json().size() == 1);
  CHECK_THAT(paddock(0, {"diff", edited}).out, contains("+two"));
  if (!of_inodes) CHECK_THAT(paddock(0, run).err, !contains("is full"));
}

TEST_CASE("on a full disk, what awaits deletion goes unasked, and the run goes on") {
  const std::string trash = "trash-" + std::string(24, 'a');
  const auto leave_trash = [&](const std::string& size) {
    return "mkdir " + trash + " && { head -c " + size + " /dev/zero > " + trash + "/file; true; }";
  };
  // The first size leaves the disk low, and the second full.
  const ModelServer server{exec("cd ../.. && " + leave_trash(GENERATE("30M", "50M"))),
                           exec("head -c 6M /dev/urandom > big"), script::say("made")};
  const CrampedUser paddock(server, "size=40m");
  const Ended run = paddock(0, {"run", "--json", "--backend", "local", "go"});
  CHECK_THAT(run.err, contains("short of space") && !contains("is full"));
  CHECK(run.json()["changes"].size() == 1);

  paddock.shell("cd sandboxes && " + leave_trash("50M"));
  CHECK_THAT(paddock(0, {"runs"}).err, contains("short of space") && !contains("is full"));

  // The first release made no folder for the cache.
  paddock.shell("rm -r cache && mount -o remount,nr_inodes=200 . && while mktemp -p . >/dev/null 2>&1; do :; done");
  CHECK_THAT(paddock(0, {"runs"}).out, contains(run.id()));
}

TEST_CASE("the cache gives way to a checkpoint that lacks room") {
  const ModelServer server{script::say("cached"), exec("head -c 12M /dev/urandom > big"), script::say("made")};
  const CrampedUser paddock(server, "size=56m");
  paddock(0, {"run", "--backend", "local", "go"});
  paddock.shell(
      "cd cache && mkdir item-key-1-0123456789abcdef && head -c 20M /dev/zero > item-key-1-0123456789abcdef/a");
  const Ended run = paddock(0, {"run", "--json", "--backend", "local", "go"});
  CHECK_THAT(run.err, !contains("no room"));
  CHECK(run.json()["changes"].size() == 1);
  paddock.shell("test ! -e cache/item-key-1-0123456789abcdef");
}

TEST_CASE("runs keep a private cache unless told not to, and gc frees and counts it") {
  const ModelServer server([](const support::ReceivedRequest&) { return support::ServerStep(script::say("done")); });
  const User user(server);
  if (!pd::detail::is_on_local_disk(user.project)) support::missing("a temporary folder on a local disk");
  const fs::path cache = user.state / "cache";
  const std::string backend = GENERATE("isolated", "local");
  write_file(user.project / "data", state_noise(1, 1'000'000));
  user(0, {"run", "--backend", backend, "--workspace", user.project, "--no-cache", "go"});
  user(0, {"resume", "last", "more"});
  CHECK(fs::is_empty(cache));
  CHECK(fs::status(cache).permissions() == fs::perms::owner_all);
  CHECK_THAT(user(2, {"run", "--workspace", cache, "go"}).err, contains("could see the state folder"));

  user(0, {"run", "--backend", backend, "--workspace", user.project, "go"});
  CHECK(bytes_in(cache) >= 1'000'000);
  CHECK(user(0, {"gc", "--json"}).json()["freed_bytes"] >= 1'000'000);
  CHECK(fs::is_empty(cache));
}

TEST_CASE("a run leaves a large sandbox to the background, and gc finishes and counts all deletions") {
  const ModelServer server{exec("mkdir many && cd many && seq 1000 | xargs touch"), script::say("made")};
  const User user(server);
  user(0, {"run", "--backend", GENERATE("isolated", "local"), "go"});
  support::wait_until([&] { return fs::is_empty(user.state / "sandboxes"); });

  write_file(user.state / "sandboxes" / ("trash-" + std::string(24, 'a')) / "file", state_noise(1, 1'000'000));
  write_file(user.state / "sandboxes" / ("isolated-" + std::string(24, 'b')) / "file", state_noise(2, 1'000'000));
  CHECK(user(0, {"gc", "--json"}).json()["freed_bytes"] >= 2'000'000);
  CHECK(fs::is_empty(user.state / "sandboxes"));
}

TEST_CASE("on a full disk, gc frees the unused half of a pack") {
  const ModelServer server{script::say("one"), script::say("two")};
  const CrampedUser paddock(server, "size=60m");
  const Words run{"run", "--json", "--backend", "local", "--workspace", paddock.user.project, "go"};
  for (unsigned i = 0; i < 60; ++i) write_file(paddock.user.project / std::to_string(i), state_noise(i, 200'000));
  const std::string old = paddock(0, run).id();
  for (unsigned i = 0; i < 60; ++i) {
    if (i % 5 >= 2) fs::remove(paddock.user.project / std::to_string(i));
  }
  const std::string kept = paddock(0, run).id();
  paddock.fill();
  CHECK(paddock(0, {"gc", "--json", "--forget", old}).json()["freed_bytes"] > 7'000'000);
  paddock(0, {"export", kept, paddock.user.home / "out"});
  CHECK(read_file(paddock.user.home / "out/55") == state_noise(55, 200'000));
}

TEST_CASE("the program says when the state folder has grown large, and deletes nothing unasked") {
  const ModelServer server{script::say("small"), exec("head -c 12M /dev/urandom > big"), script::say("large")};
  const CrampedUser paddock(server, "size=56m");
  const Words run{"run", "--json", "--backend", "local", "go"};
  CHECK_THAT(paddock(0, run).err, !contains("has grown"));
  const Ended large = paddock(0, run);
  CHECK_THAT(large.err, contains("has grown to") && contains("gc --older-than DAYS"));

  // The size is remembered: one that is made up is believed, until the disk's use changes.
  paddock.shell("sed -i 's/^[0-9]*/77000000/' store/size");
  CHECK_THAT(paddock(0, {"runs"}).err, contains("has grown to 77"));
  paddock.shell("head -c 3M /dev/zero > other");
  CHECK_THAT(paddock(0, {"runs"}).err, contains("has grown to") && !contains("has grown to 77"));

  CHECK(paddock(0, {"gc", "--json"}).json()["removed_snapshots"].empty());
  CHECK_THAT(paddock(0, {"gc", "--forget", large.id()}).err, !contains("has grown"));
}

TEST_CASE("runs that the server refuses keep only what they changed, and still go on") {
  constexpr std::size_t project_bytes = 3'000'000;
  std::vector<support::ServerStep> steps(3, support::fault::status(401));
  steps.insert(steps.end(), {exec("echo two >> notes.txt"), support::fault::status(401), exec("cat notes.txt"),
                             script::say("done")});
  const ModelServer server(steps);
  const User user(server);
  write_file(user.project / "data", state_noise(1, project_bytes));
  const Words run{"run", "--workspace", user.project, "go"};
  user(1, run);
  const std::uint64_t after_one = bytes_in(user.state);
  for (int i = 0; i < 3; ++i) user(1, run);
  CHECK(fs::is_empty(user.state / "sandboxes"));
  CHECK(bytes_in(user.state / "store/snapshots") > project_bytes);
  CHECK(bytes_in(user.state) < after_one + project_bytes / 4);

  CHECK_THAT(user(0, {"resume", "last"}).err, !contains("last snapshot"));
  CHECK_THAT(last_request(server), contains(R"(one\ntwo\n)"));
}

TEST_CASE("gc refuses while the database has lost runs, and says how to recover") {
  const ModelServer server{exec("echo two >> notes.txt"), script::say("first"), exec("echo three >> notes.txt"),
                           script::say("second"), script::say("another")};
  const User user(server);
  const fs::path database = user.state / "store/runs.db";
  const std::string id = user(0, {"run", "--json", "--workspace", user.project, "go"}).id();
  const std::string older = read_file(database);
  const std::string snapshot = user(0, {"resume", "--json", id, "more"}).json()["snapshot_id"];
  user(0, {"apply", id});
  const std::string newest = read_file(database);
  fs::last_write_time(user.state / "runs" / id / "launch.json",
                      fs::file_time_type::clock::now() - std::chrono::days(2));

  const bool has_backup = GENERATE(true, false);
  SECTION("it is cut to nothing") { write_file(database, ""); }
  SECTION("it is missing") { fs::remove(database); }
  SECTION("it is an older copy") { write_file(database, older); }
  SECTION("it is an empty one") {
    user(0, {"runs", "--state", user.home / "other"});
    write_file(database, read_file(user.home / "other/store/runs.db"));
  }
  SECTION("it was cut before the store counted its runs") {
    write_file(database, "");
    fs::remove_all(user.state / "store/runs.known");
  }
  const std::size_t before = snapshots_of(user);
  const auto check_refusal = [&] {
    CHECK_THAT(user(1, {"gc"}).err, contains("nothing was removed") && contains(id) && contains("backup") &&
                                        contains(snapshot.substr(0, 12)) && contains("gc --forget-lost"));
    CHECK(snapshots_of(user) >= before);
    CHECK(fs::exists(user.state / "runs" / id / "undo"));
  };
  check_refusal();
  if (has_backup) {
    write_file(database, newest);
    user(0, {"gc"});
    CHECK(snapshots_of(user) == before);
    user(0, {"undo", id});
    return;
  }
  user(0, {"run", "another"});
  check_refusal();
  user(0, {"export", snapshot, user.home / "out"});
  CHECK(read_file(user.home / "out/notes.txt") == "one\ntwo\nthree\n");
  CHECK_FALSE(user(0, {"gc", "--json", "--forget-lost"}).json()["removed_snapshots"].empty());
  user(0, {"gc"});
}

TEST_CASE("a command's output reaches the model after Ctrl-C, and after kill -9") {
  const ModelServer server{exec("echo step-$((6 * 7)); printf half-$((2 + 3)); touch \"$FLAG\"; sleep 600"),
                           script::say("done")};
  User user(server);
  user.env["FLAG"] = user.home / "flag";
  Running running = user.start({"run", "--backend", "local", "--env", "FLAG", "go"});
  support::wait_until([&] { return fs::exists(user.home / "flag"); });
  const int signal = GENERATE(SIGINT, SIGKILL);
  if (signal == SIGKILL) {
    const auto store = pd::local_run_store(user.state / "store");
    const std::string id = store->run_ids(1).at(0);
    support::wait_until([&] { return store->entries(id, 1).at(0).find("half-5") != std::string::npos; });
  }
  running.signal(signal);
  running.wait();
  user(0, {"resume", "last"});
  CHECK_THAT(last_request(server), contains("outcome is unknown") && contains(R"(cut off:\nstep-42\nhalf-5)"));
}

}  // namespace program_test
