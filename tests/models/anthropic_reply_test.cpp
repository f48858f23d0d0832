#include <algorithm>
#include <iterator>
#include <map>
#include <memory>
#include <random>
#include <sstream>
#include <string>
#include <vector>

#include <paddock/models/anthropic.hpp>
#include <paddock/models/fallback.hpp>

#include "models/asking.hpp"
#include "models/recorded.hpp"
#include "support/agents.hpp"
#include "support/anthropic_api.hpp"
#include "support/llama_server.hpp"

using namespace asking;

namespace {

using Strings = std::vector<std::string>;

/// Builds a recorded stream's message line by line, with none of the library's code.
Json claude_message_in(const recorded::Exchange& exchange) {
  if (!exchange.is_stream()) return Json::parse(exchange.reply);
  Json message;
  std::map<std::size_t, std::string> inputs;
  std::istringstream lines(exchange.reply);
  for (std::string line; std::getline(lines, line);) {
    if (!line.starts_with("data:")) continue;
    Json event = Json::parse(line.substr(5));
    if (event["type"] == "message_start") message = event["message"];
    if (event["type"] == "content_block_start") message["content"].push_back(event["content_block"]);
    if (event["type"] == "message_delta") {
      message.update(event["delta"]);
      message["usage"].update(event["usage"]);
    }
    if (event["type"] != "content_block_delta") continue;
    Json& block = message["content"][event["index"].get<std::size_t>()];
    const Json& delta = event["delta"];
    for (const char* key : {"text", "thinking", "signature"}) {
      if (delta.contains(key)) block[key] = block.value(key, "") + delta[key].get<std::string>();
    }
    if (delta.contains("citation")) block["citations"].push_back(delta["citation"]);
    if (delta.contains("partial_json")) inputs[event["index"]] += delta["partial_json"].get<std::string>();
  }
  for (const auto& [index, text] : inputs) {
    if (!text.empty()) message["content"][index]["input"] = Json::parse(text);
  }
  return message;
}

/// One line for each item that the blocks should give, then one for each citation.
Strings expected_from(const Json& blocks) {
  Strings lines;
  Strings citations;
  bool in_text = false;
  for (const Json& block : blocks) {
    const std::string type = block["type"];
    if (type == "text") {
      if (!in_text) lines.emplace_back("say ");
      lines.back() += block["text"].get<std::string>();
      for (const Json& cited : block.value("citations", Json())) {
        citations.push_back(Json::array({block["text"], cited["url"], cited["title"], cited["cited_text"]}).dump());
      }
    } else if (type == "tool_use") {
      lines.push_back(Json::array({block["id"], block["name"], block["input"]}).dump());
    } else {
      lines.push_back(type.ends_with("thinking") ? "think " + block.value("thinking", "") : "anthropic." + type);
    }
    in_text = type == "text";
  }
  lines.insert(lines.end(), citations.begin(), citations.end());
  return lines;
}

Strings found_in(const pd::ModelResponse& response) {
  Strings lines;
  Strings citations;
  for (const pd::Item& item : response.items) {
    if (const auto* message = item.as<pd::Message>()) {
      lines.push_back("say " + message->text);
      for (const pd::Citation& cited : message->citations) {
        const std::string part = message->text.substr(cited.begin, cited.end - cited.begin);
        citations.push_back(Json::array({part, cited.url, cited.title, cited.quote}).dump());
      }
    } else if (const auto* call = item.as<pd::ToolCall>()) {
      lines.push_back(Json::array({call->id, call->name, Json::parse(call->arguments)}).dump());
    } else {
      const auto* reasoning = item.as<pd::Reasoning>();
      lines.push_back(reasoning != nullptr ? "think " + reasoning->text : item.as<pd::Opaque>()->type);
    }
  }
  lines.insert(lines.end(), citations.begin(), citations.end());
  return lines;
}

/// The ids, signatures and encrypted data in a value, in order.
Strings proofs_in(const Json& value) {
  Strings proofs;
  if (!value.is_structured()) return proofs;
  for (const char* key : {"id", "tool_use_id", "signature", "encrypted_content", "encrypted_index"}) {
    if (value.contains(key) && value[key].is_string()) proofs.push_back(value[key]);
  }
  if (value.is_object() && value.value("type", Json()) == "redacted_thinking") proofs.push_back(value["data"]);
  for (auto child = value.begin(); child != value.end(); ++child) {
    if (value.is_array() || child.key() != "input") std::ranges::copy(proofs_in(*child), std::back_inserter(proofs));
  }
  return proofs;
}

/// A reply with these blocks, plain or streamed.
support::ServerStep claude_says(const std::string& blocks, const Json& stop_reason, bool stream,
                                const Json& more = Json::object()) {
  Json message{{"id", "msg_1"}, {"type", "message"}, {"content", Json::parse(blocks)}, {"stop_reason", stop_reason}};
  message.update(more);
  if (!stream) return fault::raw(200, message.dump());
  std::string body;
  for (const std::string& event : support::anthropic::events_of(message)) body += event;
  return fault::raw(200, body, "Content-Type: text/event-stream\r\n");
}

support::ServerStep claude_fails(int status, const std::string& type, const std::string& message) {
  return fault::raw(status, support::anthropic::error_body(type, message),
                    "Content-Type: application/json\r\nrequest-id: req_77\r\n");
}

auto run_on_claude(const ModelServer& server) {
  return pd::Runner<>(pd::Anthropic(server.options())).run(pd::agent<"adder">({}, support::add_tool()), "Go.");
}

const std::string begin_event = R"({"type":"message_start","message":{"id":"m","content":[]}})";
const std::string text_event =
    R"({"type":"content_block_start","index":0,"content_block":{"type":"text","text":"No"}})";
const std::string end_event = R"({"type":"message_delta","delta":{"stop_reason":"end_turn"}})";
const std::string stop_event = R"({"type":"message_stop"})";

}  // namespace

TEST_CASE("every recorded reply of Anthropic's is read rightly, however it is split") {
  const auto exchanges = recorded::exchanges("anthropic-messages");
  REQUIRE(exchanges.size() == 130);

  for (const auto& exchange : exchanges) {
    const Json message = claude_message_in(exchange);
    for (const std::size_t size : recorded::piece_sizes) {
      CAPTURE(exchange.name, exchange.turn, size);
      const ModelServer server([&](const support::ReceivedRequest&) { return recorded::play(exchange, size); });
      const pd::Anthropic model(server.options());
      Asker asker{.stream = exchange.is_stream()};
      if (exchange.status != 200) {
        CHECK_ERROR(asker.ask(model), pd::ModelServerError, "This model does not support effort level");
        continue;
      }
      const pd::ModelResponse response = asker.ask(model);
      CHECK(found_in(response) == expected_from(message["content"]));
      CHECK(response.stop_reason == pd::StopReason::complete);
      CHECK(message["id"] == response.id);
      CHECK(message["model"] == response.model);
      const auto count = [&](const char* path) { return message["usage"].value(Json::json_pointer(path), 0); };
      const int read = count("/cache_read_input_tokens");
      const int written = count("/cache_creation_input_tokens");
      CHECK(response.usage == pd::Usage{1, count("/input_tokens") + read + written, count("/output_tokens"), read,
                                        written, count("/output_tokens_details/thinking_tokens")});
      if (!asker.stream) continue;
      std::string text;
      std::string thinking;
      for (const Json& block : message["content"]) {
        text += block.value("text", "");
        thinking += block.value("thinking", "");
      }
      CHECK(asker.joined<pd::TextDelta>() == text);
      CHECK(asker.joined<pd::ReasoningDelta>() == thinking);
      CHECK(asker.all<pd::ArgumentsDelta>().empty());  // the streams hold only calls that the server made itself
    }
  }
}

TEST_CASE("the next request carries back the signatures and ids that Anthropic's server gave and accepted") {
  const auto exchanges = recorded::exchanges("anthropic-messages");
  std::size_t accepted_proofs = 0;
  for (std::size_t i = 0; i < exchanges.size(); ++i) {
    const recorded::Exchange& exchange = exchanges[i];
    if (exchange.status != 200) continue;
    CAPTURE(exchange.name, exchange.turn);
    const ModelServer server{recorded::play(exchange, 4096), script::say("Live."), script::say("Restored.")};
    const pd::Anthropic model(server.options());
    Asker live;
    live.answer_calls(live.ask(model));
    live.history.push_back(pd::Message{.text = "And then?"});
    Asker restored{.history = {}};
    for (const pd::Item& item : live.history)
      restored.history.push_back(pd::Item::from_json(Json::parse(item.stored())));
    CHECK(final_text(live.ask(model)) == "Live.");
    CHECK(final_text(restored.ask(model)) == "Restored.");
    const auto requests = server.requests();
    CHECK(requests.at(1).body == requests.at(2).body);
    const Strings sent = proofs_in(requests.at(1).json()["messages"][1]);
    CHECK(sent == proofs_in(claude_message_in(exchange)["content"]));

    if (i + 1 == exchanges.size() || exchanges[i + 1].name != exchange.name) continue;
    Strings accepted;
    for (const Json& message : exchanges[i + 1].request["messages"]) {
      if (message["role"] == "assistant") std::ranges::copy(proofs_in(message), std::back_inserter(accepted));
    }
    // The client that made the recordings left out citations, and sent earlier replies too.
    const auto was_not_sent = [&](const std::string& proof) { return std::ranges::count(sent, proof) == 0; };
    std::erase_if(accepted, [&](const std::string& proof) { return exchange.reply.find(proof) == std::string::npos; });
    CHECK(std::ranges::none_of(accepted, was_not_sent));
    accepted_proofs += accepted.size();
  }
  CHECK(accepted_proofs == 58);
}

TEST_CASE("each of Anthropic's stop reasons ends a run rightly, and none gives a false answer") {
  const bool stream = GENERATE(false, true);
  const auto half = [&](const Json& reason) {
    return claude_says(R"([{"type":"text","text":"Half"}])", reason, stream);
  };
  CHECK(run_on_claude({half("stop_sequence")}).final_output == "Half");
  CHECK_THROWS_AS(run_on_claude({half("max_tokens")}), pd::TruncatedReplyError);
  CHECK_THROWS_AS(run_on_claude({half("model_context_window_exceeded")}), pd::TruncatedReplyError);
  CHECK_THROWS_AS(run_on_claude({half("refusal")}), pd::ModelRefusalError);
  CHECK_THROWS_AS(run_on_claude({claude_says("[]", "refusal", stream)}), pd::ModelRefusalError);
  for (const Json& reason :
       {Json("novel"), Json("schema_enforcement_failed"), Json("tool_use"), Json(), Json("pause_turn")}) {
    CAPTURE(reason);
    CHECK(run_on_claude({half(reason), fault::events({begin_event, text_event, end_event, stop_event})}).final_output ==
          "No");
  }
}

TEST_CASE("a paused turn goes back as it is, with its container, and the run continues") {
  const bool stream = GENERATE(false, true);
  const std::string paused = R"([{"type":"text","text":"Running."},
    {"type":"server_tool_use","id":"srvtoolu_1","name":"bash_code_execution","input":{"command":"ls -l"}}])";
  const std::string expiry = GENERATE("2999-01-01T00:00:00Z", "2020-01-01T00:00:00Z");
  const ModelServer server{
      claude_says(paused, "pause_turn", stream, {{"container", {{"id", "container_1"}, {"expires_at", expiry}}}}),
      script::say("Done.")};
  const pd::ToolDefinition code{.name = "code_interpreter", .input = pd::HostedInput{R"({"type":"code_interpreter"})"}};
  Asker asker{.tools = {&code}};
  const pd::Anthropic model(server.options());
  CHECK(asker.ask(model).items.front().as<pd::Message>()->commentary);
  CHECK(final_text(asker.ask(model)) == "Done.");
  const Json request = server.requests().back().json();
  CHECK(request["messages"].back() == Json{{"role", "assistant"}, {"content", Json::parse(paused)}});
  CHECK(request.value("container", "") == (expiry.starts_with("2999") ? "container_1" : ""));
}

TEST_CASE("blocks, deltas and events that Anthropic adds later never give a false answer") {
  const bool stream = GENERATE(false, true);
  CHECK(run_on_claude({claude_says(R"([{"type":"novel"}])", "end_turn", stream), script::say("Whole.")}).final_output ==
        "Whole.");
  const std::string split = R"([{"type":"text","text":"It is "},{"type":"novel"},{"type":"text","text":"42."}])";
  CHECK(run_on_claude({claude_says(split, "end_turn", stream)}).final_output == "It is 42.");
  CHECK_THROWS_AS(
      run_on_claude({claude_says(R"([{"type":"text","text":"I call."},{"type":"novel_call"}])", "tool_use", stream)}),
      pd::NoAnswerError);

  const std::string novel_delta = R"({"type":"content_block_delta","index":0,"delta":{"type":"novel"}})";
  CHECK(run_on_claude(
            {fault::events({begin_event, text_event, novel_delta, R"({"type":"novel"})", end_event, stop_event})})
            .final_output == "No");
  const std::string call =
      R"({"type":"content_block_start","index":0,"content_block":{"type":"tool_use","id":"t","name":"add","input":{}}})";
  const ModelServer server{fault::events({begin_event, call, novel_delta, end_event, stop_event})};
  CHECK(Asker{}.ask(pd::Anthropic(server.options())).stop_reason == pd::StopReason::interrupted);
}

TEST_CASE("a run on Anthropic rides out overload, errors in streams and cut replies, and runs each tool once") {
  const auto in_stream = [](const char* type) {
    return fault::events({begin_event, text_event, support::anthropic::error_body(type, "Sorry")});
  };
  const ModelServer server{claude_fails(529, "overloaded_error", "Overloaded"),
                           in_stream("overloaded_error"),
                           fault::cut(support::call_add()),
                           script::think("Hm.") + support::call_add(),
                           in_stream("api_error"),
                           fault::events({begin_event, text_event, end_event}),
                           fault::events({begin_event, text_event, stop_event}),
                           script::say("Three.")};
  CHECK(run_on_claude(server).final_output == "Three.");
  const Json messages = server.requests().back().json()["messages"];
  REQUIRE(messages.size() == 3);
  CHECK(messages[1]["content"][0]["thinking"] == "Hm.");
  CHECK(messages[2]["content"][0]["content"] == "3");
}

TEST_CASE("a request above Anthropic's input tokens a minute is too long, but only once waiting has not helped") {
  const std::string limit = GENERATE("the rate limit for your organization (d1f8a929-344a) of 1,000",
                                     "your organization's rate limit of 1,000");
  const auto refusal = [&](const std::string& unit) {
    return claude_fails(429, "rate_limit_error", "This request would exceed " + limit + " " + unit + " per minute.");
  };
  const auto ask = [](const ModelServer& server, std::size_t bytes) -> std::int64_t {
    pd::ModelOptions options = server.options();
    options.retry.rate_limit_time = pd::Duration(1);
    try {
      pd::Runner<>(pd::Anthropic(options)).run(pd::agent<"reader">({}), std::string(bytes, 'x'));
      return 0;
    } catch (const pd::ContextLengthError& error) {
      return error.token_limit().value_or(0);
    } catch (const pd::ModelServerError& error) {
      return error.status();
    }
  };
  const auto always = [&](const std::string& unit) {
    return ModelServer([step = refusal(unit)](const support::ReceivedRequest&) { return step; });
  };
  CHECK(ask(always("input tokens"), 50'000) == 1000);
  CHECK(ask(always("input tokens"), 3) == 429);
  CHECK(ask(always("output tokens"), 50'000) == 429);
  // Most of this one may be cached.
  CHECK(ask(ModelServer{refusal("input tokens"), script::say("Done.")}, 50'000) == 0);
}

TEST_CASE("Anthropic's errors are typed, name the request and hide the key") {
  const auto always = [](const support::ServerStep& step) {
    return ModelServer([step](const support::ReceivedRequest&) { return step; });
  };
  const auto ask = [](const ModelServer& server) { return Asker{}.ask(pd::Anthropic(server.options())); };
  const ModelServer wrong_key = always(claude_fails(401, "authentication_error", "invalid x-api-key sk-scripted-key"));
  CHECK_THROWS_MATCHES(ask(wrong_key), pd::ModelServerError,
                       Catch::Matchers::MessageMatches(support::contains("401") && support::contains("req_77") &&
                                                       !support::contains("sk-scripted-key")));
  CHECK(wrong_key.requests().size() == 1);
  CHECK_ERROR(ask(always(claude_fails(200, "overloaded_error", "Overloaded"))), pd::ModelServerError, "529");
  CHECK_THROWS_AS(ask(always(claude_fails(413, "request_too_large", "Request exceeds the maximum size"))),
                  pd::ContextLengthError);
  try {
    ask(always(claude_fails(400, "invalid_request_error", "prompt is too long: 210000 tokens > 200000 maximum")));
    FAIL("no error");
  } catch (const pd::ContextLengthError& error) {
    CHECK(error.token_limit() == 200'000);
  }
  for (const char* blocks : {"[7]", R"([{"type":"text"}])", R"([{"type":"tool_use","name":"add"}])", "{}"}) {
    CHECK_THROWS_AS(ask(always(claude_says(blocks, "end_turn", false))), pd::MalformedReplyError);
  }
  const std::string stray = R"({"type":"content_block_delta","index":9,"delta":{"type":"text_delta","text":"x"}})";
  CHECK_ERROR(ask(always(fault::events({begin_event, stray}))), pd::MalformedReplyError, "belongs to no block");
  CHECK_ERROR(ask(always(claude_says(Json(16'385, {{"type", "n"}}).dump(), "end_turn", false))),
              pd::MalformedReplyError, "more than 16384 blocks");
}

TEST_CASE("a stream of Anthropic's with any one value damaged gives a reply or a typed error") {
  const Json message = Json::parse(R"({"id":"m","stop_reason":"tool_use","usage":{"output_tokens":3},"content":[
    {"type":"thinking","thinking":"a b","signature":"s"},{"type":"server_tool_use","id":"s","name":"n","input":{"a":1}},
    {"type":"text","text":"c","citations":[{"url":"u"}]},{"type":"tool_use","id":"t","name":"add","input":{"a":1}}]})");
  Json events;
  for (const std::string& event : support::anthropic::events_of(message)) {
    events.push_back(Json::parse(event.substr(event.find('{'))));
  }
  std::vector<support::ServerStep> steps;
  const Json leaves = events.flatten();
  std::mt19937 random(1);
  const Json junk = Json::parse(R"([null, -1, 1e30, "", "text", [], [7], {}, true])");
  for (const auto& leaf : leaves.items()) {
    Json damaged = events;
    const Json::json_pointer place(leaf.key());
    damaged[random() % 3 == 0 ? place.parent_pointer() : place] = junk[random() % junk.size()];
    Strings data;
    for (const Json& event : damaged) data.push_back(event.dump());
    steps.push_back(fault::events(data));
  }
  std::size_t replies = 0;
  for (const support::ServerStep& step : steps) {
    const ModelServer server([&](const support::ReceivedRequest&) { return step; });
    pd::ModelOptions options = server.options();
    options.retry.max_retries = 0;
    try {
      replies += Asker{.stream = true}.ask(pd::Anthropic(options)).items.size() == 4 ? 1U : 0U;
    } catch (const pd::ModelError& error) {
      CHECK(std::string(error.what()).find("reply") != std::string::npos);
    }
  }
  CHECK(replies > 0);
  CHECK(replies < steps.size());
}

TEST_CASE("thinking that a model binds goes back only while all that came before it is unchanged") {
  const ModelServer server([thoughts = std::make_shared<int>()](const support::ReceivedRequest&) {
    return support::ServerStep(script::think(std::to_string(++*thoughts)) + support::call_add());
  });
  pd::ModelOptions options = server.options();
  options.server = pd::ServerKind::anthropic;
  const bool binds = GENERATE(false, true);
  options.model = binds ? "claude-opus-5-5" : "claude-opus-5";
  const pd::Anthropic model(options);
  Asker asker{.instructions = "Add.", .tools = {&add_tool}};
  const auto thoughts_sent = [&] {
    asker.answer_calls(asker.ask(model));
    const Json request = server.requests().back().json();
    std::string sent;
    for (const Json& message : request["messages"]) sent += message["content"][0].value("thinking", "");
    return sent;
  };
  CHECK(thoughts_sent().empty());
  CHECK(thoughts_sent() == "1");
  CHECK(thoughts_sent() == "12");
  asker.instructions = "Add, as another agent.";
  CHECK(thoughts_sent() == (binds ? "" : "123"));
  std::vector<pd::Item> restored;
  for (const pd::Item& item : asker.history) restored.push_back(pd::Item::from_json(Json::parse(item.stored())));
  asker.history = pd::History(restored);
  CHECK(thoughts_sent() == (binds ? "4" : "1234"));
  restored.front() = pd::Message{.text = "A summary."};
  asker.history = pd::History(restored);
  CHECK(thoughts_sent() == (binds ? "" : "1234"));
}

TEST_CASE("a run gets past a gateway that refuses Claude's bound thinking after a handoff") {
  const ModelServer server([](const support::ReceivedRequest& request) -> support::ServerStep {
    const auto holds = [&](const char* text) { return request.body.find(text) != std::string::npos; };
    if (!holds("Be second.")) return script::think("Pass it on.") + script::call("transfer_to_second", "{}");
    if (!holds("Pass it on.")) return script::say("Taken.");
    return claude_fails(400, "invalid_request_error", "messages.1.content.0: Invalid `signature` in `thinking` block.");
  });
  const pd::Team team{pd::agent<"first">({}, pd::handoff<"second">),
                      pd::agent<"second">({.instructions = "Be second."})};
  CHECK(pd::Runner<>(pd::Anthropic(server.options())).run(team, "Go.").final_output == "Taken.");
  CHECK(server.requests().back().json()["messages"][1]["content"][0]["type"] == "tool_use");
}

TEST_CASE("a conversation moves between Anthropic and OpenAI by a fallback") {
  const ModelServer claude{script::think("Mine.") + support::call_add(), claude_fails(529, "overloaded_error", "Busy"),
                           script::say("Six.")};
  const ModelServer other{script::think("Theirs.") + support::call_add()};
  pd::ModelOptions options = claude.options();
  options.retry.max_retries = 0;
  const pd::Fallback model{pd::Anthropic(options), pd::OpenAI(other.options())};
  CHECK(pd::Runner<>(model).run(pd::agent<"adder">({}, support::add_tool()), "Go.").final_output == "Six.");
  CHECK(support::openai_request_fault(other.requests().back()) == support::no_fault);
  CHECK_THAT(other.requests().back().body, !support::contains("Mine."));
  CHECK_THAT(claude.requests().back().body, support::contains("Mine.") && !support::contains("Theirs."));
}

TEST_CASE("a real llama.cpp server calls a tool and takes its result on its Messages endpoint", "[llama]") {
  const support::LlamaServer server(support::LlamaServer::Habit::brief);
  for (const bool stream : {false, true}) {
    CAPTURE(stream);
    const pd::Anthropic model(server.options());
    Asker asker{.settings = {.max_output_tokens = 2000, .tool_choice = pd::ToolChoice::named("add")},
                .instructions = "Add.",
                .tools = {&patch_tool, &add_tool},
                .stream = stream};
    const auto called = asker.ask(model);
    CHECK(called.stop_reason == pd::StopReason::complete);
    REQUIRE(calls_in(called).size() == 1);
    const auto* call = called.items.back().as<pd::ToolCall>();
    CHECK(call->name == "add");
    CHECK(Json::parse(call->arguments).contains("a"));
    CHECK(called.usage.output_tokens > 0);
    if (stream) CHECK(asker.joined<pd::ArgumentsDelta>() == call->arguments);

    // The server cannot see images, and would drop a document without a word.
    asker.answer_calls(called, {pd::Attachment::image("image/png", "png"),
                                pd::Attachment::file("a.txt", "text/plain", std::string(1000, 'x'))});
    asker.settings = {};
    const auto answered = asker.ask(model);
    CHECK(answered.stop_reason == pd::StopReason::complete);
    CHECK(answered.usage.input_tokens > called.usage.input_tokens + 1000);

    Asker too_long{.instructions = std::string(support::LlamaServer::context_tokens, 'x'), .stream = stream};
    CHECK_THROWS_AS(too_long.ask(model), pd::ContextLengthError);
    CHECK_ERROR(Asker{.tools = {&search_tool}}.ask(model), pd::UserError, "hosted tool");
  }
  CHECK_ERROR(Asker{}.ask(pd::Anthropic({.base_url = server.url(), .api_key = "wrong-key"})), pd::ModelServerError,
              "401");
}
