#include <paddock/detail/models/quirks.hpp>

#include "models/asking.hpp"

using namespace asking;

namespace {

pd::ModelOptions options_for(const ModelServer& server, pd::ServerKind kind) {
  auto options = server.options();
  options.server = kind;
  return options;
}

/// Refuses any request that holds `part`.
auto refusing(std::string part, std::string message) {
  return [part = std::move(part), message = std::move(message)](const support::ReceivedRequest& request) {
    return request.body.find(part) != std::string::npos ? fault::status(400, message)
                                                        : support::ServerStep(script::say("hi"));
  };
}

}  // namespace

TEST_CASE("servers are known by their addresses") {
  const auto kind = [](const char* url) { return pd::detail::server_at(pd::detail::Url::parse(url)); };
  CHECK(kind("https://api.openai.com/v1") == pd::ServerKind::openai);
  CHECK(kind("https://mine.openai.azure.com/openai/v1/") == pd::ServerKind::azure);
  CHECK(kind("https://generativelanguage.googleapis.com/v1beta/openai/") == pd::ServerKind::gemini);
  CHECK(kind("https://api.anthropic.com/v1/") == pd::ServerKind::anthropic);
  CHECK(kind("http://localhost:11434/v1") == pd::ServerKind::ollama);
  CHECK(kind("https://mine.cognitiveservices.azure.us") == pd::ServerKind::azure);
  CHECK(kind("https://mine.services.ai.azure.com") == pd::ServerKind::azure);
  CHECK(kind("http://gpu.westus.cloudapp.azure.com:8000/v1") == pd::ServerKind::automatic);
  CHECK(kind("https://notazure.com") == pd::ServerKind::automatic);
}

TEST_CASE("a server that refuses compaction is asked without it, from then on") {
  const ModelServer server(refusing("context_management", "Unknown parameter: 'context_management'."));
  auto options = server.options();
  options.retry.max_retries = 0;
  const pd::OpenAI model(options);
  CHECK(model.traits().server_compaction);
  Asker asker{.settings = {.compact_threshold = 5000}};
  asker.ask(model);
  asker.ask(model);
  CHECK(server.requests().size() == 3);
  CHECK_FALSE(model.traits().server_compaction);
}

TEST_CASE("a guess that did not help is forgotten") {
  const ModelServer server([](const auto&) { return fault::status(400, "nothing to do with context_management"); });
  const pd::OpenAI model(server.options());
  CHECK_THROWS_AS(Asker{.settings = {.compact_threshold = 5000}}.ask(model), pd::ModelServerError);
  CHECK(server.requests().size() == 2);
  CHECK(model.traits().server_compaction);
}

TEST_CASE("other optional fields are dropped or renamed when a server refuses them") {
  const std::string field =
      GENERATE("stream_options", "max_completion_tokens", "prompt_cache_key", "reasoning.encrypted_content");
  const ModelServer server(refusing(field, "Extra inputs are not permitted: " + field));
  Asker asker{.settings = {.max_output_tokens = 99, .store = false, .prompt_cache_key = "k"}, .stream = true};
  CHECK(final_text(asker.ask(Wire{.chat = !field.starts_with("reasoning")}.client(server.options()))) == "hi");
  REQUIRE(server.requests().size() == 2);
  CHECK_THAT(server.requests()[1].body, support::contains("_tokens\":99"));
}

TEST_CASE("without custom tools, a text tool and its past calls become functions") {
  const ModelServer server(refusing("custom", "Invalid value: 'custom'."));
  Asker asker{.tools = {&patch_tool}};
  asker.history.push_back(pd::ToolCall{"c", "apply_patch", "p", pd::CallForm::custom});
  asker.history.push_back(pd::ToolResult{.call_id = "c", .form = pd::CallForm::custom});
  asker.ask(pd::OpenAI(server.options()));
  const auto request = server.requests().at(1);
  CHECK(support::openai_request_fault(request) == support::no_fault);
  CHECK(request.json()["input"][1]["arguments"] == R"({"patch":"p"})");

  auto options = server.options();
  options.custom_tools = false;
  asker.ask(pd::OpenAI(options));
  CHECK(server.requests().size() == 3);
}

TEST_CASE("where a schema silences tools, it applies to the final answer alone") {
  FOR_EACH_WIRE(wire);
  const ModelServer server{script::say("First.") + script::call("add"), script::say("A draft.").with_usage(10, 1),
                           script::say(R"({"ok":true})").with_usage(20, 2)};
  auto options = options_for(server, wire.chat ? pd::ServerKind::vllm : pd::ServerKind::openai);
  if (!wire.chat) options.schema_after_tools = true;
  const pd::AnyModel model = wire.client(options);
  Asker asker{.tools = {&add_tool}, .output_schema = answer_schema, .stream = wire.stream};
  asker.answer_calls(asker.ask(model));
  const auto answer = asker.ask(model);
  CHECK(final_text(answer) == R"({"ok":true})");
  CHECK(answer.usage == pd::Usage{2, 30, 3});
  if (wire.stream) CHECK(asker.joined<pd::TextDelta>() == R"(First.{"ok":true})");

  const auto requests = server.requests();
  for (std::size_t i = 0; i < requests.size(); ++i) {
    CHECK(requests[i].json().contains("tools") == (i < 2));
    CHECK(requests[i].json().contains(wire.chat ? "response_format" : "text") == (i == 2));
  }
}

TEST_CASE("Ollama is offered only the tools that it may call, and gets max_tokens") {
  const ModelServer server([](const auto&) { return script::say("hi"); });
  const pd::ChatCompletions model(options_for(server, pd::ServerKind::ollama));
  Asker asker{.settings = {.max_output_tokens = 99, .tool_choice = pd::ToolChoice::named("add")},
              .tools = {&patch_tool, &add_tool}};
  asker.ask(model);
  asker.settings.tool_choice = pd::ToolChoice::none();
  asker.ask(model);
  const Json named = server.requests().at(0).json();
  CHECK(named.at("max_tokens") == 99);
  CHECK(named.at("tools").size() == 1);
  CHECK(named.at("tools")[0]["function"]["name"] == "add");
  CHECK_FALSE(named.contains("tool_choice"));
  CHECK_FALSE(server.requests().at(1).json().contains("tools"));
  CHECK_ERROR(Asker{.previous_response_id = "r"}.ask(pd::OpenAI(options_for(server, pd::ServerKind::ollama))),
              pd::UserError, "stores none");
}

TEST_CASE("Azure gets its key header or a fresh token, and keeps its query") {
  const ModelServer server{script::say("hi"), fault::status(500), script::say("hi")};
  auto options = options_for(server, pd::ServerKind::azure);
  options.base_url += "/deployments/mine?api-version=2024-10-21";
  Asker{}.ask(pd::ChatCompletions(options));
  options.token = [count = 0]() mutable { return "token-" + std::to_string(++count) + "\n"; };
  Asker{}.ask(pd::ChatCompletions(options));
  const auto requests = server.requests();
  CHECK(requests.at(0).target == "/v1/deployments/mine/chat/completions?api-version=2024-10-21");
  CHECK(requests.at(0).headers.at("api-key") == "sk-scripted-key");
  CHECK_FALSE(requests.at(0).headers.contains("authorization"));
  CHECK(requests.at(2).headers.at("authorization") == "Bearer token-2");
}

TEST_CASE("thought signatures and reasoning go back as they came, even from a store") {
  Json message = R"({"role":"assistant","content":null,"tool_calls":[{"id":"c","type":"function",
    "function":{"name":"add","arguments":"{}"},"extra_content":{"google":{"thought_signature":"sig"}}}]})"_json;
  message[GENERATE("reasoning", "reasoning_content")] = "Hm.";
  const ModelServer server{fault::raw(200, Json{{"choices", {{{"message", message}}}}}.dump()), script::say("hi")};
  const pd::ChatCompletions model(options_for(server, pd::ServerKind::gemini));
  const auto response = Asker{}.ask(model);
  Asker resumed;
  for (const pd::Item& item : response.items)
    resumed.history.push_back(pd::Item::from_json(Json::parse(item.stored())));
  resumed.answer_calls(response);
  resumed.ask(model);
  CHECK(server.requests().at(1).json()["messages"][1] == message);
}

TEST_CASE("Anthropic, which ignores an output schema, is told of it in the instructions") {
  const ModelServer server{script::say("{}")};
  Asker{.instructions = "Rules.", .output_schema = answer_schema}.ask(
      pd::ChatCompletions(options_for(server, pd::ServerKind::anthropic)));
  const std::string system = server.requests().at(0).json()["messages"][0]["content"];
  CHECK((system.starts_with("Rules.\n\n") && system.ends_with(answer_schema)));
}
