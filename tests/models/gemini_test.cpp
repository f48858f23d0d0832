#include <paddock/models/gemini.hpp>

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <random>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include <paddock/capabilities/compaction.hpp>
#include <paddock/models/anthropic.hpp>
#include <paddock/models/fallback.hpp>

#include "models/asking.hpp"
#include "support/agents.hpp"
#include "support/anthropic_api.hpp"
#include "support/local_service.hpp"
#include "support/model_replies.hpp"
#include "support/sdk_types.hpp"

using namespace asking;

namespace gemini_runs {
struct Sum {
  int total = 0;
};
}  // namespace gemini_runs

namespace {

constexpr const char* old_model = "gemini-2.5-flash";
constexpr const char* new_model = "gemini-3.8-flash";

const pd::ToolDefinition code_tool{
    .name = "code_interpreter",
    .input = pd::HostedInput{R"({"type":"code_interpreter","container":{"type":"auto","file_ids":[]}})"}};

ModelServer agreeable_server() {
  return ModelServer([](const support::ReceivedRequest&) { return support::ServerStep(script::say("Done.")); });
}

/// The body of the request, which the stand-in has accepted.
Json sent(Asker asker) {
  const ModelServer server = agreeable_server();
  asker.ask(pd::Gemini(server.options()));
  REQUIRE(server.requests().size() == 1);  // Nothing had to be mended.
  return server.requests().back().json();
}

pd::History history_of(const std::vector<pd::Item>& items) { return pd::History(items); }

std::string reply_of(const std::string& parts, const std::string& rest = R"("finishReason":"STOP")") {
  return Json::parse(R"({"candidates":[{"content":{"role":"model","parts":[)" + parts + "]}" +
                     (rest.empty() ? "" : ",") + rest + "}]}")
      .dump();
}

support::ServerStep answer_with(const std::string& body, bool stream) {
  return stream ? fault::events({body}) : fault::raw(200, body);
}

std::string error_of(int code, const std::string& status, const std::string& message, const char* details = "[]") {
  return Json{{"error", {{"code", code}, {"status", status}, {"message", message}, {"details", Json::parse(details)}}}}
      .dump();
}

pd::RunOptions streamed_if(bool stream) {
  pd::RunOptions options;
  if (stream) options.on_event = [](const pd::Event&) {};
  return options;
}

std::string run_on(const pd::AnyModel& model, bool stream) {
  return pd::Runner<>(model).run(pd::agent<"adder">({}, support::add_tool()), "Go.", streamed_if(stream)).final_output;
}

Json fitted(const std::string& schema) {
  const pd::ToolDefinition tool{.name = "f", .input = pd::FunctionInput{schema, false}};
  return sent({.tools = {&tool}})["tools"][0]["functionDeclarations"][0]["parametersJsonSchema"];
}

pd::Item random_item(std::mt19937& random) {
  const std::string id = "c" + std::to_string(random() % 3);
  const std::string text = random() % 4 == 0 ? "" : "t\"\xff" + std::to_string(random() % 100);
  std::vector<pd::Attachment> attachments;
  if (random() % 4 == 0)
    attachments.push_back(pd::Attachment::image(random() % 2 == 0 ? "image/png" : "image/gif", "x"));
  const auto form = static_cast<pd::CallForm>(random() % 6 % 4 % 3);
  switch (random() % 8) {
    case 0:
    case 1:
      return pd::Message{.role = static_cast<pd::Role>(random() % 4), .text = text, .attachments = attachments};
    case 2:
    case 3:
      return pd::ToolCall{id, random() % 2 == 0 ? "add" : "2fa", random() % 2 == 0 ? R"({"a":1})" : text, form};
    case 4:
    case 5:
      return pd::ToolResult{id, text, attachments, form};
    case 6:
      return pd::Reasoning{text};
    default:
      return pd::Item::from_json({{"type", random() % 2 == 0 ? "web_search_call" : "anthropic.server_tool_use"}});
  }
}

Json random_schema(std::mt19937& random, int depth) {
  static const Json leaves = Json::parse(R"([{"type":"array"},{"type":["STRING","null",7]},{"$ref":"#"},{"const":true},
    {"$ref":"#/definitions/a"},{"$ref":"#/properties/a"},{"$ref":"https://example.com/s"},{"enum":["a",null]},
    {"required":["a","z",3]},{"pattern":"x","nullable":true},{"items":[{},false]},{"description":"d"},{"enum":[]},
    {"properties":3},{"additionalProperties":false},{"$schema":"s","format":"uri"}])");
  Json schema = Json::object();
  for (auto count = random() % 4; count > 0; --count) {
    if (depth == 0 || random() % 2 == 0) {
      schema.update(leaves[random() % leaves.size()]);
      continue;
    }
    const std::string key =
        std::array{"properties", "definitions", "allOf", "anyOf", "oneOf", "items", "not"}.at(random() % 7);
    const Json child = random_schema(random, depth - 1);
    schema[key] = key.ends_with("Of") ? Json::array({child, random_schema(random, depth - 1)})
                  : key.size() > 5    ? Json{{"a", child}}
                                      : child;
  }
  return schema;
}

}  // namespace

TEST_CASE("Gemini's key goes in a header, its version is added once, and a model's name stays text") {
  const ModelServer server = agreeable_server();
  const std::string root = server.url().substr(0, server.url().rfind('/'));
  const std::string ending = GENERATE("", "/", "/v1beta", "/v1beta/");
  const support::ScopedVariable url("GOOGLE_GEMINI_BASE_URL", root + ending);
  const support::ScopedVariable key("GEMINI_API_KEY", "gemini-test-key");
  const support::ScopedVariable name("GEMINI_DEFAULT_MODEL", nullptr);
  const auto model = pd::Gemini::from_env({.http = {.proxy = ""}});
  Asker{}.ask(model);
  Asker{.settings = {.model = "models/../a b?key=#"}, .stream = true}.ask(model);
  const auto requests = server.requests();
  CHECK(requests[0].target == "/v1beta/models/gemini-3.8-flash:generateContent");
  CHECK(requests[0].headers.at("x-goog-api-key") == "gemini-test-key");
  CHECK(!requests[0].headers.contains("authorization"));
  CHECK(requests[0].body == R"({"contents":[{"role":"user","parts":[{"text":"Go."}]}]})");
  CHECK(requests[1].target == "/v1beta/models/..%2Fa%20b%3Fkey%3D%23:streamGenerateContent?alt=sse");
  CHECK_ERROR(pd::Gemini(pd::ModelOptions{}), pd::UserError, "GEMINI_API_KEY");
}

TEST_CASE("a typed run with parallel calls completes on old and new Gemini models") {
  const bool stream = GENERATE(false, true);
  const bool old = GENERATE(false, true);
  const auto sum = script::say(R"({"total": 10})");
  const ModelServer server{fault::cut(support::call_add()),
                           script::think("Two sums.") + support::call_add() + script::call("add", R"({"a":3,"b":4})"),
                           sum, sum};
  const auto agent =
      pd::agent<"adder", gemini_runs::Sum>({.settings = {.model = old ? old_model : new_model}}, support::add_tool());
  CHECK(pd::Runner<>(pd::Gemini(server.options())).run(agent, "Go.", streamed_if(stream)).final_output.total == 10);
  const auto requests = server.requests();
  REQUIRE(requests.size() == (old ? 4 : 3));
  Json last = requests.back().json();
  CHECK(last["generationConfig"]["responseJsonSchema"]["required"] == Json{"total"});
  CHECK(last.contains("tools") == !old);
  CHECK(last["contents"][1]["parts"][0] == Json{{"text", "Two sums."}, {"thought", true}});
  CHECK(last["contents"][1]["parts"][1]["functionCall"].contains("id") == !old);
  CHECK(!last["contents"][1]["parts"][2].contains("thoughtSignature"));
  CHECK(last["contents"][2]["parts"][1]["functionResponse"]["response"]["output"] == "7");
}

TEST_CASE("an answer of Gemini's that only the instructions shaped loses its code fence") {
  const ModelServer server{script::say("```json\n{\"ok\":true}\n```")};
  Asker asker{.settings = {.model = old_model}, .tools = {&search_tool}, .output_schema = answer_schema};
  CHECK(final_text(asker.ask(pd::Gemini(server.options()))) == R"({"ok":true})");
}

TEST_CASE("a conversation moves to Gemini and back by a fallback") {
  const ModelServer first{script::think("Hm.") + support::call_add(), fault::status(503), script::say("Three.")};
  const ModelServer second{script::think("Again.") + support::call_add()};
  pd::ModelOptions options = first.options();
  options.retry.max_retries = 0;
  CHECK(run_on(pd::Fallback{pd::OpenAI(options), pd::Gemini(second.options())}, false) == "Three.");
  const Json parts = second.requests().at(0).json()["contents"][1]["parts"];
  REQUIRE(parts.size() == 1);
  CHECK(parts[0]["thoughtSignature"] == "skip_thought_signature_validator");
  CHECK(support::openai_request_fault(first.requests().back()) == support::no_fault);
}

TEST_CASE("the stand-in for Gemini refuses what the live server refuses") {
  const auto refusal = [](const std::string& call, const std::string& answers) {
    return support::gemini_refusal({.target = "/v1beta/models/m:generateContent",
                                    .body = R"({"contents":[{"role":"user","parts":[{"text":"x"}]},
                                      {"role":"model","parts":[{"functionCall":{"name":"f","args":{}})" +
                                            call + R"(}]},{"role":"user","parts":[)" + answers + "]}]}"});
  };
  const std::string signature = R"(,"thoughtSignature":"skip_thought_signature_validator")";
  const std::string answer = R"({"functionResponse":{"name":"f","response":{}}})";
  CHECK(refusal(signature, answer).empty());
  CHECK_THAT(refusal("", answer), support::contains("missing a thought_signature"));
  CHECK_THAT(refusal(R"(,"thoughtSignature":"AAAA")", answer), support::contains("Corrupted"));
  CHECK_THAT(refusal(signature, R"({"text":"x"})"), support::contains("number of function response parts"));
  CHECK_THAT(refusal(signature, R"({"functionResponse":{"name":"g","response":{}}})"), support::contains("not match"));
}

TEST_CASE("Gemini gets results in the order of their calls, and signatures from its Chat Completions layer") {
  const ModelServer server{fault::raw(200, reply_of(R"({"functionCall":{"name":"_.2fa"}})"))};
  const Json signature{{"extra_content", {{"google", {{"thought_signature", "c2ln"}}}}}};
  Asker asker{
      .instructions = "Be brief.",
      .history = history_of({pd::Message{.role = pd::Role::developer, .text = "Rules."}, pd::Message{.text = "Go."},
                             pd::Item(pd::ToolCall{"a", "f", "{}"}).with_extra(signature),
                             pd::ToolCall{"b", "2fa", "text", pd::CallForm::custom}, pd::ToolResult{"b", "B"},
                             pd::ToolResult{"a", "A"}, pd::Message{.role = pd::Role::system, .text = "Hurry."}})};
  CHECK(calls_in(asker.ask(pd::Gemini(server.options()))) == std::vector<std::string>{"2fa {}"});
  CHECK(server.requests()[0].json() == Json::parse(R"({
    "systemInstruction":{"parts":[{"text":"Be brief."},{"text":"Rules."}]},
    "contents":[{"role":"user","parts":[{"text":"Go."}]},
      {"role":"model","parts":[{"functionCall":{"id":"a","name":"f","args":{}},"thoughtSignature":"c2ln"},
                               {"functionCall":{"id":"b","name":"_.2fa","args":{"input":"text"}}}]},
      {"role":"user","parts":[{"functionResponse":{"id":"a","name":"f","response":{"output":"A"}}},
                              {"functionResponse":{"id":"b","name":"_.2fa","response":{"output":"B"}}}]},
      {"role":"user","parts":[{"text":"Hurry."}]}]})"));
}

TEST_CASE("arguments with a null character do not break a request to Gemini") {
  const Json request = sent({.history = history_of({pd::ToolCall{"c", "add", std::string("{}\0,", 4)}})});
  CHECK(request["contents"][1]["parts"][0]["functionCall"]["args"].contains("malformed_arguments"));
}

TEST_CASE("Gemini accepts any history, and its request does not depend on earlier ones") {
  const ModelServer server = agreeable_server();
  const pd::Gemini model(server.options());
  std::mt19937 random(18);
  for (int round = 0; round < 40; ++round) {
    const pd::ModelSettings settings{.model = round % 2 == 0 ? old_model : new_model};
    std::vector<pd::Item> items;
    for (int size = 0; size < 12; ++size) {
      CAPTURE(round, history_of(items).wire());
      REQUIRE_NOTHROW(Asker{.settings = settings, .history = history_of(items)}.ask(model));
      if (size < 11) items.push_back(random_item(random));
    }
    // Copies share nothing with the cached transcript.
    for (pd::Item& item : items) item = item.with_extra(nullptr);
    Asker{.settings = settings, .history = history_of(items)}.ask(model);
    const auto requests = server.requests();
    REQUIRE(std::ssize(requests) == 13L * (round + 1));  // None was refused and then mended.
    CHECK(requests.back().body == requests[requests.size() - 2].body);
  }
}

TEST_CASE("each request to Gemini begins with all the bytes of the one before, also after a reload") {
  const ModelServer server([](const support::ReceivedRequest&) {
    return support::ServerStep(script::think("Go on.") + script::say("One more.") + script::call("add"));
  });
  Asker asker{.instructions = "Add.", .tools = {&add_tool, &patch_tool}, .stream = true};
  std::string before = "{]}";
  for (int turn = 0; turn < 12; ++turn) {
    asker.answer_calls(asker.ask(pd::Gemini(server.options())), {pd::Attachment::image("image/gif", "x")});
    if (turn % 3 == 0) asker.history.push_back(pd::Message{.role = pd::Role::system, .text = "A note."});
    std::vector<pd::Item> items;
    for (const pd::Item& item : asker.history) items.push_back(pd::Item::from_json(Json::parse(item.stored())));
    if (turn % 4 == 0) asker.history = history_of(items);
    const std::string body = server.requests().back().body;
    CHECK(body.starts_with(before.substr(0, before.size() - 2)));
    before = body;
  }
}

TEST_CASE("any mix of Gemini's parts goes back as it came") {
  const Json kinds = Json::parse(R"([{"text":"é "},{"text":"","thoughtSignature":"AA"},{"text":"hm","thought":true},
    {"text":"b","thoughtSignature":"BB"},{"text":"","thought":true,"thoughtSignature":"CC"},{"hologram":{"x":1}},
    {"inlineData":{"mimeType":"image/png","data":"eA=="},"thoughtSignature":"DD"},{"executableCode":{"code":"1"}},
    {"inlineData":{"mimeType":"image/png","data":"eQ=="},"thought":true},
    {"functionCall":{"id":"same","name":"f","args":{}},"thoughtSignature":"EE"}])");
  std::mt19937 random(7);
  for (int round = 0; round < 60; ++round) {
    Json parts = Json::array({kinds[3]});
    while (parts.size() < 7) {
      const Json& part = kinds[random() % kinds.size()];
      if (part != parts.front()) parts.insert(parts.begin(), part);
    }
    CAPTURE(parts);
    const std::string list = parts.dump();
    const auto reply = answer_with(reply_of(list.substr(1, list.size() - 2)), round % 2 == 0);
    const ModelServer server{reply, reply};
    const pd::Gemini model(server.options());
    Asker asker;
    for (const pd::Item& item : Asker{}.ask(model).items) {
      asker.history.push_back(pd::Item::from_json(Json::parse(item.stored())));
    }
    asker.ask(model);
    CHECK(server.requests()[1].json()["contents"][1]["parts"] == parts);
  }
}

TEST_CASE("an image that Gemini makes is an attachment of one whole message, which other providers accept") {
  const ModelServer server{
      fault::raw(200, reply_of(R"({"text":"A "},{"hologram":{}},{"text":"cat.","thoughtSignature":"AA"},
    {"inlineData":{"mimeType":"image/png","data":"eA=="}})")),
      script::say("Nice.")};
  Asker asker;
  const pd::ModelResponse response = asker.ask(pd::Gemini(server.options()));
  REQUIRE(response.items.size() == 1);
  CHECK(final_text(response) == "A cat.");
  const std::vector image{pd::Attachment::image("image/png", "x")};
  CHECK(response.items[0].as<pd::Message>()->attachments == image);
  CHECK(pd::Item::from_json(Json::parse(response.items[0].stored())).as<pd::Message>()->attachments == image);
  asker.ask(pd::OpenAI(server.options()));
  CHECK(server.requests()[1].json()["input"][1]["content"] == "A cat.");
}

TEST_CASE("Gemini's citations count from their own part, and stay within the text") {
  const ModelServer server{fault::raw(200, reply_of(R"({"text":"Né. "},{"text":"Yes.","thoughtSignature":"AA"})", R"(
    "finishReason":"STOP","citationMetadata":{"citationSources":[{"startIndex":2,"endIndex":99,"uri":"b"}]},
    "groundingMetadata":{"groundingChunks":[{"web":{"uri":"a","title":"A"}},7],"groundingSupports":[
      {"segment":{"partIndex":1,"endIndex":4,"text":"Yes."},"groundingChunkIndices":[0,1,5,-1]}]})"))};
  const pd::ModelResponse response = Asker{}.ask(pd::Gemini(server.options()));
  CHECK(
      response.items.at(0).as<pd::Message>()->citations ==
      std::vector<pd::Citation>{{.begin = 5, .end = 9, .url = "a", .title = "A"}, {.begin = 1, .end = 9, .url = "b"}});
}

TEST_CASE("reasoning effort becomes what each Gemini model accepts") {
  using enum pd::ReasoningEffort;
  const auto [model, effort, config] = GENERATE(table<const char*, pd::ReasoningEffort, const char*>(
      {{"gemini-2.0-flash", high, "null"},
       {"gemini-2.5-flash", none, R"({"thinkingBudget":0})"},
       {"gemini-2.5-flash", max, R"({"thinkingBudget":24576})"},
       {"gemini-2.5-flash-lite", minimal, R"({"thinkingBudget":512})"},
       {"models/gemini-2.5-pro", none, R"({"thinkingBudget":128})"},
       {"gemini-3-pro-preview", medium, R"({"thinkingLevel":"HIGH"})"},
       {"gemini-3.1-pro-preview", medium, R"({"thinkingLevel":"MEDIUM"})"},
       {"gemini-3.1-pro-preview", none, R"({"thinkingLevel":"LOW"})"},
       {"gemini-3.5-flash", none, R"({"thinkingLevel":"MINIMAL"})"},
       {"gemini-3.8-flash", minimal, R"({"thinkingLevel":"LOW"})"},
       {"gemini-flash-latest", xhigh, R"({"thinkingLevel":"HIGH"})"}}));
  CAPTURE(model);
  CHECK(sent({.settings = {.model = model, .reasoning_effort = effort}})["generationConfig"]["thinkingConfig"] ==
        Json::parse(config));
}

TEST_CASE("schemas are fitted to Gemini's subset") {
  CHECK(fitted(R"({"$schema":"x","required":["z","gone"],"properties":{"z":{"const":"k"},"list":{"type":"array"},
    "pattern":{"type":"string","pattern":"^a","description":"A name."},"maybe":{"enum":["a",null]},
    "both":{"allOf":[{"properties":{"a":{"type":"integer"}}},{"properties":{"b":true},"required":["b"]}]}}})") ==
        Json::parse(R"j({"type":"object","required":["z"],"properties":{"z":{"type":"string","enum":["k"]},
    "list":{"type":"array","items":{}},"pattern":{"type":"string","description":"A name. (pattern: \"^a\")"},
    "maybe":{"anyOf":[{"type":"string","enum":["a"]},{"type":"null"}]},
    "both":{"type":"object","properties":{"a":{"type":"integer"},"b":{}},"required":["b"]}}})j"));

  CHECK(fitted(R"({"properties":{"top":{"$ref":"#/definitions/Node","description":"The root."}},"required":["top"],
    "definitions":{"Node":{"properties":{"kids":{"items":{"$ref":"#/definitions/Node"}}},"required":["kids"]}}})") ==
        Json::parse(R"({"type":"object","required":["top"],
    "properties":{"top":{"anyOf":[{"$ref":"#/$defs/Node"}],"description":"The root."}},
    "$defs":{"Node":{"type":"object","properties":{"kids":{"type":"array","items":{"$ref":"#/$defs/Node"}}},
                     "description":"Always give \"kids\"."}}})"));

  CHECK(fitted(R"({"oneOf":[{"properties":{"op":{"const":1}}},{"properties":{"op":{"const":2},"x":{}}}]})") ==
        Json::parse(R"({"type":"object","properties":{"x":{},
    "op":{"anyOf":[{"type":"integer","enum":[1]},{"type":"integer","enum":[2]}]}}})"));
  CHECK_ERROR(fitted("{"), pd::UserError, "the schema of the tool 'f'");

  // Written out in place, this would have 2 to the power of 40 nodes.
  Json bomb{{"$ref", "#/$defs/0"}};
  for (int level = 0; level < 40; ++level) {
    const Json next{{"$ref", "#/$defs/" + std::to_string(level + 1)}, {"properties", Json::object()}};
    bomb["$defs"][std::to_string(level)]["properties"] = {{"a", next}, {"b", next}};
  }
  CHECK(fitted(bomb.dump()).dump().size() < 2'000'000);

  const ModelServer server = agreeable_server();
  const pd::Gemini model(server.options());
  std::mt19937 random(3);
  for (int round = 0; round < 150; ++round) {
    const std::string schema = random_schema(random, 3).dump();
    CAPTURE(schema);
    const pd::ToolDefinition tool{.name = "f", .input = pd::FunctionInput{schema, false}};
    Asker{.tools = {&tool}, .output_schema = schema}.ask(model);
    REQUIRE(support::gemini_refusal(server.requests().at(static_cast<std::size_t>(round))).empty());
  }
}

TEST_CASE("what Gemini cannot do is a UserError, before anything is sent") {
  const auto hosted = [](const char* declaration) {
    const pd::ToolDefinition tool{.name = "hosted", .input = pd::HostedInput{declaration}};
    return sent({.tools = {&tool}});
  };
  CHECK(sent({.tools = {&search_tool, &code_tool}})["tools"] ==
        Json::parse(R"([{"googleSearch":{}},{"codeExecution":{}}])"));
  CHECK_ERROR(hosted(R"({"type":"file_search"})"), pd::UserError, "cannot run the hosted tool 'hosted'");
  CHECK_ERROR(hosted(R"({"type":"web_search","filters":{"allowed_domains":["a"]}})"), pd::UserError, "allowed_domains");
  CHECK_ERROR(hosted(R"({"type":"code_interpreter","container":"c"})"), pd::UserError, "container_id");
  CHECK_ERROR(sent({.settings = {.model = old_model}, .tools = {&search_tool, &add_tool}}), pd::UserError,
              "cannot mix");
  CHECK_ERROR(sent({.settings = {.tool_choice = pd::ToolChoice::named("web_search")}, .tools = {&search_tool}}),
              pd::UserError, "cannot be made to use");
  CHECK_ERROR(sent({.previous_response_id = "r"}), pd::UserError, "previous_response_id");
  CHECK_ERROR(sent({.history = history_of({pd::Item::from_json({{"type", "compaction"}})})}), pd::UserError,
              "compacted");
}

TEST_CASE("requests fit the types of Google's SDK") {
  const std::vector attachments{pd::Attachment::image("image/png", "x"),
                                pd::Attachment::image("image/gif", "x"),
                                pd::Attachment::file("a.pdf", "application/pdf", "x"),
                                pd::Attachment{.url = "https://example.com/a.JPG?b"},
                                pd::Attachment{.file_id = "files/abc"},
                                pd::Attachment{.url = "data:,a%20b"}};
  const ModelServer server([](const support::ReceivedRequest&) {
    const Json work{{"type", "gemini.executableCode"}, {"part", {{"executableCode", {{"language", "PYTHON"}}}}}};
    return support::ServerStep(script::think("Hm.") + script::item(pd::Item::from_json(work)) + script::say("Look.") +
                               script::call("add"));
  });
  const pd::Gemini model(server.options());
  for (const std::string name : {old_model, new_model}) {
    for (const auto& choice :
         {pd::ToolChoice{}, pd::ToolChoice::none(), pd::ToolChoice::required(), pd::ToolChoice::named("apply_patch")}) {
      for (const std::string_view schema : {std::string_view(), answer_schema}) {
        Asker asker{.settings = {.model = name,
                                 .temperature = 0.5,
                                 .top_p = 0.9,
                                 .max_output_tokens = 99,
                                 .reasoning_effort = pd::ReasoningEffort::medium,
                                 .reasoning_summary = pd::ReasoningSummary::automatic,
                                 .tool_choice = choice,
                                 .prompt_cache_key = "unused"},
                    .instructions = "Add.",
                    .tools = {&add_tool, &patch_tool},
                    .output_schema = schema};
        if (name == new_model) asker.tools.insert(asker.tools.end(), {&search_tool, &code_tool});
        asker.history.push_back(pd::Message{.attachments = attachments});
        asker.answer_calls(asker.ask(model), attachments);
        asker.ask(model);
      }
    }
  }
  std::vector<Json> bodies;
  for (const auto& request : server.requests()) bodies.push_back(request.json());
  Json last = bodies.back();
  CHECK(last["toolConfig"]["functionCallingConfig"] ==
        Json{{"mode", "ANY"}, {"allowedFunctionNames", {"apply_patch"}}});
  CHECK(last["generationConfig"]["thinkingConfig"]["includeThoughts"] == true);
  CHECK(last["contents"][2]["parts"][0]["functionResponse"]["parts"].size() == 3);
  CHECK(last["contents"][3]["parts"] == Json::parse(R"([{"inlineData":{"mimeType":"image/gif","data":"eA=="}},
    {"fileData":{"fileUri":"https://example.com/a.JPG?b","mimeType":"image/jpeg"}},
    {"fileData":{"fileUri":"https://generativelanguage.googleapis.com/v1beta/files/abc"}}])"));

  last["generationConfig"]["thinkingConfig"]["thinkingLevel"] = "ample";
  bodies.push_back(last);
  auto complaints = support::sdk_type_complaints(
      "@google/genai",
      "{contents: sdk.Content[], systemInstruction?: sdk.Content, tools?: sdk.Tool[], toolConfig?: sdk.ToolConfig, "
      "generationConfig?: sdk.GenerationConfig}",
      bodies);
  CHECK_THAT(complaints.back(), support::contains("ample"));
  complaints.pop_back();
  CHECK(complaints == std::vector<std::string>(32));
}

TEST_CASE("no ending of a Gemini reply gives a false answer") {
  const bool stream = GENERATE(false, true);
  const auto ended_by = [](const std::string& reason) {
    return reply_of(R"({"text":"False."})", R"("finishReason":")" + reason + '"');
  };
  const auto run = [&](const std::string& body) {
    const ModelServer server{answer_with(body, stream), script::say("True.")};
    return run_on(pd::Gemini(server.options()), stream);
  };
  for (const char* reason : {"SAFETY", "RECITATION", "LANGUAGE", "BLOCKLIST", "PROHIBITED_CONTENT", "SPII",
                             "IMAGE_SAFETY", "IMAGE_PROHIBITED_CONTENT", "IMAGE_RECITATION", "MODEL_ARMOR"}) {
    CHECK_THROWS_AS(run(ended_by(reason)), pd::ModelRefusalError);
  }
  CHECK_THROWS_AS(run(R"({"promptFeedback":{"blockReason":"SOMETHING_NEW"}})"), pd::ModelRefusalError);
  CHECK_THROWS_AS(run(ended_by("MAX_TOKENS")), pd::TruncatedReplyError);
  CHECK_THROWS_AS(run(ended_by("CONTINUATION")), pd::TruncatedReplyError);
  for (const std::string& body : {ended_by("MALFORMED_FUNCTION_CALL"), ended_by("SOMETHING_NEW"), reply_of(""),
                                  reply_of(R"({"text":"False."})", ""), reply_of(R"({"hologram":{}})")}) {
    CAPTURE(body);
    CHECK(run(body) == "True.");
  }
  for (const std::string& body : {std::string("7"), std::string(R"({"candidates":{}})"), reply_of("3"),
                                  reply_of(R"({"text":3})"), reply_of(R"({"functionCall":{"args":{}}})")}) {
    CAPTURE(body);
    CHECK_THROWS_AS(run(body), pd::MalformedReplyError);
  }
}

TEST_CASE("a wrong Gemini key fails at once, and neither a repair nor a fallback hides it") {
  const std::string body = GENERATE(
      error_of(400, "INVALID_ARGUMENT", "API key not valid: sk-scripted-key"),
      error_of(400, "INVALID_ARGUMENT", "No. API key not valid: sk-scripted-key", R"([{"reason":"API_KEY_INVALID"}])"));
  const ModelServer server([&](const support::ReceivedRequest&) { return fault::raw(400, body); });
  const pd::Fallback model{pd::Gemini(server.options()), pd::ScriptedModel{script::say("Hidden.")}};
  try {
    run_on(model, false);
    FAIL("nothing was thrown");
  } catch (const pd::ModelServerError& error) {
    CHECK(error.code() == "API_KEY_INVALID");
    CHECK_THAT(error.what(), support::contains("API key not valid") && !support::contains("sk-scripted-key"));
  }
  CHECK(server.requests().size() == 1);
}

TEST_CASE("Gemini's errors are retried only where that can help") {
  const std::string overloaded = error_of(503, "UNAVAILABLE", "The model is overloaded.");
  const ModelServer server{
      fault::raw(429, error_of(429, "RESOURCE_EXHAUSTED", "Quota exceeded.", R"([{"retryDelay":"0.040s"}])")),
      fault::raw(503, "[" + overloaded + "]"),
      fault::events({reply_of(R"({"text":"False."})"), overloaded}),
      script::say("True."),
      fault::raw(429, error_of(429, "RESOURCE_EXHAUSTED", "Quota exceeded.",
                               R"([{"violations":[{"quotaId":"RequestsPerDay-FreeTier"}]},{"retryDelay":"0s"}])")),
      fault::raw(400,
                 error_of(400, "INVALID_ARGUMENT",
                          "The input token count (1200000) exceeds the maximum number of tokens allowed (1048576)."))};
  const pd::Gemini model(server.options());
  Asker asker{.stream = true};
  CHECK(final_text(asker.ask(model)) == "True.");
  REQUIRE(asker.all<pd::Retrying>().size() == 3);
  CHECK(asker.all<pd::Retrying>()[0].delay >= pd::Duration(40));
  CHECK_ERROR(Asker{}.ask(model), pd::ModelServerError, "the daily quota RequestsPerDay-FreeTier is used up");
  CHECK_THROWS_AS(Asker{}.ask(model), pd::ContextLengthError);
  CHECK(server.requests().size() == 6);
}

TEST_CASE("a run goes on when Gemini refuses a signature, or a schema beside tools") {
  const auto refused = [](const char* why) { return fault::raw(400, error_of(400, "INVALID_ARGUMENT", why)); };
  const ModelServer server([&](const support::ReceivedRequest& request) -> support::ServerStep {
    const Json body = request.json();
    if (body.contains("tools") && body.value("generationConfig", Json::object()).contains("responseMimeType")) {
      return refused("Function calling with a response mime type: 'application/json' is unsupported");
    }
    if (body["contents"].size() > 1) return script::say(R"({"total":3})");
    return fault::raw(200,
                      reply_of(R"({"functionCall":{"name":"add","args":{"a":1,"b":2}},"thoughtSignature":"AAAA"})"));
  });
  const auto agent = pd::agent<"adder", gemini_runs::Sum>({}, support::add_tool());
  CHECK(pd::Runner<>(pd::Gemini(server.options())).run(agent, "Go.").final_output.total == 3);
  Json last = server.requests().back().json();
  CHECK(last.contains("tools"));
  CHECK(last["contents"][1]["parts"][0]["thoughtSignature"] == "skip_thought_signature_validator");
}

TEST_CASE("a request above Gemini's tokens a minute is too long, and one below them waits") {
  const std::string body = GENERATE(
      error_of(429, "RESOURCE_EXHAUSTED", "You exceeded your current quota.",
               R"([{"violations":[{"quotaId":"GenerateContentInputTokensPerModelPerMinute","quotaValue":"1000"}]}])"),
      error_of(429, "RESOURCE_EXHAUSTED", "Quota exceeded for metric: free_tier_input_token_count, limit: 1000"));
  const auto outcome = [&](const pd::Message& message) {
    const ModelServer server([&](const support::ReceivedRequest&) { return fault::raw(429, body); });
    pd::ModelOptions options = server.options();
    options.retry.rate_limit_time = pd::Duration(1);
    std::optional<std::int64_t> limit;
    try {
      Asker{.history = history_of({message})}.ask(pd::Gemini(options));
    } catch (const pd::ModelServerError& error) {
      if (const auto* too_long = dynamic_cast<const pd::ContextLengthError*>(&error)) limit = too_long->token_limit();
    }
    return std::pair(limit.value_or(0), server.requests().size());
  };
  using Outcome = std::pair<std::int64_t, std::size_t>;
  CHECK(outcome({.text = std::string(5000, 'x')}) == Outcome(1000, 1));
  CHECK(outcome({.text = std::string(2000, '7')}) == Outcome(1000, 5));
  CHECK(outcome({.attachments = {pd::Attachment::image("image/png", std::string(5000, 'x'))}}) == Outcome(1000, 5));
  CHECK(outcome({.text = "Go."}) == Outcome(0, 5));
}

TEST_CASE("a run compacts below Gemini's tokens a minute, and completes") {
  const ModelServer server([](const support::ReceivedRequest& request) -> support::ServerStep {
    if (request.body.size() / 4 <= 8000) return script::say("Done.");
    return fault::raw(429, error_of(429, "RESOURCE_EXHAUSTED", "Exceeded: input_token_count, limit: 8000"));
  });
  std::vector<pd::Item> items;
  for (int turn = 0; turn < 20; ++turn) {
    items.emplace_back(pd::Message{.text = "More."});
    items.emplace_back(pd::Message{.role = pd::Role::assistant, .text = std::string(3000, 'x')});
  }
  items.emplace_back(pd::Message{.text = "Finish."});
  pd::RunOptions options;
  options.hooks = pd::Compaction{}.hooks();
  const pd::Runner<> runner{pd::Gemini(server.options())};
  CHECK(runner.run(pd::agent<"talker">({}), items, options).final_output == "Done.");
  CHECK(server.requests().front().body.size() > 60'000);
}

TEST_CASE("Gemini and Anthropic read a body or a stream whichever was asked for, and no part of a stream") {
  const bool claude = GENERATE(false, true);
  const auto answer = [&](const std::string& body, const std::string& type, bool stream) -> std::string {
    const ModelServer server{fault::raw(200, body, "Content-Type: " + type + "\r\n")};
    pd::ModelOptions options = server.options();
    options.retry.max_retries = 0;
    Asker asker{.settings = {.max_output_tokens = 99}, .stream = stream};
    try {
      const auto response = claude ? asker.ask(pd::Anthropic(options)) : asker.ask(pd::Gemini(options));
      return stream ? asker.joined<pd::TextDelta>() : final_text(response);
    } catch (const pd::ModelError&) {
      return "(error)";
    }
  };
  const auto render = [&](bool stream) {
    Json request = Json::parse(R"({"model":"m","max_tokens":99,"messages":[],"contents":[]})");
    request["stream"] = stream;
    const support::ReceivedRequest asked{.target = stream ? "/m:streamGenerateContent?alt=sse" : "/m:generateContent",
                                         .body = request.dump()};
    const pd::ModelResponse said = script::say("All of it.").response;
    const auto reply =
        claude ? support::anthropic::render_reply(said, asked) : support::render_gemini_reply(said, asked);
    std::string body;
    for (const std::string& piece : reply.pieces) body += piece;
    return body;
  };
  const std::string events = render(true);
  for (const bool stream : {false, true}) {
    for (const char* type : {"application/json", "text/plain"})
      CHECK(answer(render(false), type, stream) == "All of it.");
    for (const char* type : {"text/event-stream", "application/json"})
      CHECK(answer(events, type, stream) == "All of it.");
  }
  const std::size_t end = claude ? events.find("message_stop") : events.rfind('}');
  for (std::size_t size = 0; size <= end; size += size + 80 < end ? 11U : 1U) {
    CAPTURE(size);
    CHECK(answer(events.substr(0, size), "text/event-stream", false) == "(error)");
  }
}

TEST_CASE("a wrong base URL for Gemini or Anthropic names the address tried, and what is too much") {
  const ModelServer server(
      [](const support::ReceivedRequest& request) { return fault::raw(404, "Cannot POST " + request.target); });
  const auto at = [&](const char* ending) {
    pd::ModelOptions options = server.options();
    options.base_url += ending;
    return options;
  };
  CHECK_ERROR(Asker{}.ask(pd::Gemini(at(""))), pd::ModelServerError,
              "paddock tried " + server.url() + "/models/scripted:generateContent");
  CHECK_ERROR(Asker{}.ask(pd::Gemini(at("beta/openai"))), pd::ModelServerError,
              "It should probably be " + server.url() + "beta.");
  CHECK_ERROR(Asker{}.ask(pd::Anthropic(at(""))), pd::ModelServerError, "paddock tried " + server.url() + "/messages");
  CHECK_ERROR(Asker{}.ask(pd::Anthropic(at("/messages"))), pd::ModelServerError, "It must not end in /v1/messages");
}
