#include <catch2/generators/catch_generators.hpp>

#include "program/user.hpp"

namespace program_test {

TEST_CASE("on a terminal, --ask shows each call whole and takes the answer") {
  const ModelServer server{
      script::call("exec_command", R"({"cmd": "pwd\n: \u001b[1A", "workdir": "/tmp/..", "shell": "sh"})"),
      add_file("a.txt", "alpha"), exec("echo sec''ond"), exec("echo thi''rd"), script::say("Done.")};
  const User user(server);
  Running running = user.start(
      {"run", "--api", GENERATE("responses", "chat"), "--ask", "shell", "--ask", "patch", "Go."}, Attached::terminal);
  running.await("  | (in /tmp/.., by sh)\r\n  | pwd\r\n  | : \\x1b[1A\r\nAllow?");
  running.type("\n");
  running.await("Allow?");
  running.type("a better way is ls\n");
  running.await("Allow?");
  running.type("Y\n");
  running.await("  | +alpha\r\n  | *** End Patch\r\nAllow?");
  running.type("no, use b.txt\n");
  running.await(
      "[2] apply_patch a.txt\r\n    The user rejected this call, so it was not run. The user said: use b.txt");
  running.await("Allow?");
  running.type("a\n");
  running.await("second");
  running.await("third");
  CHECK(running.wait().status == 0);
  CHECK(server.requests()[0].json()["stream"] == true);

  std::vector<bool> decisions;
  const Json shown = user(0, {"show", "last", "--json"}).json();
  for (const Json& entry : shown["audit"]["entries"]) {
    if (!entry["what"].contains("approved")) continue;
    decisions.push_back(entry["what"]["approved"]);
    CHECK_FALSE(entry["what"]["by"].get<std::string>().empty());
  }
  CHECK(decisions == std::vector{true, false, true, true});
}

TEST_CASE("leaving the question pauses the run, and resume asks it again") {
  const ModelServer server{exec("echo ye''s"), script::say("Done.")};
  const User user(server);
  Running asked = user.start({"run", "--ask", "shell", "Go."}, Attached::terminal);
  asked.await("Allow?");
  asked.type(GENERATE("l\n", "\x03", "\x04"));
  asked.await("--approve");
  CHECK(asked.wait().status == 3);

  Running again = user.start({"resume", "last"}, Attached::terminal);
  again.await("Allow?");
  again.type("yes\n");
  again.await("[2] final Done.");
  CHECK(again.wait().status == 0);
}

TEST_CASE("Ctrl-C during a command ends it, and the run goes on later") {
  const ModelServer server{add_file("a.txt", "kept"), exec("echo slee''ping; sleep 600"), exec("cat a.txt"),
                           script::say("Done.")};
  const User user(server);
  Running running = user.start({"run", "--backend", GENERATE("isolated", "local"), "Go."}, Attached::terminal);
  running.await("sleeping");
  running.type("\x03");
  running.await("the run was interrupted");
  running.await("Go on:");
  CHECK(running.wait().status == 1);
  CHECK_THAT(user(0, {"resume", "last"}).out, contains("[3] exec_command cat a.txt\n    kept\n"));
}

TEST_CASE("a terminal shows the reply while it is written") {
  const ModelServer server{script::say("half an answer") + script::hang()};
  const User user(server);
  Running running = user.start({"run", "Go."}, Attached::terminal);
  running.await("Writing: half an answer");
  running.type("\x03");
  CHECK(running.wait().status == 1);
}

}  // namespace program_test
