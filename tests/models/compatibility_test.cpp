// Rate limits, long replies, odd JSON, citations and foreign histories, on Responses and Chat Completions.

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <random>
#include <string>
#include <vector>

#include <paddock/models/fallback.hpp>

#include "models/asking.hpp"
#include "support/agents.hpp"

using namespace asking;
using namespace std::chrono_literals;

namespace {

const std::string replacement_character = "\xEF\xBF\xBD";

/// `text` is put into the JSON as it is.
std::string text_delta(bool chat, const std::string& text) {
  return chat ? R"({"choices":[{"delta":{"content":")" + text + R"("}}]})"
              : R"({"type":"response.output_text.delta","delta":")" + text + R"("})";
}

std::string completed_with(const std::string& item) {
  return R"({"type":"response.completed","response":{"output":[)" + item + "]}}";
}

support::ServerStep streamed_text(bool chat, const std::vector<std::string>& pieces) {
  std::vector<std::string> events;
  std::string whole;
  for (const std::string& piece : pieces) {
    events.push_back(text_delta(chat, piece));
    whole += piece;
  }
  events.push_back(chat ? R"({"choices":[{"delta":{},"finish_reason":"stop"}]})"
                        : completed_with(R"({"type":"message","role":"assistant","content":")" + whole + R"("})"));
  return fault::events(events);
}

pd::ModelOptions without_pauses(const ModelServer& server) {
  auto options = server.options();
  options.retry.first_backoff_time = options.retry.max_backoff_time = 0ms;
  return options;
}

bool is_streamed(const support::ReceivedRequest& request) { return request.json().value("stream", false); }

std::string cited_part(const std::string& text, const pd::Citation& citation) {
  return text.substr(citation.begin, citation.end - citation.begin);
}

/// A history as Claude and Gemini leave it, with a call for each of `ids`.
pd::History foreign_history(const std::vector<std::string>& ids) {
  std::vector<pd::Item> items{pd::Message{.text = "Go."},
                              pd::Item(pd::Reasoning{"Hm."}).with_extra({{"anthropic", {{"signature", "sealed"}}}}),
                              pd::Item::from_json({{"type", "anthropic.server_tool_use"}, {"id", "sealed"}}),
                              pd::Item::from_json({{"type", "gemini.executableCode"}, {"code", "sealed"}})};
  for (const std::string& id : ids) {
    items.emplace_back(pd::Message{.role = pd::Role::assistant, .text = "Adding."});
    items.push_back(pd::Item(pd::ToolCall{id, "add", "{}"}).with_extra({{"gemini", {{"signature", "sealed"}}}}));
  }
  for (const std::string& id : ids) items.emplace_back(pd::ToolResult{id, "done"});
  items.emplace_back(pd::Message{.text = "Go on."});
  return pd::History(items);
}

/// The ids of a request's calls, which must be those of its results.
std::vector<std::string> call_ids_in(const support::ReceivedRequest& request) {
  std::vector<std::string> calls;
  std::vector<std::string> results;
  const Json body = request.json();
  for (const Json& item : body.at(body.contains("input") ? "input" : "messages")) {
    for (const Json& call : item.value("tool_calls", Json())) calls.push_back(call.at("id"));
    if (item.contains("tool_call_id")) results.push_back(item.at("tool_call_id"));
    if (item.contains("call_id")) (item.contains("output") ? results : calls).push_back(item.at("call_id"));
  }
  CHECK(calls == results);
  return calls;
}

/// The first letter of each message's role.
std::string roles_in(const support::ReceivedRequest& request) {
  std::string roles;
  const Json body = request.json();
  for (const Json& message : body.at("messages")) roles += message.at("role").get<std::string>().front();
  return roles;
}

}  // namespace

TEST_CASE("a rate limit is waited out by default, and leaves the retries to other errors") {
  std::vector<support::ServerStep> steps(20, fault::status(429, "Try again in 1ms."));
  steps.insert(steps.end(), 4, fault::status(500));
  steps.emplace_back(script::say("hi"));
  const ModelServer server(steps);
  CHECK(final_text(Asker{}.ask(pd::OpenAI(without_pauses(server)))) == "hi");

  const pd::RetryPolicy usual;
  CHECK(usual.rate_limit_time > 1min);
  CHECK(usual.max_retries == 4);
}

TEST_CASE("the wait for a rate limit is bounded") {
  std::string message = "Slow down.";
  const ModelServer server([&](const auto&) { return fault::status(429, message); });
  auto options = without_pauses(server);
  std::size_t expected = 5;
  SECTION("by a count") { expected = pd::limits::rate_limit_retries + 1; }
  SECTION("by its time") { options.retry.rate_limit_time = 0s; }
  SECTION("by an account without money") { message = "Insufficient balance."; }
  SECTION("by a count below the default") {
    options.retry.max_retries -= GENERATE(1, 4);
    expected = static_cast<std::size_t>(options.retry.max_retries) + 1;
  }
  CHECK_ERROR(Asker{}.ask(pd::OpenAI(options)), pd::ModelServerError, message);
  CHECK(server.requests().size() == expected);
}

TEST_CASE("only the last model of a fallback waits out a rate limit") {
  const ModelServer first([](const auto&) { return fault::status(429); });
  std::vector<support::ServerStep> steps(9, fault::status(429));
  steps.emplace_back(script::say("hi"));
  const ModelServer last(steps);
  CHECK(final_text(Asker{}.ask(pd::Fallback{pd::OpenAI(without_pauses(first)), pd::OpenAI(without_pauses(last))})) ==
        "hi");
  CHECK(first.requests().size() == 5);
}

TEST_CASE("a reply that may be long is streamed, though nobody wants its deltas") {
  const Wire wire{.chat = GENERATE(false, true)};
  const ModelServer server([](const auto&) { return script::say("hi").with_usage(3, 2); });
  const auto streams = [&](const pd::ModelSettings& settings, pd::Duration idle_timeout = 10min) {
    auto options = server.options();
    options.http.idle_timeout = idle_timeout;
    Asker asker{.settings = settings};
    CHECK(asker.ask(wire.client(options)).usage.total_tokens() == 5);
    CHECK(asker.events.empty());
    return is_streamed(server.requests().back());
  };
  CHECK_FALSE(streams({}));
  CHECK_FALSE(streams({.max_output_tokens = 500, .reasoning_effort = pd::ReasoningEffort::high}));
  CHECK(streams({.reasoning_effort = pd::ReasoningEffort::high}));
  CHECK(streams({.max_output_tokens = 100'000}));
  CHECK(streams({.model = "gpt-5-pro"}));
  CHECK(streams({}, 1min));
}

TEST_CASE("after a silent attempt, that model's replies are streamed") {
  const Wire wire{.chat = GENERATE(false, true)};
  const bool may_retry = GENERATE(false, true);
  const ModelServer server([](const support::ReceivedRequest& request) {
    return is_streamed(request) ? support::ServerStep(script::say("hi")) : fault::stall();
  });
  auto options = server.options();
  options.http.idle_timeout = 400ms;
  options.retry.max_retries = may_retry ? 4 : 0;
  const pd::AnyModel model = wire.client(options);
  const auto ask = [&] { return final_text(Asker{.settings = {.max_output_tokens = 5}}.ask(model)); };
  if (may_retry) {
    CHECK(ask() == "hi");
  } else {
    CHECK_THROWS_AS(ask(), pd::ModelTimeoutError);
  }
  CHECK(ask() == "hi");
  CHECK(std::ranges::count(server.requests(), false, is_streamed) == 1);
}

TEST_CASE("a server that refuses to stream is asked plainly for a long reply") {
  const ModelServer server([](const support::ReceivedRequest& request) {
    if (!is_streamed(request)) return support::ServerStep(script::say("hi"));
    return fault::raw(400, R"({"error":{"message":"Verify your organization.","param":"stream"}})");
  });
  const pd::OpenAI model(server.options());
  for (int i = 0; i < 2; ++i) CHECK(final_text(Asker{.settings = {.model = "o3-pro"}}.ask(model)) == "hi");
  CHECK(server.requests().size() == 3);
}

TEST_CASE("a lone surrogate becomes U+FFFD, and a pair stays whole wherever the deltas split it") {
  const Wire wire{.chat = GENERATE(false, true), .stream = true};
  const std::vector<std::string> units{"\\ud83d", "\\uDE00", "a", "\\\\ud83d", "\\\""};
  std::minstd_rand random(7);
  std::vector<support::ServerStep> steps;
  std::vector<std::string> expected(60);
  for (std::string& text : expected) {
    std::vector<std::string> pieces{"x"};
    text = "x";
    for (std::size_t i = 0, last = 2; i < 8; ++i) {
      const std::size_t unit = random() % 3 == 0 ? random() % units.size() : random() % 2;
      if (random() % 2 == 0) pieces.emplace_back();
      pieces.back() += units[unit];
      if (unit == 1 && last == 0) {
        text.replace(text.size() - replacement_character.size(), replacement_character.size(), "😀");
      } else {
        text += unit < 2 ? replacement_character : Json::parse('"' + units[unit] + '"').get<std::string>();
      }
      last = unit;
    }
    steps.push_back(streamed_text(wire.chat, pieces));
  }
  const ModelServer server(steps);
  const pd::AnyModel model = wire.client(server.options());
  for (const std::string& text : expected) {
    Asker asker{.stream = true};
    CHECK(final_text(asker.ask(model)) == text);
    CHECK(asker.joined<pd::TextDelta>() == text);
  }
}

TEST_CASE("a lone surrogate within a call's arguments becomes U+FFFD") {
  const Wire wire{.chat = GENERATE(false, true)};
  const std::string call = R"("name":"add","arguments":"{\"a\":\"\\ud83d \ud83d\"}")";
  const ModelServer server{
      fault::raw(200, wire.chat ? R"({"choices":[{"message":{"tool_calls":[{"id":"c","function":{)" + call + "}}]}}]}"
                                : R"({"output":[{"type":"function_call","call_id":"c",)" + call + "}]}")};
  const auto response = Asker{}.ask(wire.client(server.options()));
  CHECK(Json::parse(response.items.at(0).as<pd::ToolCall>()->arguments).at("a") ==
        replacement_character + " " + replacement_character);
  CHECK(pd::decode<std::string>(R"("\ude00")") == replacement_character);
}

TEST_CASE("JSON with too many values for its size is refused, and big real data is not") {
  std::string flood = "[";
  for (std::size_t i = 0; i < 2 * pd::limits::json_values; ++i) flood += "{},";
  const ModelServer server{fault::raw(200, flood + "{}]")};
  CHECK_ERROR(Asker{}.ask(pd::OpenAI(server.options())), pd::MalformedReplyError, "limits::json_values");

  const std::string part = flood.substr(0, flood.size() / 4 / 3 * 3 + 1) + "{}]";
  const std::string event = R"({"choices":[{"delta":{"reasoning_details":[{"data":)" + part + "}]}}]}";
  const ModelServer streaming{fault::events({event, event, event})};
  CHECK_ERROR(Asker{}.ask(pd::ChatCompletions(streaming.options())), pd::MalformedReplyError, "its events hold more");

  // As many values in a larger text pass the limit, so the parser gets to the fault at the start.
  const std::string roomy =
      "x" + flood + std::string(pd::limits::json_values * pd::limits::json_bytes_per_value * 3, ' ');
  CHECK_ERROR(pd::decode<std::string>(roomy), pd::JsonError, "error at byte 1");
  CHECK(pd::decode<std::string>('"' + flood + '"').size() == flood.size());
}

TEST_CASE("a wrong base URL gives a message that names the path tried, and the version") {
  const Wire wire{.chat = GENERATE(false, true)};
  const auto step = GENERATE(fault::raw(404, ""), fault::status(404, "No such model route."), fault::status(405),
                             fault::raw(200, "<html>Welcome</html>", "Content-Type: text/html\r\n"));
  const ModelServer server{step};
  const std::string origin = server.url().substr(0, server.url().rfind('/'));
  auto options = server.options();
  options.base_url = origin + "/?key=in-the-query";
  CHECK_THROWS_WITH(Asker{}.ask(wire.client(options)),
                    support::contains(origin + (wire.chat ? "/chat/completions" : "/responses")) &&
                        support::contains(origin + "/v1") && !support::contains("in-the-query"));
}

TEST_CASE("OpenRouter's error gives the provider's own, with its meaning") {
  const Json inner{{"error", {{"message", "Too much for sk-scripted-key."}, {"code", "context_length_exceeded"}}}};
  const Json outer{{"code", 400},
                   {"message", "Provider returned error"},
                   {"metadata", {{"provider_name", "Azure"}, {"raw", GENERATE_COPY(inner, Json(inner.dump()))}}}};
  const ModelServer server{GENERATE_COPY(fault::raw(400, Json{{"error", outer}}.dump()),
                                         fault::raw(200, Json{{"choices", {{{"error", outer}}}}}.dump()))};
  CHECK_ERROR(Asker{}.ask(pd::ChatCompletions(server.options())), pd::ContextLengthError,
              "Provider returned error (Azure): Too much for [redacted].");
}

TEST_CASE("annotations become citations whose ranges are in bytes") {
  const std::string notes = R"([
      {"type":"url_citation","url":"https://a.example","title":"A","start_index":2,"end_index":4},
      {"type":"file_citation","file_id":"f","filename":"b.txt","index":1},
      {"type":"container_file_citation","file_id":"c","filename":"c.csv","start_index":-3,"end_index":99},
      {"type":"file_path","file_id":"made","index":0}, 7])";
  Json item = Json::parse(R"({"type":"message","role":"assistant","content":[{"text":"é "},{"text":"😀 né!"}]})");
  std::vector<std::string> events;
  if (GENERATE(false, true)) {
    item["content"][1]["annotations"] = Json::parse(notes);
  } else {
    for (const Json& note : Json::parse(notes)) {
      events.push_back(
          Json{{"type", "response.output_text.annotation.added"}, {"content_index", 1}, {"annotation", note}}.dump());
    }
  }
  events.push_back(Json{{"type", "response.output_item.done"}, {"item", item}}.dump());
  events.push_back(completed_with(""));
  const ModelServer server{fault::events(events)};
  const pd::Item message = Asker{.stream = true}.ask(pd::OpenAI(server.options())).items.at(0);
  const std::vector<pd::Citation> expected{{.begin = 8, .end = 11, .url = "https://a.example", .title = "A"},
                                           {.begin = 7, .end = 7, .file_id = "f", .title = "b.txt"},
                                           {.begin = 3, .end = 12, .file_id = "c", .title = "c.csv"}};
  CHECK(message.as<pd::Message>()->citations == expected);
  CHECK(pd::Item::from_json(Json::parse(message.stored())).as<pd::Message>()->citations == expected);
  CHECK(pd::detail::without_server_id(message).as<pd::Message>()->citations == expected);
}

TEST_CASE("a result has its answer's citations, which a saved run keeps") {
  const ModelServer server{
      fault::events({R"({"choices":[{"delta":{"annotations":[{"type":"url_citation","url_citation":)"
                     R"({"url":"https://a.example","title":"A","content":"Said.","start_index":2,"end_index":5}}]}}]})",
                     text_delta(true, "é o"), text_delta(true, "né."), "[DONE]"})};
  auto result = pd::Runner<>(pd::ChatCompletions(server.options())).run(pd::agent<"guide">({}), "Go.");
  REQUIRE(result.citations().size() == 1);
  CHECK(cited_part(result.final_output, result.citations()[0]) == "oné");
  CHECK(result.citations()[0].quote == "Said.");
  CHECK(std::ranges::equal(pd::RunState::from_json(result.to_json()).citations(), result.citations()));
  CHECK_ERROR(script::say("hi", {{.begin = 1, .end = 3}}), pd::UserError, "does not fit");
}

TEST_CASE("masking hides a secret in citations, and keeps their ranges on their words") {
  const pd::Secret secret("sk-0123456789abcdefghijklmnop");
  const std::string& key = secret.reveal();
  const std::string text = "one " + key + " two " + key + " three";
  const auto note = [&](std::size_t begin, std::size_t end) {
    return Json{{"type", "url_citation"},
                {"url", "https://a.example/" + key},
                {"title", key},
                {"start_index", begin},
                {"end_index", end}};
  };
  const std::size_t two = text.find("two");
  const Json notes{note(0, 4), note(two, two + 3), note(6, two + 6), note(text.size() - 5, text.size())};
  const pd::ScriptedModel model{
      script::item(
          pd::Item::from_json({{"role", "assistant"}, {"content", {{{"text", text}, {"annotations", notes}}}}})),
      script::item(
          script::say("Clean.", {{.end = 5, .quote = key}}).response.items[0].with_extra({{"anthropic", {key}}}))};
  const pd::Runner<> runner(model);
  const auto result = runner.run(pd::agent<"guide">({}), "Go.");
  std::vector<std::string> parts;
  for (const pd::Citation& citation : result.citations()) parts.push_back(cited_part(result.final_output, citation));
  CHECK(parts == std::vector<std::string>{"one ", "two", "[redacted] two [redacted]", "three"});
  CHECK_THAT(result.to_json(), !support::contains(key) && support::contains("https://a.example/[redacted]"));

  const auto second = runner.run(pd::agent<"guide">({}), "Go.");
  CHECK(std::ranges::equal(second.citations(), std::vector<pd::Citation>{{.end = 5, .quote = "[redacted]"}}));
  CHECK_THAT(second.to_json(), !support::contains(key));
}

TEST_CASE("a history from Claude or Gemini is sent as each server takes it") {
  const Wire wire{.chat = GENERATE(false, true)};
  const std::string long_id(70, 'a');
  const ModelServer server{script::say("hi")};
  Asker{.history = foreign_history({"toolu_01A", long_id + "1", long_id + "2", "a b/é", ""})}.ask(
      wire.client(server.options()));
  const auto request = server.requests().at(0);
  CHECK(support::openai_request_fault(request) == support::no_fault);
  CHECK_THAT(request.body, !support::contains("sealed") && !support::contains("Hm."));
  const auto ids = call_ids_in(request);
  REQUIRE(ids.size() == 5);
  CHECK(ids[0] == "toolu_01A");
  CHECK(ids[1] != ids[2]);
  CHECK((ids[3] == "a b/é") == !wire.chat);
  for (const std::string& id : ids) CHECK((!id.empty() && id.size() <= 40));
}

TEST_CASE("a Chat Completions server gets its own odd ids back as they came") {
  const std::string id = "functions.add:0__" + std::string(50, 's');
  const ModelServer server{script::call("add", "{}", id), script::say("hi")};
  const pd::ChatCompletions model(server.options());
  Asker asker;
  asker.answer_calls(asker.ask(model));
  asker.ask(model);
  CHECK(call_ids_in(server.requests().at(1)) == std::vector{id});
}

TEST_CASE("Mistral gets ids of nine letters and digits, and no user's message right after a result") {
  const ModelServer server([](const support::ReceivedRequest& request) {
    if (request.body.find(R"(id":"toolu_)") != std::string::npos) {
      return fault::status(400, "Tool call id was toolu_01A but must be a-z, A-Z, 0-9, with a length of 9.");
    }
    if (roles_in(request).find("tu") == std::string::npos) return support::ServerStep(script::say("hi"));
    return fault::status(400, "Unexpected role 'user' after role 'tool'");
  });
  const bool named = GENERATE(false, true);
  Asker asker{.settings = {.model = named ? "devstral-latest" : "alias"},
              .history = foreign_history({"toolu_01A", "KikbB849t"})};
  asker.ask(pd::ChatCompletions(server.options()));
  CHECK((server.requests().size() == 1) == named);
  const auto ids = call_ids_in(server.requests().back());
  REQUIRE(ids.size() == 2);
  CHECK(ids[0].size() == 9);
  CHECK(ids[1] == "KikbB849t");
  CHECK(roles_in(server.requests().back()) == "uattau");
}

TEST_CASE("a server that takes no message between calls gets the calls last") {
  const ModelServer server([](const support::ReceivedRequest& request) {
    const std::size_t call = request.body.find(R"("type":"function_call")");
    const bool interleaved = request.body.find(R"("role":"assistant")", call) != std::string::npos;
    return interleaved ? fault::status(400, "No tool output found for tool call call-a.")
                       : support::ServerStep(script::say("hi"));
  });
  Asker{.history = foreign_history({"call-a", "call-b"})}.ask(pd::OpenAI(server.options()));
  CHECK(call_ids_in(server.requests().back()) == std::vector<std::string>{"call-a", "call-b"});
  CHECK(server.requests().back().json().at("input").at(2).at("type") == "message");
}
