#include <fstream>

#include <paddock/models/fallback.hpp>

#include "models/asking.hpp"
#include "support/agents.hpp"

namespace endings_test {

using namespace asking;
using support::contains;
using support::Lines;
using support::outline;

script::Reply comment(const std::string& text) {
  return script::item(pd::Message{.role = pd::Role::assistant, .text = text, .commentary = true});
}

/// A Chat Completions reply, which a client takes whether or not it asked for a stream.
support::ServerStep chat_ending(const std::string& reason, bool stream) {
  const Json message{{"role", "assistant"}, {"content", "Half of"}};
  const Json choice{{stream ? "delta" : "message", message}, {"finish_reason", reason}};
  const Json body{{"choices", Json::array({choice})}, {"usage", {{"prompt_tokens", 5}, {"completion_tokens", 2}}}};
  return stream ? fault::events({body.dump(), "[DONE]"}) : fault::raw(200, body.dump());
}

/// Streams if asked to, and keeps the reasons of the retries.
pd::RunOptions noting_retries(Lines& reasons, bool stream) {
  const auto note = [&reasons](const pd::Event& event) {
    if (const auto* retry = std::get_if<pd::Retrying>(&event)) reasons.push_back(retry->reason);
  };
  return {.on_event = note, .deltas = stream};
}

TEST_CASE("a reply without an answer is asked for again on each wire, and leaves no trace in history") {
  FOR_EACH_WIRE(wire);
  const ModelServer server{script::Reply{}, script::say(" \n"),
                           wire.chat ? script::think("Hm.") : comment("I'll look."), script::say("Found it.")};
  Lines reasons;
  const auto result =
      pd::Runner<>(wire.client(server.options())).run(pd::agent<"a">(), "Go.", noting_retries(reasons, wire.stream));
  CHECK(result.final_output == "Found it.");
  CHECK(outline(result.items()) == Lines{"user Go.", "assistant Found it."});
  CHECK(result.usage().requests == 4);
  REQUIRE(reasons.size() == 3);
  CHECK_THAT(reasons[0], contains("empty"));
  CHECK_THAT(reasons[2], contains(wire.chat ? "empty" : "only commentary"));
  CHECK(support::openai_request_fault(server.requests().back()) == support::no_fault);
}

TEST_CASE("a finish_reason that is not known to be normal completes no run") {
  const bool stream = GENERATE(false, true);
  const std::string reason = GENERATE("insufficient_system_resource", "network_error");
  const ModelServer server{chat_ending(reason, stream), script::say("All of it.")};
  Lines reasons;
  const auto result =
      pd::Runner<>(pd::ChatCompletions(server.options())).run(pd::agent<"a">(), "Go.", noting_retries(reasons, stream));
  CHECK(result.final_output == "All of it.");
  CHECK(result.usage().total_tokens() == 7);
  REQUIRE(reasons.size() == 1);
  CHECK_THAT(reasons[0], contains(reason));
}

TEST_CASE("other servers' words for how a reply ended are understood") {
  using pd::StopReason;
  const auto ending = [](const std::string& reason) {
    const ModelServer server{chat_ending(reason, false)};
    return Asker().ask(pd::ChatCompletions(server.options())).stop_reason;
  };
  for (const char* word : {"STOP", "eos", "end_turn", ""}) CHECK(ending(word) == StopReason::complete);
  for (const char* word : {"model_length", "MAX_TOKENS"}) CHECK(ending(word) == StopReason::token_limit);
  for (const char* word : {"sensitive", "content_filter: RECITATION"})
    CHECK(ending(word) == StopReason::content_filter);

  const ModelServer server{
      fault::raw(200, R"({"status":"incomplete","incomplete_details":{"reason":"busy"},"output":[]})")};
  const pd::ModelResponse response = Asker().ask(pd::OpenAI(server.options()));
  CHECK(response.stop_reason == StopReason::interrupted);
  CHECK(response.stop_detail == "busy");
}

TEST_CASE("a fallback takes over from a server that ends its reply early, and both are counted") {
  const pd::ScriptedModel first{script::say("Ha").cut_short(pd::StopReason::interrupted).with_usage(3, 1)};
  const pd::Fallback model{first, pd::ScriptedModel{script::say("Whole.").with_usage(3, 2)}};
  const auto result = pd::Runner<>(model).run(pd::agent<"a">(), "Go.");
  CHECK(result.final_output == "Whole.");
  CHECK(result.usage() == pd::Usage{.requests = 2, .input_tokens = 6, .output_tokens = 3});
}

TEST_CASE("every reply that a live server ended normally is taken at the first request") {
  const std::string file =
      GENERATE("cerebras-chat", "deepseek-chat", "deepseek-responses", "gemini-chat", "groq-chat", "mistral-chat",
               "ollama-chat", "openai-chat", "openai-responses", "openrouter-chat", "openrouter-responses", "zai-chat");
  std::ifstream lines(support::shared_file("data/recorded/" + file + ".jsonl"));
  std::vector<Json> exchanges;
  std::vector<support::ServerStep> steps;
  for (std::string line; std::getline(lines, line);) {
    Json exchange = Json::parse(line);
    const Json& reply = exchange.at("reply");
    const std::string body = reply.is_string() ? reply.get<std::string>() : reply.dump();
    // Refused requests, errors within a stream and requests in the background are no endings of a reply.
    const bool reports_error = reply.is_string() && (body.find(R"("error":{)") != std::string::npos);
    if (exchange.at("status") != 200 || reports_error || (reply.is_object() && reply.value("status", "") == "queued"))
      continue;
    steps.push_back(fault::raw(200, body, "Content-Type: " + exchange.at("content_type").get<std::string>() + "\r\n"));
    exchanges.push_back(std::move(exchange));
  }
  REQUIRE(!exchanges.empty());
  const ModelServer server(steps);
  const pd::Runner<> runner(Wire{.chat = file.ends_with("chat")}.client(server.options()));
  for (const Json& exchange : exchanges) {
    CAPTURE(file, exchange.at("case"), exchange.at("turn"));
    const std::string reply = exchange.at("reply").dump();
    try {
      const auto result = runner.run(pd::agent<"a">(), "Go.", {.max_turns = 1, .budget = {.requests = 1}});
      CHECK((result.paused() || !result.final_output.empty()));
    } catch (const pd::MaxTurnsError& error) {
      CHECK(error.state()->items().back().as<pd::ToolResult>() != nullptr);  // the reply held calls
    } catch (const pd::TruncatedReplyError&) {
      CHECK_THAT(reply, contains("length"));
    }
  }
  CHECK(server.requests().size() == exchanges.size());
}

}  // namespace endings_test
