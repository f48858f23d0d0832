#include <sstream>

#include <catch2/generators/catch_generators.hpp>

#include <paddock/detail/platform/file_systems.hpp>
#include <paddock/detail/platform/overlay_mount.hpp>

#include "program/user.hpp"

namespace program_test {
namespace {

/// Runs each command that the last message has on a line of its own, in one reply, and then answers.
support::ServerStep obey(const support::ReceivedRequest& request) {
  const Json last = request.json()["input"].back();
  if (!last.contains("content") || !last["content"].is_string()) return script::say("Done.");
  script::Reply reply;
  std::istringstream lines(last["content"].get<std::string>());
  for (std::string line; std::getline(lines, line);) reply = reply + exec(line);
  return reply;
}

struct Forker {
  Forker() {
    user.cwd = user.project;
    write_file(user.project / "list", "1\n2\n3\n4\n5\n6\n7\n8\n9\n");
  }

  static std::string swap(const std::string& line, const std::string& by) {
    return "sed -i s/^" + line + "$/" + by + "/ list";
  }

  [[nodiscard]] std::string begin(const std::string& flag = "--workspace") const {
    return user(0, {"run", "--json", flag, ".", swap("1", "a") + "\n" + swap("3", "b") + "\ntouch late"}).id();
  }

  [[nodiscard]] std::string fork(const std::string& run, int step, const std::string& command) const {
    return user(0, {"fork", "--json", run, "--at", std::to_string(step), command}).id();
  }

  [[nodiscard]] std::string on_host() const { return user.shell("tr -d '\\n' < list; ls late 2>/dev/null").out; }

  ModelServer server{obey};
  User user{server};
};

}  // namespace

TEST_CASE_METHOD(Forker, "fork goes on from a numbered step, and reports as run does") {
  const std::string parent = begin();
  const Ended forked = user(0, {"fork", "last", "--at", "1", "cat list | xargs; ls"});
  CHECK_THAT(forked.out, contains("forked from " + parent + " at step 1") && contains("\n[2] exec_command cat") &&
                             contains("a 2 3 4") && contains("\n[3] final") && !contains("    late"));
  const Json shown = user(0, {"show", "last", "--json"}).json();
  CHECK(shown["parent"] == Json{{"run_id", parent}, {"step", 1}});
  CHECK(shown["steps"].size() == 4);
  CHECK(shown["steps"][1] == user(0, {"show", parent, "--json"}).json()["steps"][1]);
  CHECK_THAT(user(0, {"runs"}).out, contains("(forked from " + parent + " at step 1)"));
  CHECK_THAT(user(0, {"show", "last"}).out, contains("forked from") && contains("[1] exec_command sed"));

  const Json latest = user(0, {"fork", parent, "true", "--json"}).json();
  CHECK(latest["parent"]["step"] == 4);
  CHECK(latest["changes"].size() == 2);
  CHECK(latest["final_output"] == "Done.");

  CHECK_THAT(user(2, {"fork", parent, "--at", "5", "true"}).err, contains("Its steps are 0 to 4"));
  CHECK_THAT(user(2, {"fork", parent, "--at", "010", "true"}).err, contains("no finished step 10."));
  CHECK_THAT(user(2, {"fork", parent, "--at", "1x", "true"}).err, contains("'1x' is not a whole number"));
  for (const Words& wrong : {Words{"fork", parent, "--at", "-1", "true"}, Words{"fork", parent, " "},
                             Words{"fork", "nobody", "true"}, Words{"rewind", parent}}) {
    user(2, wrong);
  }
  CHECK(std::distance(fs::directory_iterator(user.state / "runs"), {}) == 3);
}

TEST_CASE_METHOD(Forker, "Under root, the fork of a large project is an overlay, and a follow-up writes no base") {
  const support::TempDir trial;
  namespace detail = pd::detail;
  if (!detail::overlays::may_mount() || !detail::is_on_local_disk(trial.path()) ||
      !detail::overlays::works_in(detail::os::open(trial.path())))
    SKIP("overlays need root, Linux 6.8 and a local disk");
  (void)user.shell("truncate -s 9M large");
  const std::string parent = begin();
  const std::string look = "grep -c /workspace.overlay /proc/mounts | sed s/^/overlays=/; cat list | xargs";
  CHECK_THAT(user(0, {"resume", parent, look}).out, contains("overlays=0") && contains("a 2 b 4"));
  CHECK_THAT(user(0, {"fork", parent, "--at", "1", look}).out, !contains("overlays=0") && contains("a 2 3 4"));
}

TEST_CASE_METHOD(Forker, "forks outlive their parent, and each apply replaces that of a relative") {
  const std::string parent = begin();
  const std::string first = fork(parent, 1, swap("5", "x"));
  user(0, {"apply", parent});
  (void)user.shell(swap("9", "u"));
  CHECK_THAT(user(0, {"undo", first}).out, contains("nothing to undo"));
  user(0, {"apply", first});
  CHECK(on_host() == "a234x678u");
  CHECK_THAT(user(1, {"undo", parent}).err, contains(first + " were applied after"));
  user(0, {"undo", first});
  CHECK(on_host() == "a2b45678ulate\n");

  user(0, {"gc", "--forget", parent});
  user(0, {"gc"});
  const std::string second = fork(first, 0, swap("7", "y"));
  CHECK_THAT(user(0, {"resume", second, "cat list | xargs; ls"}).out,
             contains("1 2 3 4 5 6 y 8 u") && !contains(" late"));
  user(0, {"apply", second});
  CHECK(on_host() == "123456y8u");
  user(0, {"apply", first});
  CHECK(on_host() == "a234x678u");

  user(0, {"gc", "--forget", first, "--forget", second});
  CHECK(fs::is_empty(user.state / "runs"));
}

TEST_CASE_METHOD(Forker, "rewind takes a run back, and apply then takes back its later steps") {
  const std::string run = begin();
  user(0, {"apply", run});
  const Ended back = user(0, {"rewind", run, "--at", "1"});
  CHECK(on_host() == "a2b456789late\n");
  user(0, {"apply", run});
  CHECK(on_host() == "a23456789");
  CHECK_THAT(user(0, {"resume", run, swap("5", "x")}).out, contains("\n[2] exec_command"));
  CHECK_THAT(user(0, {"rewind", run, "--at", "0", "cat list | xargs"}).out, contains("1 2 3 4 5"));

  user(0, {"gc"});
  CHECK(user.shell(offered(back.out, "The steps that it left behind:")).status == 0);
  user(0, {"apply", "last"});
  CHECK(on_host() == "a2b456789late\n");
}

TEST_CASE_METHOD(Forker, "a fork of a mounted run works on a copy, with git and without the credentials") {
  support::require_program("git");
  write_file(user.home / ".gitconfig", "[user]\nname = Zoe\nemail = zoe@example.org\n");
  REQUIRE(user.shell("git init -qb main; git add .; git commit -qm first").status == 0);
  write_file(user.project / ".env", "TOKEN=sk-9876543210abcdef\n");
  const std::string parent = begin("--mount");
  const bool is_undone = GENERATE(false, true);
  if (is_undone) user(0, {"undo", parent});
  const std::string before = on_host();
  CHECK_THAT(user(2, {"rewind", parent, "--at", "1"}).err, contains("would overwrite your files"));

  const std::string copy = fork(parent, 1, swap("5", "x") + "; cat .env; git add -A; git commit -qm Mine; git status");
  CHECK_THAT(last_request(server), contains("working tree clean") && !contains("sk-9876"));
  CHECK_THAT(user(0, {"resume", copy, "cat list | xargs; ls"}).out, contains("a 2 3 4 x") && !contains("    late"));
  CHECK(on_host() == before);

  user(0, {"apply", copy});
  CHECK(on_host() == "a234x6789");
  CHECK(user.shell("git diff --name-only main paddock/" + copy + "/main; cat .env").out ==
        "list\nTOKEN=sk-9876543210abcdef\n");
  user(0, {"undo", copy});
  CHECK(on_host() == before);
  user(0, {"undo", parent});
  CHECK(on_host() == "123456789");
}

}  // namespace program_test
