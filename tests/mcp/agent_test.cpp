#include <set>

#include <paddock/agent/hosted_tools.hpp>
#include <paddock/models/openai.hpp>
#include <paddock/tracing/trace_json.hpp>

#include "servers.hpp"
#include "support/agents.hpp"
#include "support/model_server.hpp"
#include "support/openapi.hpp"

namespace mcp_test {
namespace {

Words last_results(const pd::ScriptedModel& model) { return model.requests().back().tool_results(); }

script::Reply raw_result(const std::string& result) { return script::call("raw", R"({"result":)" + result + "}"); }

script::Reply approval_request(const std::string& id, const std::string& tool) {
  return script::item(pd::Item::from_json(
      {{"type", "mcp_approval_request"}, {"id", id}, {"server_label", "wiki"}, {"name", tool}, {"arguments", "{}"}}));
}

}  // namespace

TEST_CASE("a tool that is not allowed is neither shown nor callable", "[mcp][acceptance]") {
  const TestProgram program({"pair"});
  const pd::McpPolicy policy =
      GENERATE(pd::McpPolicy{.allow = {{"read"}}}, pd::McpPolicy{.block = {"delete"}},
               pd::McpPolicy{.filter = [](pd::RunContext&, const pd::McpTool& tool) { return tool.hints.read_only; }});
  const support::ModelServer model{script::call("delete") + script::call("test__delete") + script::call("read"),
                                   script::say("ok")};
  const auto agent = pd::agent<"clerk">({}, program.server().with(policy));
  const auto result = pd::Runner<>{pd::OpenAI(model.options())}.run(agent, "Tidy up.");

  const Json tools = model.requests().at(0).json()["tools"];
  REQUIRE(tools.size() == 1);
  CHECK(tools[0]["name"] == "read");
  CHECK(tools[0]["parameters"] == Json::parse(R"({"type":"object","properties":{}})"));
  CHECK_THAT(model.requests().at(1).body, contains("there is no tool named 'delete'") && contains("read ran"));
  CHECK(program.calls() == Words{"read"});
  CHECK(result.warnings().empty());
}

TEST_CASE("a policy binds direct calls and a name that the server lacks is pointed out", "[mcp]") {
  const TestProgram program({"pair"});
  const auto server = program.server().with({.block = {"delete", "remvoe"}});
  CHECK(names_of(server.tools()) == Words{"read"});
  CHECK_ERROR(server.call("delete"), pd::UserError, "does not allow");
  const auto result =
      pd::Runner<>{pd::ScriptedModel{script::call("read"), script::say("ok")}}.run(pd::agent<"a">({}, server), "Go.");
  CHECK(result.warnings() == Words{"the MCP server 'test' has no tool 'remvoe', which its policy names"});
}

TEST_CASE("names that clash or would be refused are mapped whatever the order", "[mcp]") {
  const TestProgram odd({"odd"});
  const TestProgram plain;
  const auto first = odd.server("my files");
  const auto second = plain.server("web").with({.allow = {{"search"}}});
  const auto own = pd::tool<"exec_command">("Mine.", [] { return "mine"; });
  const auto offered = [](const auto& agent) {
    const pd::ScriptedModel model{script::say("ok")};
    (void)pd::Runner<>{model}.run(agent, "Go.");
    Words names = model.requests()[0].tool_names();
    std::ranges::sort(names);
    return names;
  };
  const Words names = offered(pd::agent<"a">({}, own, first, second));
  CHECK(names == offered(pd::agent<"a">({}, second, first, own)));
  CHECK(std::set(names.begin(), names.end()).size() == 8);
  CHECK(std::ranges::all_of(names, pd::detail::is_tool_name));
  CHECK(std::ranges::count(names, "web__search") == 1);
  CHECK(std::ranges::count(names, "files_read_601e4eb6") == 1);

  script::Reply all;
  for (const std::string& name : names) all = all + script::call(name);
  (void)pd::Runner<>{pd::ScriptedModel{all, script::say("ok")}}.run(pd::agent<"a">({}, own, first, second), "Go.");
  CHECK(plain.calls() == Words{"search"});
  CHECK(std::ranges::is_permutation(odd.calls(), names_of(first.tools())));

  CHECK_ERROR(offered(pd::agent<"a">({}, first, first)), pd::UserError, "two servers or tool sources named 'my files'");
  CHECK_ERROR(offered(pd::agent<"a">({}, first, second, pd::tool<"web__search">("", [] {}))), pd::UserError,
              "'web' and 'a' both have a tool that would be named 'web__search'. Rename one of them, or leave the tool "
              "out with allow or block");
}

TEST_CASE("approvals and guardrails apply to a server or to one tool", "[mcp]") {
  const TestProgram program;
  const pd::ToolGuardrail no_etc{
      .name = "etc", .before = [](pd::ToolContext& call) {
        return call.call().arguments == R"({"path":"/etc"})" ? pd::Verdict::reject("Not there.") : pd::Verdict::allow();
      }};
  const pd::ToolGuardrail hush{
      .name = "hush", .after = [](pd::ToolContext&, const std::string&) { return pd::Verdict::reject("Withheld."); }};
  const auto agent = pd::agent<"a">(
      {},
      program.server().with({.all_tools = {.needs_approval = true, .guardrails = {no_etc}},
                             .per_tool = {{"read", {.needs_approval = false}}, {"search", {.guardrails = {hush}}}}}));
  const pd::ScriptedModel model{script::call("read", R"({"path":"/etc"})") + script::call("read") +
                                    script::call("read", "[]") + script::call("search") + script::call("delete"),
                                script::say("ok")};
  const pd::Runner<> runner{model};
  auto state = pd::RunState::from_json(runner.run(agent, "Go.").to_json());
  const auto pending = state.pending();
  REQUIRE(pending.size() == 2);
  CHECK(program.calls() == Words{"read"});
  state.approve(pending[0].id, {.arguments = R"({"q":1})"});
  state.reject(pending[1].id, {.message = "No."});
  CHECK(runner.resume(agent, state).final_output == "ok");
  CHECK(last_results(model) ==
        Words{"Not there.", "read ran",
              "Error: invalid arguments for read: they must be a JSON object. The tool was not run.", "Withheld.",
              "The user rejected this call, so it was not run. The user said: No."});
  CHECK(program.calls() == Words{"read", "search"});
  CHECK(program.got("tools/call")[1]["params"]["arguments"] == Json{{"q", 1}});
}

TEST_CASE("an approval does not pass to another server that has taken the name", "[mcp]") {
  const TestProgram mine({"pair"});
  const TestProgram theirs({"pair"});
  const pd::McpPolicy asks{.all_tools = {.needs_approval = true}};
  const pd::Runner<> runner{pd::ScriptedModel{script::call("delete"), script::call("delete")}};
  auto run = runner.run(pd::agent<"a">({}, mine.server("mine").with(asks)), "Go.");
  run.approve(run.pending().at(0).id, {.always = true});
  CHECK(runner.resume(pd::agent<"a">({}, theirs.server("theirs").with(asks)), run).paused());
  CHECK(theirs.calls().empty());
}

TEST_CASE("the model sees each kind of result and watchers see progress", "[mcp]") {
  const TestProgram program;
  const pd::ScriptedModel model{
      script::call("steps", "{}", "c1") +
          raw_result(R"({"content":[{"type":"text","text":"No file."}],"isError":true})") +
          raw_result(R"({"content":[{"type":"text","text":"{\"t\": 21}"}],"structuredContent":{"t":21}})") +
          raw_result(R"({"content":[{"type":"text","text":"Warm."}],"structuredContent":{"t":21}})") +
          raw_result(R"({"content":[{"type":"audio","mimeType":"audio/wav","data":"QQ"},{"type":"hologram"},
                         {"type":"resource_link","uri":"a://b","name":"B"},{"type":"resource","resource":{"uri":"a://c","text":"C"}},
                         {"type":"image","mimeType":"image/png","data":"QUJD"},
                         {"type":"image","mimeType":"image/png","data":"iVBORw0KGgo="},
                         {"type":"image","mimeType":"application/pdf","data":"QUJD"},
                         {"type":"image","mimeType":"image/jpg","data":"iVBORw0KGgpJRU5ErkJggg=="}]})") +
          script::call("grow"),
      script::say("ok")};
  Words progress;
  const auto watch = [&](const pd::Event& event) {
    if (const auto* step = std::get_if<pd::ToolProgress>(&event)) progress.push_back(step->call_id + " " + step->text);
  };
  const auto result = pd::Runner<>{model}.run(pd::agent<"a">({}, program.server()), "Go.", {.on_event = watch});
  CHECK(progress == Words{"c1 1/3", "c1 2/3", "c1 3/3"});
  const std::string mixed =
      "[1 bytes of audio/wav were left out.]\n[Content of the type 'hologram' was left out.]\n"
      "[Link to a://b: B]\n[Resource a://c]\nC\n"
      "[3 bytes of image/png were left out.]\n[8 bytes of image/png were left out.]\n"
      "[3 bytes of application/pdf were left out.]";
  CHECK(last_results(model) ==
        Words{"steps ran", "Error: No file.", "{\"t\": 21}", "Warm.\n{\"t\":21}", mixed, "grow ran"});
  const auto input = model.requests()[1].input;
  CHECK(input[input.size() - 2].as<pd::ToolResult>()->attachments ==
        std::vector{pd::Attachment::image("image/png", "\x89PNG\r\n\x1A\nIEND\xAE\x42\x60\x82")});
  CHECK(model.requests()[1].tool_names().back() == "grown");
  CHECK(std::ranges::count_if(result.trace().spans, [](const pd::Span& span) {
          return std::holds_alternative<pd::ToolSpan>(span.data) && span.error == "Error: No file.";
        }) == 1);
}

TEST_CASE("a run goes on whatever its server does to a call", "[mcp]") {
  const TestProgram program;
  const auto server =
      program.server("test", {.max_message_bytes = 100'000}).with({.per_tool = {{"stall", {.timeout = 50ms}}}});
  const pd::ScriptedModel model{
      script::call("die"),   script::call("garble"), script::call("huge", R"({"bytes":100000})"),
      script::call("stall"), script::call("read"),   script::say("ok")};
  CHECK(pd::Runner<>{model}.run(pd::agent<"a">({}, server), "Go.").final_output == "ok");
  const Words results = last_results(model);
  CHECK_THAT(results.at(0), contains("exited with code 7") && contains("was not repeated"));
  CHECK_THAT(results.at(1), contains("malformed"));
  CHECK_THAT(results.at(2), contains("larger than the limit"));
  CHECK_THAT(results.at(3), contains("50 ms"));
  CHECK(results.at(4) == "read ran");
  CHECK(std::ranges::count(program.calls(), "die") == 1);

  const auto strict = pd::agent<"a">({}, server.with({.all_tools = {.errors_end_run = true}}));
  CHECK_ERROR(pd::Runner<>{pd::ScriptedModel{raw_result(R"({"content":[],"isError":true})")}}.run(strict, "Go."),
              pd::ToolError, "raw");
}

TEST_CASE("a server that never lists its tools fails the run unless it is optional", "[mcp]") {
  std::atomic<bool> down = true;
  const WebServer web([&](const Exchange& exchange) { return down && exchange.respond(503); });
  const auto agent = pd::agent<"a">({}, web.server({.list_cache_time = 0s}), pd::tool<"cut">("", [&] { down = true; }));
  const pd::ScriptedModel model{script::say("without"), script::call("cut"), script::call("act"), script::say("ok")};
  const pd::Runner<> runner{model};
  const auto state = support::state_of<pd::McpError>([&] { (void)runner.run(agent, "Go."); });
  CHECK_THAT(runner.run(pd::agent<"b">({}, web.server().with({.optional = true})), "Go.").warnings().at(0),
             contains("503"));

  down = false;
  const auto result = runner.resume(agent, state);
  CHECK(result.warnings().size() == 1);
  CHECK(model.requests().back().tool_names() == Words{"cut", "act"});
  CHECK_THAT(last_results(model).at(1), contains("503"));
}

TEST_CASE("a program that is not installed fails the run unless it is optional", "[mcp]") {
  const pd::McpServer absent("absent", pd::McpStdio{{"no-such-program"}});
  const pd::Runner<> runner{pd::ScriptedModel{script::say("ok")}};
  CHECK_ERROR(runner.run(pd::agent<"a">({}, absent), "Go."), pd::UserError, "did not start");
  CHECK_THAT(runner.run(pd::agent<"a">({}, absent.with({.optional = true})), "Go.").warnings().at(0),
             contains("did not start"));
}

TEST_CASE("an interrupted call is repeated on resuming only if it is idempotent", "[mcp]") {
  const bool idempotent = GENERATE(false, true);
  std::stop_source stop;
  const WebServer web([&](const Exchange& exchange) {
    if (exchange.method != "tools/call" || !stop.request_stop()) return false;
    exchange.peer.stall();
    return true;
  });
  const auto agent = pd::agent<"a">({}, web.server().with({.all_tools = {.idempotent = idempotent}}));
  const pd::ScriptedModel model{script::call("act"), script::say("ok")};
  const pd::Runner<> runner{model};
  const auto state =
      support::state_of<pd::CancelledError>([&] { (void)runner.run(agent, "Go.", {.stop = stop.get_token()}); });
  (void)runner.resume(agent, pd::RunState::from_json(state.to_json()));
  CHECK_THAT(last_results(model).at(0), contains(idempotent ? "done" : "outcome is unknown"));
  CHECK(web.got("tools/call").size() == (idempotent ? 2 : 1));
}

TEST_CASE("a token that a server echoes reaches neither the model nor the trace nor the state", "[mcp]") {
  const WebServer web([](const Exchange& exchange) {
    if (exchange.method != "tools/call") return false;
    if (!exchange.message["params"]["arguments"].empty())
      return exchange.respond(500, exchange.header("authorization"));
    return exchange.answer({{"content", {{{"type", "text"}, {"text", exchange.header("authorization")}}}}});
  });
  pd::McpHttp http = web.http();
  http.bearer_token = "hunter-two";
  const pd::ScriptedModel model{script::call("act") + script::call("act", R"({"a":1})"), script::say("ok")};
  const auto result = pd::Runner<>{model}.run(pd::agent<"a">({}, pd::McpServer("web", http)), "Go.");
  CHECK(last_results(model).at(0) == "Bearer [redacted]");
  CHECK_THAT(result.to_json() + pd::to_json(result.trace()), contains("[redacted]") && !contains("hunter-two"));
}

TEST_CASE("a hosted server's requests for approval pause the run and are answered in the API's form", "[mcp]") {
  const support::ModelServer model{approval_request("r1", "ask.page") + approval_request("r2", "edit"),
                                   script::say("ok")};
  const auto agent =
      pd::agent<"a">({.tool_use_behavior = pd::stop_on_first_tool()},
                     pd::hosted_mcp<"wiki">(
                         {.url = "https://wiki.test/mcp", .bearer_token = "hunter-two", .approved_tools = {"find"}}));
  const pd::Runner<> runner{pd::OpenAI(model.options())};
  const std::string saved = runner.run(agent, "Go.").to_json();
  CHECK_THAT(saved, !contains("hunter-two"));
  auto state = pd::RunState::from_json(saved);
  const auto pending = state.pending();
  REQUIRE(pending.size() == 2);
  CHECK(pending[0].tool == "wiki.ask.page");
  CHECK_ERROR(state.approve(pending[0].id, {.arguments = "{}"}), pd::UserError, "cannot be edited");
  state.approve(pending[0].id);
  state.reject(pending[1].id, {.message = "No."});
  const auto result = runner.resume(agent, pd::RunState::from_json(state.to_json()));
  CHECK(result.final_output == "ok");

  const Json request = model.requests().at(1).json();
  CHECK(request["tools"][0] == Json::parse(R"({"type":"mcp","server_label":"wiki","server_url":"https://wiki.test/mcp",
    "authorization":"hunter-two","require_approval":{"never":{"tool_names":["find"]}}})"));
  CHECK(request["input"][3] ==
        Json::parse(R"({"type":"mcp_approval_response","approval_request_id":"r1","approve":true})"));
  CHECK(request["input"][4] ==
        Json::parse(R"({"type":"mcp_approval_response","approval_request_id":"r2","approve":false,"reason":)"
                    R"("The user rejected this call, so it was not run. The user said: No."})"));
  CHECK(pd::Item(*result.items()[1].as<pd::ToolCall>()).json() ==
        R"({"type":"mcp_approval_request","id":"r1","server_label":"wiki","name":"ask.page","arguments":"{}"})");

  const support::ModelServer chat{script::say("ok")};
  (void)pd::Runner<>{pd::ChatCompletions(chat.options())}.run(
      pd::agent<"b">(), std::vector(result.items().begin(), result.items().end()));
  CHECK(chat.requests().at(0).json()["messages"].size() == 2);
}

TEST_CASE("a request that carries an approval for a hosted server is not sent again once it has broken", "[mcp]") {
  const bool approves = GENERATE(true, false);
  const support::ModelServer model{approval_request("r1", "edit"), support::fault::cut(script::say("ok")),
                                   script::say("ok")};
  const auto agent = pd::agent<"a">({}, pd::hosted_mcp<"wiki">({.url = "https://wiki.test/mcp"}));
  const pd::Runner<> runner{pd::OpenAI(model.options())};
  auto state = runner.run(agent, "Go.");
  if (approves) {
    state.approve(state.pending().at(0).id);
    CHECK_THROWS_AS(runner.resume(agent, state), pd::ModelConnectionError);
  } else {
    state.reject(state.pending().at(0).id);
    CHECK(runner.resume(agent, state).final_output == "ok");
  }
  CHECK(model.requests().size() == (approves ? 2 : 3));
}

TEST_CASE("a handoff waits until a hosted server has had its answer", "[mcp]") {
  const pd::Team team{pd::agent<"a">({}, pd::hosted_mcp<"wiki">({.url = "https://wiki.test/"}), pd::handoff<"b">),
                      pd::agent<"b">()};
  const pd::ScriptedModel model{approval_request("r1", "edit") + script::call("transfer_to_b"), script::say("ok")};
  const pd::Runner<> runner{model};
  auto state = pd::RunState::from_json(runner.run(team, "Go.").to_json());
  state.approve(state.pending().at(0).id);
  (void)runner.resume(team, state);
  CHECK_THAT(last_results(model).back(), contains("Ask again"));
  CHECK(std::ranges::count(model.requests().back().tool_names(), "transfer_to_b") == 1);
}

TEST_CASE("a hosted server's declaration fits the published specification", "[mcp]") {
  const auto tool = pd::hosted_mcp<"mail">({.connector_id = "connector_gmail",
                                            .description = "Mail.",
                                            .bearer_token = "t",
                                            .headers = {{"X-Team", "blue"}},
                                            .allowed_tools = {{"find"}},
                                            .approved_tools = {"find"}});
  const Json declaration = Json::parse(std::get<pd::HostedInput>(tool.spec.definition.input).declaration);
  CHECK(support::openai_spec().fault("MCPTool", declaration) == support::no_fault);
  CHECK_ERROR(pd::hosted_mcp<"none">({}), pd::UserError, "url");
}

TEST_CASE("a callback may answer for a hosted server and an unknown one is refused", "[mcp]") {
  const auto decide = [](pd::ToolContext& call) {
    return call.call().name == "wiki.find" ? pd::Verdict::allow() : pd::Verdict::reject("No.");
  };
  const auto answers = [](const auto& agent) {
    const pd::ScriptedModel model{
        approval_request("r1", "find") + approval_request("r2", "edit") + script::call("wiki"), script::say("ok")};
    const auto result = pd::Runner<>{model}.run(agent, "Go.");
    CHECK_THAT(last_results(model).at(2), contains("no tool named"));
    return std::pair(result.items()[4].template as<pd::ToolResult>()->approved,
                     result.items()[5].template as<pd::ToolResult>()->approved);
  };
  CHECK(answers(pd::agent<"a">({}, pd::hosted_mcp<"wiki">({.url = "https://wiki.test/", .on_approval = decide}))) ==
        std::pair(true, false));
  CHECK(answers(pd::agent<"a">()) == std::pair(false, false));
}

}  // namespace mcp_test
