#include <algorithm>
#include <cstddef>
#include <memory>
#include <random>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <paddock/agent/json_tool.hpp>
#include <paddock/detail/core/ascii.hpp>
#include <paddock/models/fallback.hpp>
#include <paddock/models/openai.hpp>
#include <paddock/run/limits.hpp>
#include <paddock/stores/in_memory.hpp>

#include "servers.hpp"
#include "support/agents.hpp"
#include "support/model_server.hpp"
#include "support/openapi.hpp"

namespace mcp_test {
namespace {

pd::ToolSpec plain_tool(const std::string& name, const std::string& description = {},
                        const Json& properties = Json::object(), pd::ToolOptions<Json> options = {}) {
  return pd::json_tool(
      {name, description, {{"type", "object"}, {"properties", properties}}, false},
      [name](const Json&) { return name + " ran"; }, std::move(options));
}

pd::ToolSource source_of(std::vector<pd::ToolSpec> tools) {
  return {"shop", [tools = std::move(tools)](pd::RunContext&) { return tools; }};
}

/// The tools t_0, t_1 and so on.
pd::ToolSource numbered_tools(std::size_t count, const pd::ToolOptions<Json>& options = {}) {
  std::vector<pd::ToolSpec> tools;
  tools.reserve(count);
  for (std::size_t i = 0; i < count; ++i) {
    tools.push_back(plain_tool("t_" + std::to_string(i), "", Json::object(), options));
  }
  return source_of(std::move(tools));
}

script::Reply search_for(const std::string& query, int page = 1) {
  return script::call("search_tools", Json{{"query", query}, {"page", page}}.dump());
}

/// The requests of a run whose model gives `replies` and then an answer.
template <class Agent>
std::vector<pd::RecordedRequest> requests_of(const Agent& agent, std::vector<script::Reply> replies = {},
                                             const pd::RunOptions& options = {}) {
  replies.push_back(script::say("ok"));
  const pd::ScriptedModel model(std::move(replies));
  (void)pd::Runner<>{model}.run(agent, "Go.", options);
  return model.requests();
}

Words declared_names(const support::ReceivedRequest& request) {
  Words names;
  const Json body = request.json();
  for (const Json& tool : body["tools"]) names.push_back(tool.value("name", tool.value("type", "")));
  return names;
}

pd::McpServer office_server(const std::string& size = {}) {
  const Words command{"node", PADDOCK_SOURCE_DIR "/tests/mcp/many_tools.cjs",
                      support::node_package("@modelcontextprotocol/server"), size};
  return {"office", pd::McpStdio{command}, {.connect_timeout = 10min, .revision = "2025-11-25"}};
}

pd::OpenAI openai_client(const support::ModelServer& server, const std::string& model) {
  pd::ModelOptions options = server.options();
  options.server = pd::ServerKind::openai;
  options.model = model;
  return pd::OpenAI(options);
}

/// What OpenAI's server adds to a reply when it searches and finds t_7.
script::Reply hosted_search() {
  const Json common{{"call_id", nullptr}, {"execution", "server"}, {"status", "completed"}};
  Json call{{"type", "tool_search_call"}, {"id", "tsc_1"}, {"arguments", Json::object()}};
  Json output{{"type", "tool_search_output"}, {"id", "tso_1"}, {"tools", Json::array()}};
  call.update(common);
  output.update(common);
  return script::think("Look it up.") + script::item(pd::Item::from_json(call)) +
         script::item(pd::Item::from_json(output));
}

/// A response with the items of `reply` as they are, and then a call of t_7 in its namespace.
support::ServerStep with_found_call(const script::Reply& reply) {
  Json output = Json::array();
  for (const pd::Item& item : reply.response.items) output.push_back(Json::parse(item.json()));
  output.push_back({{"type", "function_call"},
                    {"id", "fc_1"},
                    {"call_id", "call_1"},
                    {"name", "t_7"},
                    {"namespace", "t_7"},
                    {"arguments", "{}"}});
  return support::fault::raw(200, Json{{"id", "resp_1"}, {"status", "completed"}, {"output", output}}.dump());
}

}  // namespace

TEST_CASE("with 500 MCP tools the first request is under a tenth of its full size", "[mcp][acceptance]") {
  const auto server = office_server("small");
  const support::ModelServer model{script::say("ok"), script::say("ok"), script::say("ok"), script::say("ok")};
  for (const pd::AnyModel& client :
       {pd::AnyModel(pd::OpenAI(model.options())), pd::AnyModel(pd::ChatCompletions(model.options()))}) {
    (void)pd::Runner<>{client}.run(pd::agent<"clerk">({.tool_search = {.enabled = false}}, server), "Go.");
    (void)pd::Runner<>{client}.run(pd::agent<"clerk">({}, server), "Go.");
  }
  const auto requests = model.requests();
  for (const std::size_t full : {0U, 2U}) {
    const std::size_t before = requests[full].body.size();
    const std::size_t after = requests[full + 1].body.size();
    CAPTURE(before, after);
    CHECK(requests[full].json()["tools"].size() == 500);
    CHECK(after * 10 < before);
    CHECK_THAT(requests[full + 1].body, contains("office: 500"));
  }
  CHECK(support::openai_request_fault(requests[1]) == support::no_fault);
}

TEST_CASE("a model that knows no name lists, loads and calls each of 500 MCP tools", "[mcp][acceptance]") {
  Words waiting;  // listed, and not yet loaded
  Words loaded;
  std::size_t most_declared = 0;
  const pd::ScriptedModel model([&](const pd::ModelRequest& request) {
    most_declared = std::max(most_declared, request.tools.size());
    script::Reply reply;
    if (request.input.size() == 1) {
      for (int page = 1; page <= 5; ++page) reply = reply + search_for("", page);
      return reply;
    }
    const bool has_just_listed = request.input.size() == 11;
    for (const pd::Item& item : request.input.items().last(has_just_listed ? 5 : 0)) {
      for (const auto word : pd::detail::ascii::split(item.as<pd::ToolResult>()->text, ", \n")) {
        if (word.find('_') != std::string_view::npos) waiting.emplace_back(word);
      }
    }
    for (const std::string& name : std::exchange(loaded, {})) {
      CHECK(std::ranges::count(request.tools, name, &pd::ToolDefinition::name) == 1);
      reply = reply + script::call(name);
    }
    std::string query;
    for (; !waiting.empty() && loaded.size() < pd::limits::tools_by_name; waiting.pop_back()) {
      query += loaded.emplace_back(waiting.back()) + ", ";
    }
    if (!query.empty()) reply = reply + search_for(query);
    return reply.response.items.empty() ? script::say("ok") : reply;
  });
  (void)pd::Runner<>{model}.run(pd::agent<"clerk">({}, office_server()), "Go.", {.max_turns = 30});

  std::set<std::string> ran;
  for (const std::string& result : model.requests().back().tool_results()) {
    if (result.ends_with(" ran")) ran.insert(result);
  }
  CHECK(ran.size() == 500);
  CHECK(most_declared == pd::limits::loaded_tools + 1);
}

TEST_CASE("tools are deferred past a count or a size, or as the agent and the tool say", "[mcp]") {
  const auto shown = [](const auto& agent) { return requests_of(agent)[0].tool_names(); };
  const auto own = plain_tool("own");
  const auto marked = plain_tool("marked", "", Json::object(), {.defer_loading = true});
  const auto pinned = plain_tool("pinned", "", Json::object(), {.defer_loading = false});
  CHECK(shown(pd::agent<"a">({}, numbered_tools(100))).size() == 100);
  CHECK(shown(pd::agent<"a">({}, own, numbered_tools(101))) == Words{"own", "search_tools"});
  CHECK(shown(pd::agent<"a">({}, source_of({plain_tool("big", std::string(200'000, 'x')), pinned}))) ==
        Words{"pinned", "search_tools"});
  CHECK(shown(pd::agent<"a">({}, own, marked, numbered_tools(1))) == Words{"own", "t_0", "search_tools"});
  CHECK(shown(pd::agent<"a">({.tool_search = {.enabled = true}}, own, pinned, numbered_tools(1))) ==
        Words{"pinned", "search_tools"});
  CHECK(shown(pd::agent<"a">({.tool_search = {.enabled = false}}, marked, numbered_tools(101))).size() == 102);
  CHECK(shown(pd::agent<"a">({}, plain_tool("search_tools"), marked)) == Words{"search_tools", "search_tools_2"});

  const TestProgram program({"pair"});
  const pd::McpPolicy policy{.all_tools = {.defer_loading = true}, .per_tool = {{"read", {.defer_loading = false}}}};
  CHECK(shown(pd::agent<"a">({}, program.server().with(policy))) == Words{"read", "search_tools"});
}

TEST_CASE("a tool search ranks by the words of names, descriptions and parameters", "[mcp]") {
  const auto agent =
      pd::agent<"a">({.tool_search = {.enabled = true}},
                     source_of({plain_tool("list_pull_request_comments", "Lists the comments on a pull request."),
                                plain_tool("list_pull_requests", "Lists pull requests."), plain_tool("getHTTPStatus"),
                                plain_tool("run-saved-query"), plain_tool("sync", "Copies a GitHub repository."),
                                plain_tool("locate", "", {{"postalCode", {{"description", "Where the parcel goes."}}}}),
                                plain_tool("paint", "", {{"shade", {{"enum", {"crimson", "teal"}}}}}),
                                plain_tool("ru", "Показывает прогноз погоды"), plain_tool("zh", "查询航班状态"),
                                plain_tool("fr", "Réserve un hôtel"), plain_tool("tool_17"), plain_tool("tool_170"),
                                plain_tool("files.read")}));
  const std::vector<std::pair<std::string, std::string>> cases{
      {"list the pull request", "list_pull_requests"},
      {"commenting on pull requests", "list_pull_request_comments"},
      {"http statuses", "getHTTPStatus"},
      {"GETHTTPSTATUS", "getHTTPStatus"},
      {"savedQueries", "run-saved-query"},
      {"github repos", "sync"},
      {"postal_codes", "locate"},
      {"parcels", "locate"},
      {"teal", "paint"},
      {"ПОГОДА", "ru"},
      {"我的航班", "zh"},
      {"hotels", "fr"},
      {"tool 17", "tool_17"},
      {"use tool_170 to list pull requests", "tool_170"},
      {"files.read", "files_read_601e4eb6"}};
  for (const auto& [query, best] : cases) {
    CAPTURE(query);
    CHECK(requests_of(agent, {search_for(query)})[1].tool_names().at(1) == best);
  }
}

TEST_CASE("a tool search has pages, and says what to do about a poor query", "[mcp]") {
  const auto requests =
      requests_of(pd::agent<"a">({}, numbered_tools(101)),
                  {search_for("zebra") + search_for("shop", 13) + search_for("shop", 14) + search_for("*") +
                   script::call("search_tools", R"({"query":5})") +
                   script::call("search_tools", R"({"query":"t_1","page":-1})") + script::call("t_x7")});
  const Words results = requests[1].tool_results();
  CHECK_THAT(results[0], contains("No tool matches") && contains("empty query"));
  CHECK(requests[1].tool_names() == Words{"search_tools", "t_96", "t_97", "t_98", "t_99", "t_100"});
  CHECK_THAT(results[2], contains("the last page is 13"));
  CHECK_THAT(results[3], contains("shop: t_0, t_1,") && contains("page 1 of 2") && !contains("t_100"));
  CHECK_THAT(results[4], contains("'query' must be a string"));
  CHECK_THAT(results[5], contains("'page' must be"));
  CHECK_THAT(results[6], contains("no tool named 't_x7'") && contains("closest are: t_7,") && contains("search_tools"));
  CHECK(results[6].size() < 250);

  const auto all_shown = pd::agent<"a">({.tool_search = {.enabled = false}}, numbered_tools(500));
  CHECK(requests_of(all_shown, {script::call("t_x7")})[1].tool_results()[0].size() < 250);
}

TEST_CASE("found tools stay declared in the order found, however the run goes on", "[mcp]") {
  const auto tools = numbered_tools(101, {.needs_approval = true});
  const auto forget = [](std::span<const pd::Item> items) { return std::vector{items.front()}; };
  const pd::Team team{pd::agent<"a">({}, tools, pd::handoff<"b">({.filter = forget})), pd::agent<"b">({}, tools)};
  const pd::ScriptedModel model{search_for("t_9 t_3"),
                                search_for("t_3") + script::call("t_5"),
                                script::call("transfer_to_b"),
                                script::say("one"),
                                script::say("two"),
                                script::say("three")};
  const pd::Runner<> runner{model};
  const pd::RunOptions options{.conversation = std::make_shared<pd::InMemoryConversation>()};

  pd::RunState state = pd::RunState::from_json(runner.run(team, "Go.", options).to_json());
  REQUIRE(state.pending().at(0).tool == "t_5");
  state.approve(state.pending().at(0).id);
  state = pd::RunState::from_json(runner.resume(team, state, options).to_json());
  state.add_input("More.");
  (void)runner.resume(team, state, options);
  (void)runner.run(pd::agent<"c">({}, tools), "A new run.", options);

  const auto requests = model.requests();
  CHECK(requests[1].tool_names() == Words{"transfer_to_b", "search_tools", "t_9", "t_3"});
  CHECK(requests[2].tool_results().back() == "t_5 ran");
  CHECK(requests[3].input.size() == 1);
  for (const std::size_t later : {3U, 4U, 5U}) {
    CHECK(requests[later].tool_names() == Words{"search_tools", "t_9", "t_3", "t_5"});
    CHECK(requests[later].tools[0].description == requests[0].tools[1].description);
  }
}

TEST_CASE("a run that is saved after every turn declares the same tools as one that is not", "[mcp]") {
  std::mt19937 random(GENERATE(1U, 2U));
  const auto name = [&] { return "t_" + std::to_string(random() % 101); };
  std::vector<script::Reply> replies;
  for (int turn = 0; turn < 12; ++turn) {
    std::string query;
    for (auto count = random() % 30; count > 0; --count) query += name() + " ";
    std::string noise;
    for (int i = 0; i < 8; ++i) noise += static_cast<char>(random());
    replies.push_back(search_for(query) + script::call(name()) + search_for(pd::detail::to_utf8(noise)));
  }
  const auto agent = pd::agent<"a">({}, numbered_tools(101));
  const auto whole = requests_of(agent, replies, {.max_turns = 20});

  const pd::ScriptedModel model(replies);
  const pd::Runner<> runner{model};
  auto state = support::state_of<pd::MaxTurnsError>([&] { (void)runner.run(agent, "Go.", {.max_turns = 1}); });
  while (model.remaining() > 0) {
    state = support::state_of<pd::MaxTurnsError>(
        [&] { (void)runner.resume(agent, pd::RunState::from_json(state.to_json()), {.max_turns = 1}); });
    CHECK(model.requests().back().tool_names() == whole[model.requests().size() - 1].tool_names());
  }
  CHECK(whole.back().tools.size() == pd::limits::loaded_tools + 1);
}

TEST_CASE("a deferred tool obeys guardrails, is_enabled, tool_choice and tool_use_behavior", "[mcp]") {
  const pd::ToolGuardrail never{.name = "no", .before = [](pd::ToolContext&) { return pd::Verdict::reject("No."); }};
  const auto guarded = pd::agent<"a">(
      {.tool_search = {.enabled = true}}, plain_tool("drop_table", "", Json::object(), {.guardrails = {never}}),
      plain_tool("drop_all", "", Json::object(), {.is_enabled = [](pd::RunContext&) { return false; }}));
  const auto last =
      requests_of(guarded, {script::call("drop_table") + script::call("drop_all") + search_for("drop")})[1];
  CHECK(last.tool_results()[0] == "No.");
  CHECK_THAT(last.tool_results()[1], contains("no tool named"));
  CHECK(last.tool_names() == Words{"search_tools", "drop_table"});

  const auto agent = pd::agent<"a">({}, numbered_tools(101));
  for (const auto& request :
       requests_of(agent, {script::call("t_4")}, {.settings = {.tool_choice = pd::ToolChoice::named("t_4")}})) {
    CHECK(request.tool_names() == Words{"search_tools", "t_4"});
  }
  const pd::RunOptions must_search{.settings = {.tool_choice = pd::ToolChoice::named("search_tools")}};
  CHECK_FALSE(requests_of(agent, {search_for("t_4")}, must_search)[1].settings.tool_choice.has_value());

  const pd::ScriptedModel model{search_for("t_4"), script::call("t_4")};
  const auto once = pd::agent<"a">(
      {.settings = {.tool_choice = pd::ToolChoice::required()}, .tool_use_behavior = pd::stop_on_first_tool()},
      numbered_tools(101));
  CHECK(pd::Runner<>{model}.run(once, "Go.").final_output == "t_4 ran");
  CHECK(model.requests()[1].settings.tool_choice.has_value());
}

TEST_CASE("the server searches only on OpenAI's own host, for models that can", "[mcp]") {
  const auto searches = [](const std::string& model) { return pd::OpenAI({.api_key = "k", .model = model}).traits(); };
  for (const char* model : {"gpt-5.4", "gpt-5.4-mini-2026-03-17", "gpt-5.10", "gpt-6-sol"}) {
    CHECK(searches(model).server_tool_search);
  }
  for (const char* model : {"gpt-5.2", "gpt-5", "gpt-5.4-nano", "gpt-4o", "gpt-oss-120b", "o3"}) {
    CHECK_FALSE(searches(model).server_tool_search);
  }
  const support::ModelServer server{script::say("ok"), script::say("ok")};
  const pd::OpenAI able = openai_client(server, "gpt-5.6");
  CHECK_FALSE(pd::OpenAI(server.options()).traits().server_tool_search);
  CHECK_FALSE(pd::ChatCompletions({.api_key = "k", .model = "gpt-5.6"}).traits().server_tool_search);
  CHECK(pd::Fallback(able, able).traits().server_tool_search);
  CHECK_FALSE(pd::Fallback(able, openai_client(server, "gpt-4.1")).traits().server_tool_search);

  (void)pd::Runner<>{able}.run(pd::agent<"a">({.settings = {.model = "gpt-4.1"}}, numbered_tools(101)), "Go.");
  (void)pd::Runner<>{able}.run(pd::agent<"a">({.tool_search = {.on_server = false}}, numbered_tools(101)), "Go.");
  for (const auto& request : server.requests()) CHECK(declared_names(request) == Words{"search_tools"});
}

TEST_CASE("the search of OpenAI's server is declared, and its items go back only to a model that has it", "[mcp]") {
  const support::ModelServer server{with_found_call(hosted_search()), script::say("one"), script::call("t_8"),
                                    script::say("two"), script::say("three")};
  const auto agent = pd::agent<"a">({}, plain_tool("own"), numbered_tools(101));
  const pd::Runner<> able{openai_client(server, "gpt-5.6")};
  pd::RunState state = able.run(agent, "Go.");
  state.add_input("Again.");
  state = pd::Runner<>{openai_client(server, "gpt-4.1")}.resume(agent, state);
  state.add_input("And again.");
  (void)able.resume(agent, state);

  const auto requests = server.requests();
  const Json tools = requests[0].json()["tools"];
  REQUIRE(tools.size() == 103);
  CHECK_FALSE(tools[0].contains("defer_loading"));
  CHECK(tools[1]["defer_loading"] == true);
  CHECK(tools[102] == Json{{"type", "tool_search"}});
  CHECK(requests[1].json()["tools"] == tools);
  CHECK_THAT(requests[1].body,
             contains("tool_search_output") && contains(R"("namespace":"t_7")") && contains("t_7 ran"));

  CHECK(declared_names(requests[2]) == Words{"own", "search_tools", "t_7"});
  CHECK_THAT(requests[2].body, !contains("tool_search") && !contains("namespace") && contains("t_7 ran"));
  // The other model's call of t_8 has no namespace, which the server refuses for a deferred tool.
  CHECK(requests[4].json()["tools"][8]["defer_loading"] == true);
  CHECK_FALSE(requests[4].json()["tools"][9].contains("defer_loading"));
  for (const auto& request : requests) CHECK(support::openai_request_fault(request) == support::no_fault);
}

TEST_CASE("a run gets past a server that refuses to search, or that ends a reply after its search", "[mcp]") {
  const auto agent = pd::agent<"a">({}, numbered_tools(101));
  const support::ModelServer server{support::fault::status(400, "Tool 'tool_search' is not supported with gpt-7."),
                                    script::call("t_1"), script::say("ok")};
  CHECK(pd::Runner<>{openai_client(server, "gpt-7")}.run(agent, "Go.").final_output == "ok");
  CHECK(declared_names(server.requests().at(2)) == Words{"search_tools", "t_1"});

  CHECK(requests_of(agent, {hosted_search().cut_short(pd::StopReason::interrupted)}).size() == 2);
}

TEST_CASE("a large MCP result reaches the model as its head and tail", "[mcp][acceptance]") {
  const std::string large = "HEAD" + std::string(600'000, '.') + "TAIL";
  const Json text{{"type", "text"}, {"text", large}};
  const Json resource{{"type", "resource"}, {"resource", {{"uri", "a:b"}, {"text", large}}}};
  const Json result = GENERATE_COPY(
      values<Json>({Json{{"content", Json::array({text})}}, Json{{"content", Json::array({text})}, {"isError", true}},
                    Json{{"content", Json::array({resource})}},
                    Json{{"content", Json::array()}, {"structuredContent", {{"rows", large}}}}}));
  const WebServer web(
      [&](const Exchange& exchange) { return exchange.method == "tools/call" && exchange.answer(result); });
  const auto told = [&](const pd::McpPolicy& policy) {
    return requests_of(pd::agent<"a">({}, web.server().with(policy)), {script::call("act")})[1].tool_results()[0];
  };
  const std::string usual = told({});
  CHECK(usual.size() <= 40'000);
  CHECK(usual.size() > 39'000);
  CHECK_THAT(usual, contains("HEAD") && contains("bytes left out") && contains("TAIL"));
  CHECK(usual.starts_with("[Total lines: "));
  if (!result.contains("structuredContent")) return;
  CHECK(told({.all_tools = {.max_output_tokens = 100}}).size() <= 400);
  CHECK(told({.per_tool = {{"act", {.max_output_tokens = 200'000}}}}).size() >= large.size());
}

}  // namespace mcp_test
