#include "models/asking.hpp"
#include "support/llama_server.hpp"

using namespace asking;
using support::LlamaServer;

TEST_CASE("a real llama.cpp server calls a tool and takes its result", "[llama]") {
  FOR_EACH_WIRE(wire);
  const LlamaServer server;
  const pd::AnyModel model = wire.client(server.options());
  Asker asker{.settings = LlamaServer::brief(true),
              .instructions = "Add.",
              .tools = {&patch_tool, &add_tool},
              .stream = wire.stream};
  asker.settings.tool_choice = pd::ToolChoice::named("add");
  asker.settings.compact_threshold = 5000;
  const auto called = asker.ask(model);
  REQUIRE_FALSE(calls_in(called).empty());
  std::string arguments;
  for (const pd::Item& item : called.items) {
    const auto* call = item.as<pd::ToolCall>();
    if (call == nullptr) continue;
    CHECK(call->name == "add");
    CHECK(Json::parse(call->arguments).contains("a"));
    arguments += call->arguments;
  }
  CHECK(called.model == "tiny.gguf");
  CHECK(called.usage.output_tokens > 0);
  CHECK_FALSE(model.traits().server_compaction);
  if (wire.stream) {
    CHECK(asker.joined<pd::ArgumentsDelta>() == arguments);
    CHECK(asker.all<pd::ArgumentsDelta>().back().call_id == called.items.back().as<pd::ToolCall>()->id);
  }

  // The server would refuse each of these as it is: an image from a tool, a custom call, arguments that are not JSON.
  asker.answer_calls(called, {pd::Attachment::image("image/png", "png")});
  const auto odd = (script::custom_call("apply_patch", "p") + script::call("add", "{bad")).response;
  for (const pd::Item& item : odd.items) asker.history.push_back(item);
  asker.answer_calls(odd);
  asker.settings = LlamaServer::brief(false);
  const auto answered = asker.ask(model);
  CHECK(answered.stop_reason == pd::StopReason::complete);
  CHECK(answered.usage.input_tokens > called.usage.input_tokens);
  CHECK(asker.all<pd::Retrying>().empty());
}

TEST_CASE("a real llama.cpp server is offered a text tool as a function, unasked", "[llama]") {
  const LlamaServer server;
  Asker asker{.settings = LlamaServer::brief(true), .tools = {&patch_tool}, .stream = GENERATE(false, true)};
  asker.settings.extra_body["logit_bias"]["37"] = 5;  // the quotation mark, so that the text ends soon
  const auto response = asker.ask(pd::OpenAI(server.options()));
  REQUIRE_FALSE(calls_in(response).empty());
  const auto* call = response.items.back().as<pd::ToolCall>();
  CHECK(call->name == "apply_patch");
  CHECK(Json::parse(call->arguments).at("patch").is_string());
}

TEST_CASE("a real llama.cpp server's schemas, limits and refusals come through", "[llama]") {
  FOR_EACH_WIRE(wire);
  const LlamaServer server;
  const pd::AnyModel model = wire.client(server.options());

  Asker typed{.settings = LlamaServer::brief(false),
              .tools = {&add_tool},
              .output_schema = answer_schema,
              .stream = wire.stream};
  const std::string answer = final_text(typed.ask(model));
  CHECK(Json::parse(answer).at("ok").is_boolean());
  if (wire.stream) CHECK(typed.joined<pd::TextDelta>() == answer);

  Asker endless{.settings = {.max_output_tokens = 16, .extra_body = {{"ignore_eos", true}}}, .stream = wire.stream};
  CHECK(endless.ask(model).stop_reason == pd::StopReason::token_limit);

  Asker too_long{.instructions = std::string(LlamaServer::context_tokens, 'x'), .stream = wire.stream};
  CHECK_THROWS_AS(too_long.ask(model), pd::ContextLengthError);
  CHECK_ERROR(Asker{}.ask(wire.client({.base_url = server.url(), .api_key = "wrong-key"})), pd::ModelServerError,
              "401: Invalid API Key");
}
