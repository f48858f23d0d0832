#include <pwd.h>

#include <catch2/generators/catch_generators.hpp>

#include "program/user.hpp"

namespace program_test {

TEST_CASE("a run pauses in one process, is approved in a second and rejected in a third") {
  const ModelServer server{exec("echo $WORD >> notes.txt; cat notes.txt"), add_file("bad.txt", "no"),
                           script::say("Done.")};
  User user(server);
  user.env["WORD"] = "early";
  const Ended first =
      user(3, {"run", "--json", "--state", "it's here", "--api", GENERATE("responses", "chat"), "--model", "small",
               "--ask", "shell,patch", "--env", "WORD", "--workspace", "my проект", "Go."});
  CHECK(first.json()["status"] == "paused");
  CHECK(first.json()["final_output"].is_null());
  CHECK(first.json()["pending"][0]["tool"] == "exec_command");
  CHECK_THAT(first.err, contains("  | echo $WORD >> notes.txt; cat notes.txt\n"));

  user.cwd = "/";
  user.env["WORD"] = "late";
  const Ended second = user.shell(offered(first.err, "Approve:"));
  CHECK(second.status == 3);
  CHECK_THAT(second.out, contains("[1] exec_command") && contains("    one\n    late\n") && contains("  | +no\n"));

  const std::string state = user.home / "it's here";
  CHECK(user(3, {"resume", "--state", state, "last", "--json"}).json()["pending"].size() == 1);
  const Ended third = user(0, {"resume", "--state", state, first.id().substr(0, 4), "--reject", "Not that file."});
  CHECK_THAT(third.out, contains("[2] apply_patch bad.txt\n    The user rejected this call, so it was not run. The "
                                 "user said: Not that file.\n[3] final Done.\n"));
  REQUIRE(server.requests().size() == 3);
  CHECK_THAT(last_request(server), contains("Not that file.") && contains(R"("model":"small")"));
  CHECK(server.requests()[2].target == server.requests()[0].target);

  const std::string name = ::getpwuid(::getuid())->pw_name;
  CHECK_THAT(user(0, {"show", "--state", state, "last"}).out,
             contains(name + " approved exec_command echo") && contains(name + " rejected apply_patch bad.txt"));
  CHECK_THAT(user(1, {"resume", "--state", state, "last", "--approve"}).err, contains("waits for a decision"));
}

TEST_CASE("the flag --call decides on one of several calls, and the numbers go on within a turn") {
  const ModelServer server{add_file("a", "a") + exec("echo first") + exec("echo second"), script::say("Done.")};
  const User user(server);
  const Json pending = user(3, {"run", "--json", "--ask", "shell", "Go."}).json()["pending"];
  REQUIRE(pending.size() == 2);
  CHECK_THAT(user(1, {"resume", "last", "--approve", "--call", "other"}).err, contains("'other'"));
  CHECK_THAT(user(3, {"resume", "last", "--approve", "--call", pending[0]["id"]}).out,
             contains("[2] exec_command echo first"));
  CHECK_THAT(user(0, {"resume", "last", "--approve", "And be brief."}).out,
             contains("[3] exec_command echo second\n    second\n[4] final"));
  CHECK(server.requests().back().json()["input"].back().dump().find("And be brief.") != std::string::npos);
}

TEST_CASE("two processes that approve at once run the command once") {
  const ModelServer server{exec("echo ran >> notes.txt"), script::say("Done.")};
  const User user(server);
  user(3, {"run", "--ask", "shell", "--mount", user.project, "Go."});
  Running one = user.start({"resume", "last", "--approve", "--json"});
  Running other = user.start({"resume", "last", "--approve", "--json"});
  const std::set<Json> statuses{one.wait().json()["status"], other.wait().json()["status"]};
  CHECK(statuses == std::set<Json>{"completed", "failed"});
  CHECK(read_file(user.project / "notes.txt") == "one\nran\n");
}

TEST_CASE("a run goes on after an error, its turn limit, and its end") {
  const ModelServer server{add_file("a.txt", "kept"), support::fault::status(402, "bad day"),
                           exec("cat a.txt"),         exec("true"),
                           script::say("First."),     exec("cat a.txt notes.txt"),
                           script::say("Second.")};
  const User user(server);
  const Ended failed = user(1, {"run", "--json", "--max-turns", "3", "--workspace", user.project, "Go."});
  CHECK(failed.json()["status"] == "failed");
  CHECK_THAT(failed.json()["error"], contains("bad day"));

  fs::remove_all(user.project);
  const Ended limited = user.shell(offered(failed.err, "Go on:"));
  CHECK(limited.status == 1);
  CHECK_THAT(limited.out, contains("[2] exec_command cat a.txt\n    kept\n"));
  CHECK_THAT(limited.err, contains("limit of 3 turns"));

  CHECK_THAT(user(0, {"resume", "last"}).out, contains("[4] final First.\n"));
  CHECK(user(0, {"resume", "last", "--json"}).json()["final_output"] == "First.");
  CHECK_THAT(user(0, {"resume", "last", "Ещё раз"}).out, contains("    kept\n    one\n[6] final Second.\n"));
  CHECK_THAT(user(0, {"show", "last"}).out, contains("> Go.\n[1] ") && contains("[4] final First.\n> Ещё раз\n[5] "));
  CHECK(server.requests().size() == 7);
}

TEST_CASE("a signal or a crash during a model call leaves a run that goes on") {
  const int signal = GENERATE(SIGINT, SIGTERM, SIGHUP, SIGKILL);
  const ModelServer server{exec("echo once >> log"), support::fault::stall(), exec("cat log"), script::say("Done.")};
  const User user(server);
  Running running = user.start({"run", "--json", "Go."});
  support::wait_until([&] { return server.requests().size() == 2; });
  CHECK(user(0, {"runs", "--json"}).json()[0]["status"] == "running");
  CHECK_THAT(user(1, {"resume", "last"}).err, contains("another process"));

  running.signal(signal);
  const Ended ended = running.wait();
  if (signal != SIGKILL) {
    CHECK(ended.status == 1);
    CHECK(ended.json()["error"] == "the run was interrupted");
  }
  CHECK(user(0, {"runs", "--json"}).json()[0]["status"] == "failed");
  CHECK_THAT(user(0, {"runs"}).out, contains(signal == SIGKILL ? "crashed" : "stopped"));
  CHECK(fs::is_empty(user.state / "sandboxes") == (signal != SIGKILL));
  user(0, {"gc"});
  CHECK(fs::is_empty(user.state / "sandboxes"));
  CHECK_THAT(user(0, {"resume", "last"}).out, contains("[2] exec_command cat log\n    once\n[3] final Done.\n"));
}

TEST_CASE("a command that a crash cuts off has its effect once, and the trace has every process") {
  User user;
  write_file(user.home / "gate/shut", "");
  const std::string gate = user.home / "gate";
  const ModelServer server{exec("echo before-the-crash"),
                           exec("echo x >> log; echo wai''ting; while [ -e " + gate + "/shut ]; do sleep 0.05; done"),
                           exec("cat log; echo after-the-crash"), script::say("Done.")};
  user.use(server);
  Running running = user.start({"run", "--read", gate, "Go."});
  running.await("waiting");
  const fs::path trace = fs::directory_iterator(user.state / "runs")->path() / "trace.jsonl";
  support::wait_until([&] { return read_file(trace).find("Chunk ID") != std::string::npos; });
  running.signal(SIGKILL);
  running.wait();
  write_file(trace, read_file(trace) + R"({"format":"padd)");

  CHECK_THAT(user(0, {"show", "last"}).out,
             contains("[2] exec_command echo x") && contains("crashed") && contains("Go on:"));
  CHECK_THAT(user(0, {"show", "last", "--html"}).out, contains("before-the-crash"));
  fs::remove(user.home / "gate/shut");
  CHECK_THAT(user(0, {"resume", "last"}).out, contains("    x\n    after-the-crash\n[4] final"));
  CHECK_THAT(user(0, {"show", "last", "--html"}).out, contains("before-the-crash") && contains("after-the-crash"));
  CHECK_THAT(user(0, {"show", "last", "--html", "--json"}).json()["html"], contains("<html"));
}

TEST_CASE("a second Ctrl-C quits at once") {
  const ModelServer server{script::say("Done.")};
  const User user(server);
  // The program is stuck in writing its first line, which the first Ctrl-C does not end.
  Running running = user.start({"run", "Go."}, Attached::full_pipe);
  support::wait_until([&] { return fs::exists(user.state); });
  support::wait_until([&] { return running.signal(SIGINT), running.ended(); });
  CHECK(running.wait().status == 128 + SIGINT);
}

TEST_CASE("a resume needs the server and the variables that the run began with") {
  const ModelServer server{exec("true")};
  User user(server);
  user.env["WORD"] = "x";
  user(3, {"run", "--ask", "shell", "--env", "WORD", "Go."});
  user.env.erase("WORD");
  CHECK_THAT(user(2, {"resume", "last", "--approve"}).err, contains("WORD"));
  user.env["WORD"] = "x";
  user.env.erase("OPENAI_BASE_URL");
  user.env.erase("OPENAI_API_KEY");
  CHECK_THAT(user(2, {"resume", "last", "--approve"}).err, contains("began with OPENAI_BASE_URL"));
  CHECK(user(0, {"runs", "--json"}).json()[0]["pending"].size() == 1);
}

TEST_CASE("a resume does not follow a link that has taken the place of a path") {
  const ModelServer server{exec("true")};
  const User user(server);
  write_file(user.project / "tools/SKILL.md", "---\nname: tools\ndescription: Some tools\n---\n");
  fs::create_directories(user.home / "private");
  user(3, {"run", "--ask", "shell", "--mount", user.project, GENERATE("--read", "--skills"), user.project / "tools",
           "Go."});
  fs::remove_all(user.project / "tools");
  fs::create_directory_symlink(user.home / "private", user.project / "tools");
  CHECK_THAT(user(2, {"resume", "last", "--approve"}).err, contains("tools': it now leads to"));
}

TEST_CASE("apply does not follow a link that has taken the workspace's place") {
  const ModelServer server{add_file("a.txt", "a"), script::say("Done.")};
  const User user(server);
  user(0, {"run", "--workspace", user.project, "Go."});
  fs::rename(user.project, user.home / "moved");
  fs::create_directory_symlink(user.home / "moved", user.project);
  CHECK_THAT(user(2, {"apply", "last"}).err, contains("it now leads to"));
  CHECK_FALSE(fs::exists(user.home / "moved/a.txt"));
}

TEST_CASE("a run that waits at another terminal's prompt is left as it is") {
  const ModelServer server{exec("true")};
  const User user(server);
  Running asking = user.start({"run", "--ask", "shell", "Go."}, Attached::terminal);
  asking.await("Allow?");
  CHECK_THAT(user(1, {"resume", "last", "--approve"}).err, contains("nothing was changed"));
  CHECK(user(0, {"runs", "--json"}).json()[0]["status"] == "paused");
}

TEST_CASE("the launch record is the owner's alone, versioned, and read as it was first written") {
  const ModelServer server{exec("true"), exec("echo $WORD"), script::say("Done.")};
  User user(server);
  user.env["WORD"] = "golden";
  const Ended run =
      user(3, {"run", "--json", "--model", "small", "--ask", "shell", "--env", "WORD", "--max-turns", "9", "Go."});
  const fs::path record = user.state / "runs" / run.id() / "launch.json";
  CHECK(fs::status(record).permissions() == (fs::perms::owner_read | fs::perms::owner_write));

  const std::string golden = read_file(PADDOCK_SOURCE_DIR "/tests/program/golden/launch-1.json");
  const auto complaint = [&](const std::string& text) {
    write_file(record, text);
    return user(1, {"resume", "last", "--approve"}).err;
  };
  Json changed = Json::parse(golden);
  changed["flags"]["ask"] = 7;
  CHECK_THAT(complaint(changed.dump()), contains("flags.ask"));
  changed["version"] = 3;
  CHECK_THAT(complaint(changed.dump()), contains("version 3, from a newer paddock"));
  CHECK_THAT(complaint(golden.substr(0, 40)), contains("launch.json': it is damaged"));
  fs::permissions(record, fs::perms::others_write, fs::perm_options::add);
  CHECK_THAT(complaint(golden), contains("another user can change it"));
  fs::permissions(record, fs::perms::others_write, fs::perm_options::remove);

  user(3, {"resume", "last", "--approve"});
  CHECK_THAT(user(0, {"resume", "last", "--approve"}).out, contains("    golden\n"));
}

}  // namespace program_test
