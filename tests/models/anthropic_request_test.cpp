#include <algorithm>
#include <cstddef>
#include <random>
#include <string>
#include <vector>

#include <paddock/models/anthropic.hpp>

#include "models/asking.hpp"
#include "support/anthropic_api.hpp"
#include "support/local_service.hpp"
#include "support/sdk_types.hpp"

using namespace asking;

namespace {

using Effort = pd::ReasoningEffort;

/// A client of a stand-in that answers every request which the live server would take.
struct Claude {
  explicit Claude(const char* name = "claude-sonnet-4-5", pd::ServerKind kind = pd::ServerKind::automatic)
      : model(
            {.base_url = server.url(), .api_key = "sk-ant-key", .model = name, .server = kind, .http = {.proxy = ""}}) {
  }

  /// Returns the request. It must be accepted as it was first sent.
  Json send(Asker asker) const {
    const std::size_t before = count;
    asker.ask(model);
    REQUIRE(count == before + 1);
    REQUIRE(support::anthropic::request_fault(last).empty());
    return last.json();
  }

  mutable std::size_t count = 0;
  mutable support::ReceivedRequest last;
  ModelServer server{[this](const support::ReceivedRequest& request) {
    ++count;
    last = request;
    return support::ServerStep(script::say("Yes."));
  }};
  pd::Anthropic model;
};

pd::History history_with(const std::vector<pd::Item>& items) { return pd::History(items); }

pd::Item with_claude_data(const pd::Item& item, const std::string& json) {
  return item.with_extra({{"anthropic", Json::parse(json)}});
}

pd::Item claude_block(const std::string& json) {
  const std::string type = Json::parse(json)["type"];
  return with_claude_data(pd::Item::from_json({{"type", "anthropic." + type}}), R"({"block":)" + json + "}");
}

pd::ToolDefinition tool_of(const std::string& schema, const std::string& name = "t") {
  return {.name = name, .input = pd::FunctionInput{schema}};
}

pd::ToolDefinition hosted_tool_of(const std::string& declaration) {
  return {.name = "hosted", .input = pd::HostedInput{declaration}};
}

std::string without_breakpoints(std::string body) {
  const std::string marker = R"(,"cache_control":{"type":"ephemeral"})";
  for (auto at = body.find(marker); at != std::string::npos; at = body.find(marker, at)) body.erase(at, marker.size());
  return body;
}

/// The positions of the breakpoints among all the blocks of the messages.
std::vector<std::size_t> breakpoints_in(const Json& request) {
  std::vector<std::size_t> found;
  std::size_t position = 0;
  for (const Json& message : request["messages"]) {
    for (const Json& block : message["content"]) {
      if (block.contains("cache_control")) found.push_back(position);
      ++position;
    }
  }
  return found;
}

const std::vector<pd::Attachment> all_attachments{
    pd::Attachment::image("image/jpg", "\x89PNG\r\n\x1a\nrest"),
    pd::Attachment::file("a.pdf", "application/pdf", "%PDF-1.4"),
    pd::Attachment::file("a.csv", "text/csv", "a,\"b\""),
    {.url = "https://example.com/a.png"},
    {.kind = pd::Attachment::Kind::file, .url = "https://example.com/a.pdf"},
    {.kind = pd::Attachment::Kind::file, .file_id = "file_011"},
    {.file_id = "file-from-openai"},
    pd::Attachment::image("image/bmp", "BM"),
    pd::Attachment::file("a.zip", "application/zip", std::string("PK\0", 3))};

/// Items as any provider, filter or editor might leave them.
const std::vector<pd::Item> odd_items{
    pd::Message{.text = "Hello \"you\"."},
    pd::Message{.text = " \n"},
    pd::Message{.attachments = all_attachments},
    pd::Message{.role = pd::Role::system, .text = "Be brief."},
    pd::Message{.role = pd::Role::developer},
    pd::Message{.role = pd::Role::assistant, .text = "Well. "},
    pd::Message{.role = pd::Role::assistant},
    pd::Message{.role = pd::Role::assistant, .refusal = "No."},
    pd::ToolCall{"call_0", "add", R"({"a":1})"},
    pd::ToolCall{"functions.add:0", "no such.tool", "{bad"},
    pd::ToolCall{"", "add", std::string("{}\0,", 4)},
    pd::ToolCall{std::string(200, 'x'), "apply_patch", "text", pd::CallForm::custom},
    pd::ToolCall{"mcpr_1", "a.b", "{}", pd::CallForm::approval},
    pd::ToolResult{"call_0", ""},
    pd::ToolResult{"functions.add:0", "Seen.", all_attachments},
    pd::ToolResult{.call_id = "mcpr_1", .form = pd::CallForm::approval},
    pd::Reasoning{"Unsigned."},
    with_claude_data(pd::Reasoning{"Signed."}, R"({"signature":"abc"})"),
    with_claude_data(pd::Reasoning{}, R"({"redacted":"abc"})"),
    with_claude_data(pd::Message{.role = pd::Role::assistant, .text = "ab"}, R"({"parts":[7,{"end":9},{"end":2}]})"),
    pd::Item::from_json({{"type", "web_search_call"}, {"id", "ws_1"}}),
    pd::Item::from_json({{"type", "gemini.executableCode"}}),
    claude_block(R"({"type":"web_search_tool_result","tool_use_id":"srvtoolu_0","content":[]})")};

pd::History random_history(std::mt19937& random) {
  pd::History history;
  for (std::size_t count = random() % 14; count > 0; --count) history.push_back(odd_items[random() % odd_items.size()]);
  return history;
}

const std::vector<std::string> odd_schemas{
    "",
    "true",
    R"({"type":"object"})",
    R"({"type":"object","properties":{"n":{"type":"integer","minimum":1},"l":{"type":"array","minItems":2,"items":{"type":"string","format":"odd"}}}})",
    R"({"type":"object","properties":{"next":{"$ref":"#"}},"additionalProperties":false})",
    R"({"type":"object","properties":{"l":{"type":"array"},"m":{"additionalProperties":{"type":"string"}}}})",
    R"({"oneOf":[{"properties":{"a":{"const":1}},"required":["a"]},{"properties":{"a":{"const":2},"b":{}}}]})",
    R"({"$ref":"#/$defs/in","$defs":{"in":{"type":"object","properties":{"a":{"type":"string"}},"required":["a"]}}})",
    R"({"type":"object","properties":{"$filter[a]":{"type":"string"}},"required":["$filter[a]"],"additionalProperties":false})",
    R"({"$schema":"http://json-schema.org/draft-04/schema#","properties":{"a":{"type":"float","required":true,"minimum":0,"exclusiveMinimum":true},"b":{"items":[{"type":"string"}]}},"required":null})"};

}  // namespace

TEST_CASE("Anthropic's key, URL and model come from the options or the environment") {
  const ModelServer server([](const support::ReceivedRequest&) { return support::ServerStep(script::say("Yes.")); });
  const std::string origin = server.url().substr(0, server.url().size() - 3);
  const support::ScopedVariable no_model("ANTHROPIC_DEFAULT_MODEL", nullptr);
  const support::ScopedVariable token("ANTHROPIC_AUTH_TOKEN", "bearer-from-env");
  for (const char* suffix : {"", "/", "/v1", "/v1/"}) {
    const support::ScopedVariable key("ANTHROPIC_API_KEY", "key-from-env");
    const support::ScopedVariable url("ANTHROPIC_BASE_URL", origin + suffix);
    Asker{}.ask(pd::Anthropic::from_env());
    const auto request = server.requests().back();
    CHECK(request.target == "/v1/messages");
    CHECK(request.headers.at("x-api-key") == "key-from-env");
    CHECK_FALSE(request.headers.contains("authorization"));
    CHECK(request.json()["model"] == "claude-sonnet-5-6");
  }
  const support::ScopedVariable no_key("ANTHROPIC_API_KEY", nullptr);
  Asker{}.ask(pd::Anthropic::from_env({.base_url = origin + "/gateway/v1?team=a"}));
  CHECK(server.requests().back().target == "/gateway/v1/messages?team=a");
  CHECK(server.requests().back().headers.at("authorization") == "Bearer bearer-from-env");
  CHECK_ERROR(pd::Anthropic({}), pd::UserError, "ANTHROPIC_API_KEY");
  CHECK_ERROR(Asker{.conversation_id = "c"}.ask(pd::Anthropic(server.options())), pd::UserError, "conversation_id");
}

TEST_CASE("effort, sampling and the token limit are put as each Claude model takes them") {
  const Claude claude;
  const auto sent = [&](const char* model, pd::ModelSettings settings) {
    settings.model = model;
    Json request = claude.send({.settings = settings});
    for (const char* key : {"model", "messages"}) request.erase(key);
    return request;
  };
  CHECK(sent("claude-3-5-haiku-latest", {.temperature = 0.5, .top_p = 0.5, .reasoning_effort = Effort::high}) ==
        R"({"max_tokens":8192,"stream":true,"temperature":0.5,"top_p":0.5})"_json);
  CHECK(sent("claude-haiku-4-5-20251001",
             {.temperature = 0.5, .top_p = 0.5, .max_output_tokens = 900, .reasoning_effort = Effort::low}) ==
        R"({"max_tokens":900,"temperature":0.5})"_json);
  CHECK(sent("claude-opus-4-20250514",
             {.temperature = 0.5, .max_output_tokens = 4000, .reasoning_effort = Effort::max}) ==
        R"({"max_tokens":4000,"thinking":{"type":"enabled","budget_tokens":3000}})"_json);
  CHECK(sent("anthropic/claude-opus-4.6", {.max_output_tokens = 500'000, .reasoning_effort = Effort::xhigh}) ==
        R"({"max_tokens":128000,"stream":true,"thinking":{"type":"adaptive"},"output_config":{"effort":"high"}})"_json);
  CHECK(
      sent("claude-opus-5", {.temperature = 0.5,
                             .max_output_tokens = 9,
                             .reasoning_effort = Effort::xhigh,
                             .reasoning_summary = pd::ReasoningSummary::automatic}) ==
      R"({"max_tokens":9,"thinking":{"type":"adaptive","display":"summarized"},"output_config":{"effort":"xhigh"}})"_json);
  const pd::ModelSettings off{.max_output_tokens = 9, .reasoning_effort = Effort::none};
  CHECK(sent("claude-opus-4-8", off) == R"({"max_tokens":9})"_json);
  CHECK(sent("claude-sonnet-5", off)["thinking"] == R"({"type":"disabled"})"_json);
  CHECK(sent("claude-sonnet-5-5", off)["thinking"] == R"({"type":"between_tools"})"_json);
  CHECK(sent("claude-fable-5", off) == R"({"max_tokens":9,"output_config":{"effort":"low"}})"_json);
  CHECK(sent("qwen3", {})["max_tokens"] == 32'000);
}

TEST_CASE("tool choice and parallel calls reach Anthropic, and thinking gives way where it would be refused") {
  const Claude claude;
  Asker asker{.settings = {.reasoning_effort = Effort::low}, .tools = {&add_tool, &patch_tool, &search_tool}};
  CHECK(claude.send(asker).contains("thinking"));
  asker.settings.parallel_tool_calls = false;
  CHECK(claude.send(asker)["tool_choice"] == R"({"type":"auto","disable_parallel_tool_use":true})"_json);
  asker.settings.tool_choice = pd::ToolChoice::none();
  CHECK(claude.send(asker)["tool_choice"] == R"({"type":"none"})"_json);
  asker.settings.parallel_tool_calls.reset();
  asker.settings.tool_choice = pd::ToolChoice::required();
  CHECK(claude.send(asker)["tool_choice"] == R"({"type":"any"})"_json);
  asker.settings.tool_choice = pd::ToolChoice::named("add");
  CHECK(claude.send(asker)["tool_choice"] == R"({"type":"tool","name":"add"})"_json);

  const Json unforced = Claude("claude-opus-5-5", pd::ServerKind::anthropic).send(asker);
  CHECK(unforced["tool_choice"]["type"] == "auto");
  CHECK_THAT(unforced["system"].dump(), support::contains("must call the tool add"));

  asker.settings.tool_choice.reset();
  asker.history = history_with({pd::Message{.text = "Go."}, pd::ToolCall{"c", "add", "{}"}, pd::ToolResult{"c", "3"}});
  CHECK_FALSE(claude.send(asker).contains("thinking"));
  asker.history.push_back(pd::Message{.role = pd::Role::assistant, .text = "Three."});
  asker.history.push_back(pd::Message{.text = "Again."});
  CHECK(claude.send(asker).contains("thinking"));
}

TEST_CASE("attachments become Anthropic's images and documents, in messages and in results") {
  const Claude claude;
  const Json messages =
      claude.send({.history = history_with({pd::Message{.attachments = all_attachments}, pd::ToolCall{"c", "add", "{}"},
                                            pd::ToolResult{"c", "", all_attachments}})})["messages"];
  const Json& blocks = messages[2]["content"][0]["content"];
  CHECK(blocks[0] == messages[0]["content"][0]);
  CHECK(blocks[0]["source"]["media_type"] == "image/png");
  CHECK(blocks[1] == R"({"type":"document","title":"a.pdf",
    "source":{"type":"base64","media_type":"application/pdf","data":"JVBERi0xLjQ="}})"_json);
  CHECK(blocks[2]["source"] == R"({"type":"text","media_type":"text/plain","data":"a,\"b\""})"_json);
  CHECK(blocks[3] == R"({"type":"image","source":{"type":"url","url":"https://example.com/a.png"}})"_json);
  CHECK(blocks[4]["type"] == "document");
  CHECK(blocks[5]["source"]["file_id"] == "file_011");
  for (std::size_t i = 6; i < 9; ++i) CHECK_THAT(blocks[i].value("text", ""), support::contains("was left out"));
}

TEST_CASE("system messages, repeated ids and stray results keep their meaning on Anthropic") {
  const Json request = Claude().send(
      {.instructions = "First.",
       .history = history_with({pd::Message{.role = pd::Role::developer, .text = "Second."}, pd::Message{.text = "Go."},
                                pd::ToolCall{"c", "add", "{}"}, pd::ToolCall{"c", "add", "{}"},
                                pd::Message{.role = pd::Role::system, .text = "Third."}, pd::ToolResult{"c", "one"},
                                pd::ToolResult{"c", "two"}, pd::ToolResult{"gone", "three"}})});
  CHECK(request["system"][1]["text"] == "Second.");
  const Json& blocks = request["messages"][2]["content"];
  CHECK(blocks[0] == R"({"type":"tool_result","tool_use_id":"c","content":"one"})"_json);
  CHECK(blocks[1] == R"({"type":"tool_result","tool_use_id":"c_1","content":"two"})"_json);
  CHECK_THAT(blocks[2].dump(), support::contains("three"));
  CHECK(blocks[3]["text"] == "<system>\nThird.\n</system>");
  CHECK_ERROR(Claude().send({.history = history_with({pd::Item::from_json({{"type", "compaction"}})})}), pd::UserError,
              "compacted");
}

TEST_CASE("any history is accepted by Anthropic, and is written the same whether or not it grew item by item") {
  const Claude claude;
  std::mt19937 random(7);
  for (int round = 0; round < 60; ++round) {
    CAPTURE(round);
    Asker asker{.settings = {.max_output_tokens = 2000, .reasoning_effort = Effort::low}, .history = {}};
    Json grown = claude.send(asker);
    for (const pd::Item& item : random_history(random)) {
      asker.history.push_back(item);
      grown = claude.send(asker);
    }
    claude.send({});  // This replaces what the thread has cached.
    CHECK(claude.send(asker) == grown);
  }
}

TEST_CASE("a call of Anthropic's server goes back only if it has a result or may still get one") {
  const Claude claude;
  const pd::Item go = pd::Message{.text = "Go."};
  const pd::Item use = claude_block(R"({"type":"server_tool_use","id":"srvtoolu_1","name":"web_search","input":{}})");
  const pd::Item found = claude_block(R"({"type":"web_search_tool_result","tool_use_id":"srvtoolu_1","content":[]})");
  const pd::Item pause = pd::Item::from_json({{"type", "anthropic.pause_turn"}});
  const pd::Item call = pd::ToolCall{"c", "add", "{}"};
  const pd::Item result = pd::ToolResult{"c", "3"};
  const auto is_sent = [&](const std::vector<pd::Item>& items) {
    return claude.send({.history = history_with(items)}).dump().find("srvtoolu_1") != std::string::npos;
  };
  CHECK(is_sent({go, use, pause, found, go}));
  CHECK(is_sent({go, use, call, result, found, go}));
  CHECK_FALSE(is_sent({go, use, pause, go}));
  CHECK_FALSE(is_sent({go, use, pause, call, result}));
  CHECK_FALSE(is_sent({go, use, call, result, go, found, go}));
}

TEST_CASE(
    "breakpoints follow the tools, the instructions, the previous request and the whole, on an unchanged prefix") {
  const Claude claude;
  Asker asker{.instructions = "Add.", .tools = {&add_tool, &patch_tool}};
  Json previous = claude.send(asker);
  CHECK(previous["tools"][1].contains("cache_control"));
  CHECK(previous["system"][0].contains("cache_control"));
  for (const int calls : {1, 30, 2}) {
    const std::string prefix = without_breakpoints(claude.last.body);
    script::Reply reply = script::item(with_claude_data(pd::Reasoning{"Hm."}, R"({"signature":"abc"})"));
    for (int i = 0; i < calls; ++i) reply = reply + script::call("add", "{}");
    for (const pd::Item& item : reply.response.items) asker.history.push_back(item);
    asker.answer_calls(reply.response);
    const Json request = claude.send(asker);
    const std::size_t end = breakpoints_in(previous).back();
    CHECK(breakpoints_in(request) == std::vector{end, end + 1 + 2 * static_cast<std::size_t>(calls)});
    CHECK(without_breakpoints(claude.last.body).starts_with(prefix.substr(0, prefix.size() - 2)));
    previous = request;
  }
  asker.settings.extra_body["cache_control"] = {{"type", "ephemeral"}, {"ttl", "1h"}};
  CHECK(claude.send(asker)["tools"][1]["cache_control"]["ttl"] == "1h");
  asker.settings.extra_body["cache_control"] = nullptr;
  CHECK(breakpoints_in(claude.send(asker)).empty());
}

TEST_CASE("any schema is fitted to Anthropic's subset, and strict tools stay within its limits") {
  const Claude claude;
  std::vector<Json> sent;
  for (const std::string& schema : odd_schemas) {
    CAPTURE(schema);
    const pd::ToolDefinition tool = tool_of(schema);
    sent.push_back(claude.send({.tools = {&tool}, .output_schema = schema})["tools"][0]);
  }
  CHECK(sent[3]["strict"] == true);
  CHECK(sent[3]["input_schema"]["properties"]["n"]["description"] == R"(It must also fit: {"minimum":1})");
  for (const std::size_t open : {2U, 4U, 5U, 6U, 8U}) CHECK_FALSE(sent[open].contains("strict"));
  CHECK(sent[6]["input_schema"]["properties"]["a"] == R"({"anyOf":[{"const":1},{"const":2}]})"_json);
  CHECK(sent[7]["input_schema"]["required"] == Json::array({"a"}));
  CHECK_THAT(sent[8]["input_schema"].value("description", ""), support::contains("$filter[a]"));
  CHECK(sent[9]["input_schema"]["properties"]["a"]["exclusiveMinimum"] == 0);
  CHECK_FALSE(sent[9]["input_schema"]["properties"]["a"].contains("type"));
  CHECK(sent[9]["input_schema"]["properties"]["b"]["prefixItems"].size() == 1);

  const auto strict_among_30 = [&](const std::string& members) {
    std::vector<pd::ToolDefinition> tools(30, tool_of(R"({"type":"object",)" + members + "}"));
    Asker asker;
    for (pd::ToolDefinition& tool : tools) {
      tool.name += std::to_string(asker.tools.size());
      asker.tools.push_back(&tool);
    }
    return std::ranges::count_if(claude.send(asker)["tools"], [](const Json& tool) { return tool.contains("strict"); });
  };
  CHECK(strict_among_30(R"("properties":{})") == 20);
  CHECK(strict_among_30(R"("properties":{"a":{"type":"null"},"b":{"type":"null"}})") == 12);
  CHECK(strict_among_30(R"("properties":{"a":{"type":["null","string"]}},"required":["a"])") == 16);
}

TEST_CASE("an output schema is enforced by Anthropic where it can be, and is otherwise stated") {
  const Claude claude;
  const std::string ordered =
      R"({"type":"object","properties":{"z":{"type":"string"},"a":{"type":"string"}},"required":["z","a"],"additionalProperties":false})";
  CHECK(claude.send({.output_schema = ordered})["output_config"]["format"]["type"] == "json_schema");
  CHECK_THAT(claude.last.body, support::contains(ordered));
  CHECK_THAT(claude.send({.output_schema = odd_schemas[4]})["system"].dump(), support::contains("fits this schema"));
  CHECK_FALSE(Claude("claude-sonnet-4-0").send({.output_schema = ordered}).contains("output_config"));
  const ModelServer fenced{script::say("```json\n{\"ok\":true}\n```")};
  CHECK(final_text(Asker{.output_schema = answer_schema}.ask(pd::Anthropic(fenced.options()))) == R"({"ok":true})");
}

TEST_CASE("hosted tools become Anthropic's own, or are refused by name") {
  const Claude claude;
  const auto declared = [&](const std::string& declaration) {
    const pd::ToolDefinition tool = hosted_tool_of(declaration);
    return claude.send({.tools = {&tool, &add_tool}})["tools"][0];
  };
  CHECK(declared(R"({"type":"web_search","filters":{"allowed_domains":["a.org"]},"search_context_size":"low"})") ==
        R"({"type":"web_search_20250305","name":"web_search","allowed_domains":["a.org"]})"_json);
  CHECK(declared(R"({"type":"code_interpreter","container":{"type":"auto","file_ids":[]}})")["name"] ==
        "code_execution");
  CHECK(declared(R"({"type":"web_fetch_20250910","name":"web_fetch"})")["name"] == "web_fetch");
  CHECK_ERROR(declared(R"({"type":"file_search"})"), pd::UserError, "'hosted' has no counterpart");
  CHECK_ERROR(declared(R"({"type":"code_interpreter","container":"cntr_1"})"), pd::UserError, "container_id");
}

TEST_CASE("deferred tools are declared with Anthropic's tool search, and what it found goes back") {
  CHECK(pd::Anthropic({.api_key = "k"}).traits().server_tool_search);
  CHECK_FALSE(pd::Anthropic({.api_key = "k", .model = "claude-sonnet-4-0"}).traits().server_tool_search);
  CHECK_FALSE(Claude().model.traits().server_tool_search);
  const Claude claude("claude-sonnet-4-5", pd::ServerKind::anthropic);
  CHECK(claude.model.traits().server_tool_search);

  pd::ToolDefinition hidden = add_tool;
  hidden.deferred = true;
  Asker asker{.tools = {&hidden, &patch_tool}};
  for (const pd::Item& item :
       {claude_block(R"({"type":"server_tool_use","id":"srvtoolu_1","name":"tool_search_tool_bm25","input":{}})"),
        claude_block(R"({"type":"tool_search_tool_result","tool_use_id":"srvtoolu_1","content":{
          "type":"tool_search_tool_search_result","tool_references":[{"type":"tool_reference","tool_name":"add"}]}})"),
        odd_items[0], odd_items[5], odd_items[0]}) {
    asker.history.push_back(item);
  }
  const Json request = claude.send(asker);
  CHECK(request["tools"][0]["type"] == "tool_search_tool_bm25_20251119");
  CHECK(request["tools"][1].contains("cache_control"));
  CHECK(request["tools"][2]["defer_loading"] == true);
  CHECK_THAT(request.dump(), support::contains(R"("tool_name":"add")"));
  asker.tools = {&patch_tool};
  CHECK_THAT(claude.send(asker).dump(), !support::contains(R"("tool_name":"add")"));
  asker.tools = {&hidden, &patch_tool};
  CHECK(claude.send(asker) == request);
}

TEST_CASE("requests fit the types of Anthropic's SDK") {
  const Claude claude;
  std::mt19937 random(3);
  pd::ToolDefinition hidden = tool_of("", "hidden");
  hidden.deferred = true;
  const pd::ToolDefinition code = hosted_tool_of(R"({"type":"code_interpreter","container":"container_1"})");
  const std::vector<const char*> models{"claude-sonnet-4-0",
                                        "claude-haiku-4-5",
                                        "claude-opus-4-6",
                                        "claude-sonnet-5",
                                        "claude-sonnet-5-5",
                                        "claude-fable-5-2",
                                        "local"};
  std::vector<Json> requests;
  for (std::size_t i = 0; i < 56; ++i) {
    const pd::ToolDefinition tool = tool_of(odd_schemas[i % odd_schemas.size()]);
    Asker asker{.settings = {.model = models[i % models.size()], .metadata = {{"user_id", "u"}, {"other", "o"}}},
                .instructions = i % 3 == 0 ? "" : "Work.",
                .tools = {&tool, &add_tool, &patch_tool, &search_tool, &code, &hidden},
                .output_schema = i % 2 == 0 ? "" : answer_schema,
                .history = random_history(random)};
    if (i / 7 < 7) asker.settings.reasoning_effort = static_cast<Effort>(i / 7);
    if (i % 5 == 0) asker.settings.reasoning_summary = pd::ReasoningSummary::detailed;
    if (i % 5 == 1) asker.settings.max_output_tokens = 5000;
    asker.settings.tool_choice = pd::ToolChoice{static_cast<pd::ToolChoice::Mode>(i % 4), "add"};
    asker.settings.parallel_tool_calls = i % 3 == 0;
    requests.push_back(claude.send(asker));
  }
  requests.push_back(requests.back());
  requests.back()["messages"][0]["content"][0]["type"] = "input_text";
  auto complaints =
      support::sdk_type_complaints("@anthropic-ai/sdk/resources/messages", "sdk.MessageCreateParams", requests);
  CHECK_FALSE(complaints.back().empty());
  complaints.pop_back();
  for (const std::string& complaint : complaints) {
    CAPTURE(complaint);
    CHECK(complaint.empty());
  }
}

TEST_CASE("the stand-in for Anthropic refuses what the live server refuses") {
  const Claude claude;
  const Json good = claude.send({.instructions = "Add.",
                                 .tools = {&add_tool},
                                 .history = history_with({odd_items[0], odd_items[8], odd_items[13]})});
  const auto fault_with = [&](const char* place, const Json& value) {
    Json bad = good;
    bad[Json::json_pointer(place)] = value;
    return support::anthropic::request_fault({.headers = claude.last.headers, .body = bad.dump()});
  };
  CHECK_THAT(fault_with("/messages/0/content/0/text", ""), support::contains("non-whitespace"));
  CHECK_THAT(fault_with("/messages/1/content/0/id", "a.b"), support::contains("pattern"));
  CHECK_THAT(fault_with("/messages/2/content/0", good["messages"][0]["content"][0]), support::contains("come first"));
  CHECK_THAT(fault_with("/cache_control", {{"type", "ephemeral"}}), support::contains("maximum of 4"));
  CHECK_THAT(fault_with("/tools/0/input_schema/minimum", 1), support::contains("'minimum'"));
}
