// Runs each example as a user would, against a scripted server.

#include <paddock/paddock.hpp>

#include "support/agents.hpp"
#include "support/model_server.hpp"
#include "support/openapi.hpp"

namespace examples_test {

using namespace support;

struct Example {
  std::string printed(const std::string& name, const ModelServer& server, const std::string& input = {}) const {
    const auto result = folder.exec(
        {.argv = {PADDOCK_BINARY_DIR "/bin/" + name},
         .env = {{"OPENAI_BASE_URL", server.url()}, {"DOCKER_HOST", "unix://" + folder.root() + "/no-engine"}},
         .input = input,
         .merge_output = true});
    INFO(result.out.text());
    REQUIRE(result.ok());
    return result.out.text();
  }

  pd::Session folder = pd::open_sandbox(pd::UnixLocal());
};

script::Reply shell(const std::string& command) {
  return script::call("exec_command", pd::Json{{"cmd", command}}.dump());
}

std::string last_request(const ModelServer& server) { return server.requests().back().json().dump(); }

TEST_CASE_METHOD(Example, "backends") {
  const ModelServer server{shell("cat notes.md"), script::say("one"), shell("cat notes.md"), script::say("two")};
  CHECK_THAT(printed("backends", server), contains("isolated: one") && contains("two") && contains("docker: skipped"));
  CHECK_THAT(last_request(server), contains("Feed the pony."));
}

TEST_CASE_METHOD(Example, "tools") {
  const ModelServer server{script::call("count", R"({"product":"hay"})"), script::say(R"({"products":["oats"]})")};
  CHECK(printed("tools", server) == "reorder oats\n");
  CHECK_THAT(last_request(server), contains(R"("output":"12")"));
}

TEST_CASE_METHOD(Example, "handoffs") {
  const ModelServer server{script::call("transfer_to_billing", R"({"order":12})"), script::say("Refunded.")};
  CHECK_THAT(printed("handoffs", server), contains("flowchart") && contains("billing: Refunded."));
}

TEST_CASE_METHOD(Example, "agents_as_tools") {
  const ModelServer server{script::call("test", R"({"input":"make it"})"), shell("echo 2 > primes.sh"),
                           script::say("made"), script::say("Done.")};
  CHECK_THAT(printed("agents_as_tools", server), contains("Done.") && contains("+++ b/primes.sh"));
}

TEST_CASE_METHOD(Example, "mcp_sandbox") {
  const ModelServer server{script::call("read") + script::call("delete"), shell("echo hay > notes/a"),
                           script::say("Done.")};
  const std::string programs = PADDOCK_BINARY_DIR "/bin/";
  const auto result =
      folder.exec({.argv = {programs + "mcp_sandbox", "Go.", programs + "mcp_test_server", "log", "pair"},
                   .env = {{"OPENAI_BASE_URL", server.url()}},
                   .input = "n\n",
                   .merge_output = true});
  CHECK_THAT(result.out.text(), contains("delete {}\nAllow it?") && contains("+++ b/notes/a"));
  CHECK_THAT(last_request(server), contains("read ran") && !contains("delete ran"));
}

TEST_CASE_METHOD(Example, "guardrails") {
  const ModelServer server([](const ReceivedRequest&) -> ServerStep { return script::say(R"({"about_code":false})"); });
  CHECK(printed("guardrails", server) == "stopped by on_topic\n");
}

TEST_CASE_METHOD(Example, "streaming") {
  const ModelServer server{shell("seq 2"), script::say("Counted.\x1b[2J")};
  CHECK_THAT(printed("streaming", server), contains("> exec_command\n1\n2\nCounted.") && !contains("\x1b"));
}

TEST_CASE_METHOD(Example, "chat") {
  const ModelServer server{script::say("Hello, Kim."), script::say("Kim.")};
  CHECK_THAT(printed("chat", server, "I am Kim.\n"), contains("Hello, Kim."));
  printed("chat", server, "Who am I?\n");
  CHECK_THAT(last_request(server), contains("I am Kim."));
}

TEST_CASE_METHOD(Example, "service") {
  const ModelServer server([](const ReceivedRequest& request) -> ServerStep {
    const pd::Json input = request.json()["input"];
    return input.size() == 1 ? shell(input[0]["content"].get<std::string>()).with_usage(9, 1)
                             : script::say("Finished.");
  });
  CHECK_THAT(printed("service", server, "run a true\nrun b sleep 600\ncancel b\n"),
             contains("a: Finished.\n") && contains("b failed: cancelled\n"));
  CHECK(printed("service", server, "run c sleep 600\nquit\n") == "c failed: cancelled\n");
}

TEST_CASE_METHOD(Example, "best_of_n") {
  const ModelServer server([](const ReceivedRequest& request) -> ServerStep {
    const std::string last = request.json()["input"].back().dump();
    const auto is_way = [&](const std::string& number) { return last.find("number " + number) != std::string::npos; };
    if (is_way("1")) return shell("echo wrong > answer");
    if (is_way("2")) return shell("echo right > answer; seq 9 > extra");
    return is_way("3") ? shell("echo right > answer") : script::say("Done.");
  });
  folder.write("project/answer", "none\n");
  const auto attempt = [&](const std::string& test) {
    return folder.exec({.argv = {PADDOCK_BINARY_DIR "/bin/best_of_n", "project", "Answer.", test},
                        .env = {{"OPENAI_BASE_URL", server.url()}},
                        .merge_output = true});
  };
  CHECK_THAT(attempt("false").out.text(), contains("No attempt passes"));
  CHECK_THAT(attempt("grep right answer > log").out.text(),
             contains("attempt 1: fails") && contains("attempt 2: passes, changed lines: 11") && contains("+right"));
  CHECK(folder.exec("cd project; grep -H . *").out.text() == "answer:right\n");
}

TEST_CASE_METHOD(Example, "tracing") {
  const ModelServer server{shell("echo hi"), script::say("Ran it.")};
  CHECK_THAT(printed("tracing", server), contains("exec_command"));
  CHECK_THAT(folder.read("trace.html"), contains("Ran it."));
}

TEST_CASE_METHOD(Example, "hosted_tools") {
  const ModelServer server{script::say("Falabella."), script::say("Argentina.")};
  CHECK(printed("hosted_tools", server) == "Falabella.\n\nArgentina.\n");
  CHECK(server.requests()[1].json()["input"].size() == 1);

  const ModelServer citing{script::say("Falabella.", {{.end = 9, .url = "https://a.example", .title = "Ponies"}}),
                           script::say("Argentina.")};
  CHECK(printed("hosted_tools", citing) == "Falabella.\n  Source: Ponies <https://a.example>\n\nArgentina.\n");
}

TEST_CASE("what whole runs send is valid by the published specification") {
  const ModelServer server([](const ReceivedRequest& request) -> ServerStep {
    const std::string body = request.json().dump();
    if (body.find("Chunk ID") != std::string::npos) return script::say(R"({"a":1,"b":2})");
    if (body.find("apply_patch") == std::string::npos) return script::call("transfer_to_coder");
    return script::custom_call("apply_patch", "*** Begin Patch\n*** Add File: a\n+1\n*** End Patch\n") +
           shell("printf '\\377'");
  });
  const pd::Team team{pd::agent<"triage">({}, add_tool(), pd::handoff<"coder">), pd::sandbox_agent<"coder", Pair>()};
  for (const pd::AnyModel& model :
       {pd::AnyModel(pd::OpenAI(server.options())), pd::AnyModel(pd::ChatCompletions(server.options()))}) {
    const pd::Runner<pd::Isolated> runner{model};
    CHECK(runner.run(team, "go").sandbox().read("a") == "1\n");
    CHECK(runner.stream(team, "go").wait().sandbox().read("a") == "1\n");
  }
  const auto hosted = pd::agent<"hosted">(
      {}, pd::web_search({.allowed_domains = {"example.org"}}), pd::code_interpreter(),
      pd::file_search({.vector_store_ids = {"v"}, .max_results = 3}), pd::image_generation({.size = "1024x1024"}));
  pd::Runner{pd::OpenAI(server.options())}.run(hosted, "Chunk ID");

  CHECK(server.requests().size() == 13);
  for (const auto& request : server.requests()) CHECK(openai_request_fault(request).empty());
}

}  // namespace examples_test
