#include "mcp/servers.hpp"
#include "user.hpp"

namespace program_test {

using mcp_test::TestProgram;

TEST_CASE("with --mcp-allow a server's other tools are neither shown nor callable, after resume too",
          "[acceptance][mcp]") {
  const TestProgram program({"pair"});
  const ModelServer model{script::call("delete") + script::call("read"), script::say("First."),
                          script::call("delete") + script::call("read"), script::say("Second.")};
  User user(model);
  user.cwd = user.project;
  fs::create_symlink(mcp_test::test_server_path, user.project / "my \"server\"");
  const std::string command = R"("./my \"server"\" ')" + program.stdio().command[1] + "' \\\n pa''ir $HOME";
  const Ended first = user(0, {"run", "--mcp", command, "--mcp-allow", "read", "--mcp-allow", "raed", "Tidy up"});
  CHECK_THAT(first.out + first.err, contains("'raed': no server has such a tool"));
  user.cwd = user.home.path();
  user(0, {"resume", "last", "Again"});

  for (const auto& request : model.requests()) {
    CHECK_THAT(request.json()["tools"].dump(), contains(R"("name":"read")") && !contains(R"("name":"delete")"));
  }
  CHECK(program.calls() == Words{"read", "read"});
  for (const Json& start : program.got("start")) CHECK_FALSE(mcp_test::is_running(start["pid"]));
}

TEST_CASE("the program has the model search among 500 MCP tools, unless it is told not to", "[acceptance][mcp]") {
  const std::string server = "node '" PADDOCK_SOURCE_DIR "/tests/mcp/many_tools.cjs' '" +
                             support::node_package("@modelcontextprotocol/server").string() + "'";
  const ModelServer model{script::say("Done."), script::call("search_tools", R"({"query":"locking invoices"})"),
                          script::say("Found."), script::call("lock_invoice"), script::say("Done.")};
  const User user(model);
  user(0, {"run", "--mcp", server, "--mcp-search", "off", "Go"});
  user(0, {"run", "--mcp", server, "Go"});
  user(0, {"resume", "last", "Use it"});

  const auto requests = model.requests();
  const std::size_t before = requests[0].body.size();
  const std::size_t after = requests[1].body.size();
  CAPTURE(before, after);
  CHECK(after * 10 < before);
  CHECK_THAT(requests[3].json()["tools"].dump(), contains("lock_invoice"));
  CHECK_THAT(last_request(model), contains("lock_invoice ran"));
}

TEST_CASE("the program cuts MCP results to --mcp-output, and stops a model that repeats a failing call", "[mcp]") {
  const TestProgram program;
  std::vector<support::ServerStep> steps{script::call("huge", R"({"bytes":9000})")};
  for (int turn = 0; turn < 9; ++turn) steps.emplace_back(script::call("made_up"));
  steps.emplace_back(script::say("Done."));
  const ModelServer model(steps);
  const User user(model);
  const Ended stopped = user(1, {"run", "--mcp", program.shell_command(), "--mcp-output", "50", "Go"});
  CHECK_THAT(last_request(model), contains("bytes left out") && contains("repeating yourself"));
  CHECK_THAT(stopped.out + stopped.err, contains("kept repeating a call of 'made_up'") && contains("Go on:"));
  user(0, {"resume", "last"});
}

TEST_CASE("two --mcp servers with one tool name are both callable, and get no key", "[mcp]") {
  const TestProgram first;
  const TestProgram second;
  const ModelServer model{script::call("mcp_test_server__env") + script::call("mcp_test_server2__search"),
                          script::say("Done.")};
  const User user(model);
  user(0, {"run", "--mcp", first.shell_command(), "--mcp", "env A=1 " + second.shell_command(), "Look"});
  CHECK(first.calls() == Words{"env"});
  CHECK(second.calls() == Words{"search"});
  CHECK_THAT(last_request(model), contains("HOME=") && !contains("OPENAI"));
}

TEST_CASE("an --mcp server and its child end when paddock is killed, and the call is not repeated", "[mcp]") {
  const TestProgram program({"stubborn"});
  const ModelServer model{script::call("hang"), script::say("Done.")};
  const User user(model);
  Running running = user.start({"run", "--mcp", program.shell_command(), "Wait"});
  support::wait_until([&] { return !program.calls().empty(); });
  const Json start = program.got("start").at(0);
  REQUIRE(mcp_test::is_running(start["child"]));
  running.signal(SIGKILL);
  running.wait();
  support::wait_until([&] { return !mcp_test::is_running(start["pid"]) && !mcp_test::is_running(start["child"]); });

  user(0, {"resume", "last"});
  CHECK(program.calls() == Words{"hang"});
  CHECK_THAT(last_request(model), contains("outcome is unknown"));
}

TEST_CASE("the flag --mcp takes a URL, and names what is wrong with a command", "[mcp]") {
  const mcp_test::WebServer web([](const mcp_test::Exchange&) { return false; });
  const ModelServer model{script::call("act"), script::say("Done.")};
  const User user(model);
  user(0, {"run", "--mcp", web.http().url, "Act"});
  CHECK(web.got("tools/call").size() == 1);

  CHECK_THAT(user(2, {"run", "--mcp", "server 'a", "Go"}).err, contains("not closed"));
  CHECK_THAT(user(2, {"run", "--mcp", " ", "Go"}).err, contains("empty"));
  CHECK_THAT(user(2, {"run", "--mcp-allow", "read", "Go"}).err, contains("needs --mcp"));
  CHECK_THAT(user(1, {"run", "--mcp", "no-such-server", "Go"}).err, contains("'no-such-server' did not start"));
  CHECK_THAT(user(1, {"run", "--mcp", TestProgram({"broken"}).shell_command(), "Go"}).err,
             contains("cannot find my settings"));
}

}  // namespace program_test
