#include <future>

#include "servers.hpp"

namespace mcp_test {

TEST_CASE("a server of each revision with sessions is spoken to in it", "[mcp]") {
  const std::string revision = GENERATE("2024-11-05", "2025-03-26", "2025-06-18", "2025-11-25");
  const TestProgram program;
  const auto server = program.server("test", {.revision = revision});
  CHECK(program.got("start").empty());
  CHECK(server.info().revision == revision);
  CHECK(text_of(server.call("read")) == "read ran");
  CHECK(program.got("notifications/initialized").size() == 1);
  CHECK(server.prompts().empty());
}

TEST_CASE("an older server is known by its error or silence or death at the first question", "[mcp]") {
  const std::string trait = GENERATE("plain", "reticent", "fragile");
  const TestProgram program({trait});
  const pd::McpServer server("test", program.stdio(), {.connect_timeout = trait == "reticent" ? 10s : 600s});
  CHECK(server.info().revision == "2025-11-25");
  CHECK(program.got("start").size() == (trait == "fragile" ? 2 : 1));
  server.close();
  CHECK(server.info().name == "test");
  CHECK(program.got("server/discover").size() == 1);
}

TEST_CASE("lists are read to their last page and kept until they change or age", "[mcp]") {
  const TestProgram program;
  const auto server = program.server("test", {.list_cache_time = 1h});
  CHECK(server.tools().size() == 15);
  CHECK(server.tools().at(0).hints.read_only);
  CHECK(program.got("tools/list").size() == 2);
  server.call("grow");
  CHECK(has_tool(server, "grown"));

  const TestProgram other({"pair"});
  const auto forgetful = other.server("test", {.list_cache_time = 0s});
  CHECK(forgetful.tools().size() == forgetful.tools().size());
  CHECK(other.got("tools/list").size() == 2);
}

TEST_CASE("a program that cannot serve is named with the cause", "[mcp]") {
  CHECK_ERROR(pd::McpServer("x", pd::McpStdio{{"no-such-program"}}).info(), pd::UserError,
              "'no-such-program' did not start");
  CHECK_ERROR(pd::McpServer("x", pd::McpStdio{}), pd::UserError, "command is empty");
  CHECK_ERROR(TestProgram().server("x", {.revision = "2020"}), pd::UserError, "not a revision");
  check_fails([] { (void)TestProgram({"broken"}).server().info(); }, Kind::unreachable,
              "'test' exited with code 3. It last printed: cannot find my settings");
  check_fails([] { (void)TestProgram({"ancient"}).server().info(); }, Kind::unsupported, "1999-01-01");
  check_fails([] { (void)pd::McpServer("x", TestProgram({"mute"}).stdio(), {.connect_timeout = 100ms}).info(); },
              Kind::timeout, "did not answer initialize within 100 ms");
}

TEST_CASE("a banner and log lines and a flood of standard error do no harm", "[mcp]") {
  const TestProgram program({"banner"});
  std::atomic<std::size_t> errors = 0;
  pd::McpStdio stdio = program.stdio();
  stdio.on_stderr = [&](std::string_view bytes) { errors += bytes.size(); };
  const pd::McpServer server("test", stdio, {.revision = "2025-11-25"});
  CHECK(text_of(server.call("flood")) == "flood ran");
  support::wait_until([&] { return errors == std::size_t{200} * 65536; });
}

TEST_CASE("a call that kills its server is not repeated and the next one gets a new server", "[mcp]") {
  const TestProgram program;
  const auto server = program.server();
  check_fails([&] { server.call("die"); }, Kind::lost,
              "code 7. It last printed: out of luck. The call may have had an effect");
  CHECK(text_of(server.call("read")) == "read ran");
  CHECK(program.calls() == Words{"die", "read"});
  check_fails([&] { server.call("die", {}, {.idempotent = true}); }, Kind::lost, "code 7");
  CHECK(program.calls() == Words{"die", "read", "die", "die"});
}

TEST_CASE("a call that is too slow is cancelled and only a server that hangs is replaced", "[mcp]") {
  const TestProgram program;
  const bool hangs = GENERATE(false, true);
  const auto server = program.server("test", {.connect_timeout = hangs ? 10s : 600s});
  check_fails([&] { server.call(hangs ? "hang" : "stall", {}, {.timeout = 50ms}); }, Kind::timeout, "within 50 ms");
  CHECK(text_of(server.call("read")) == "read ran");
  CHECK(program.got("start").size() == (hangs ? 2 : 1));
  if (!hangs)
    CHECK(program.got("notifications/cancelled").at(0)["params"]["requestId"] == program.got("tools/call")[0]["id"]);
}

TEST_CASE("progress keeps a call alive but not for ever", "[mcp]") {
  const TestProgram program;
  const auto server = program.server("test", {.timeout = 2s, .max_time = 2100ms});
  check_fails([&] { server.call("dawdle"); }, Kind::timeout, "within 2100 ms");
}

TEST_CASE("a call ends when it is stopped or its server is closed", "[mcp]") {
  const TestProgram program;
  const auto server = program.server();
  std::stop_source stop;
  auto first = std::async(std::launch::async, [&] { server.call("stall", {}, {.stop = stop.get_token()}); });
  auto second = std::async(std::launch::async, [&] { server.call("stall", {}, {.idempotent = true}); });
  support::wait_until([&] { return program.calls().size() == 2; });
  stop.request_stop();
  CHECK_THROWS_AS(first.get(), pd::CancelledError);
  CHECK(text_of(server.call("read")) == "read ran");
  CHECK(program.got("notifications/cancelled").size() == 1);
  server.close();
  check_fails([&] { second.get(); }, Kind::lost, "was closed");
}

TEST_CASE("an oversized or malformed message fails its call at once", "[mcp]") {
  const TestProgram program;
  const auto server = program.server("test", {.timeout = 1h});
  check_fails([&] { server.call("huge", {{"bytes", pd::limits::mcp_message_bytes}}); }, Kind::malformed,
              "16777216 bytes");
  check_fails([&] { server.call("garble"); }, Kind::malformed, "not valid JSON");
  const auto raw = [&](const char* result) {
    return [&, result] { server.call("raw", {{"result", Json::parse(result)}}); };
  };
  check_fails(raw("7"), Kind::malformed, "without a result");
  check_fails(raw(R"({"content":"x"})"), Kind::malformed, "'content'");
  check_fails(raw(R"({"content":[{"type":"image","data":"!!"}]})"), Kind::malformed, "base64");
  check_fails(raw(R"({"resultType":"task"})"), Kind::unsupported, "'task'");
  CHECK(text_of(server.call("huge", {{"bytes", 100'000}})).size() == 100'000);
}

TEST_CASE("a server gets a minimal environment and its secrets stay out of errors", "[mcp]") {
  const support::ScopedVariable key("OPENAI_API_KEY", "sk-for-the-harness");
  const support::ScopedVariable claude("ANTHROPIC_AUTH_TOKEN", "for-the-harness");
  const support::ScopedVariable gemini("GEMINI_API_KEY", "for-the-harness");
  const TestProgram program;
  pd::McpStdio stdio = program.stdio();
  stdio.env = {{"MODE", "plain"}};
  stdio.secrets = {{"TICKETS", "hunter-two"}};
  const pd::McpServer server("test", stdio, {.revision = "2025-11-25"});
  const std::string env = text_of(server.call("env"));
  CHECK_THAT(env,
             contains("MODE=plain\n") && contains("TICKETS=hunter-two\n") && contains("PATH=") && !contains("OPENAI"));
  CHECK_THAT(env, !contains("for-the-harness"));
  check_fails([&] { server.call("die", {{"words", "hunter-two"}}); }, Kind::lost, "out of luck [redacted]");
  const std::string long_words = "hunter-two" + std::string(pd::limits::mcp_quoted_bytes - 4, '.');
  check_fails([&] { server.call("die", {{"words", long_words}}); }, Kind::lost, "printed: ed]...");
}

TEST_CASE("a server that ignores its input and SIGTERM ends with its client and so does its child", "[mcp]") {
  const TestProgram program({"stubborn"});
  std::optional server = program.server();
  // The thread that starts it is not what it lives by.
  std::jthread([&] { (void)server->info(); }).join();
  CHECK(text_of(server->call("read")) == "read ran");
  const Json start = program.got("start").at(0);
  CHECK(program.got("start").size() == 1);
  CHECK(is_running(start["child"]));
  server.reset();
  CHECK_FALSE(is_running(start["pid"]));
  support::wait_until([&] { return !is_running(start["child"]); });
}

TEST_CASE("a server's requests are answered", "[mcp]") {
  const TestProgram program;
  const auto fill = [](const pd::McpForm& form, std::stop_token) {
    if (form.message == "throw") throw std::logic_error("no screen");
    return pd::McpFormAnswer{pd::McpAction::accept, {{"name", form.message}}};
  };
  const auto visit = [](const pd::McpVisit&, std::stop_token) { return pd::McpAction::decline; };
  const auto server = program.server("test", {.on_form = fill, .on_visit = visit});
  const auto ask = [](const pd::McpServer& asked, const char* method, const char* params) {
    return text_of(asked.call("ask", {{"method", method}, {"params", Json::parse(params)}}));
  };
  const char* form =
      R"({"message":"Ann","requestedSchema":{"properties":{"name":{"default":"x"},"age":{"default":3}}}})";
  CHECK(ask(server, "elicitation/create", form) == R"({"action":"accept","content":{"age":3,"name":"Ann"}})");
  CHECK(ask(server, "elicitation/create", R"({"mode":"url","url":"https://a.test/"})") == R"({"action":"decline"})");
  CHECK_THAT(ask(server, "elicitation/create", R"({"mode":"url","url":"file:///x"})"), contains("-32602"));
  CHECK(ask(server, "ping", "{}") == "{}");
  CHECK_THAT(ask(server, "sampling/createMessage", "{}"), contains("-32601"));
  CHECK_ERROR(ask(server, "elicitation/create", R"({"message":"throw","requestedSchema":{"properties":{}}})"),
              std::logic_error, "no screen");
  CHECK_THAT(ask(program.server(), "elicitation/create", form), contains("-32602"));
  CHECK(program.got("initialize").at(1)["params"]["capabilities"] == Json::object());
}

TEST_CASE("many threads share one server", "[mcp]") {
  const TestProgram program;
  const auto server = program.server();
  std::atomic<int> right = 0;
  {
    std::vector<std::jthread> threads(8);
    for (int number = 0; std::jthread & thread : threads) {
      thread = std::jthread([&, name = "t" + std::to_string(++number)] {
        for (int call = 0; call < 20; ++call) right += text_of(server.call(name)) == name + " ran" ? 1 : 0;
      });
    }
  }
  CHECK(right == 160);
  CHECK(program.got("start").size() == 1);
}

}  // namespace mcp_test
