#include <paddock/models/fallback.hpp>

#include "models/asking.hpp"
#include "support/local_service.hpp"

using namespace asking;
using namespace std::chrono_literals;

namespace {

/// The delay that the first retry announces. The wait itself is cancelled.
pd::Duration first_delay(const support::ServerStep& step, Wire wire = {}) {
  const ModelServer server{step};
  std::stop_source source;
  Asker asker{
      .stream = wire.stream, .on_event = [&](const auto&) { source.request_stop(); }, .stop = source.get_token()};
  CHECK_THROWS_AS(asker.ask(wire.client(server.options())), pd::CancelledError);
  return asker.all<pd::Retrying>().at(0).delay;
}

}  // namespace

TEST_CASE("a request rides out 429, 500, a reset and a cut body, and gives each call once") {
  FOR_EACH_WIRE(wire);
  const ModelServer server{fault::reset(), fault::status(429, "slow down"), fault::status(500),
                           fault::cut(script::call("add", R"({"a":1})")), script::call("add", R"({"a":2})")};
  Asker asker{.tools = {&add_tool}, .stream = wire.stream};
  CHECK(calls_in(asker.ask(wire.client(server.options()))) == std::vector<std::string>{R"(add {"a":2})"});
  const auto retries = asker.all<pd::Retrying>();
  REQUIRE(retries.size() == 4);
  CHECK_THAT(retries[1].reason, support::contains("429: slow down"));
  CHECK(retries[3].attempt == 4);
  CHECK((retries[3].delay >= 6ms && retries[3].delay <= 8ms));
  for (const auto& request : server.requests()) CHECK(request.body == server.requests()[0].body);
}

TEST_CASE("a stream that ends cleanly but early is asked for again") {
  const Wire wire{.chat = GENERATE(false, true), .stream = true};
  const std::string partial =
      wire.chat ? R"({"choices":[{"delta":{"tool_calls":[{"function":{"name":"f","arguments":"{"}}]}}]})"
                : R"({"type":"response.output_item.done","item":{"type":"x"}})";
  const ModelServer server{fault::events({partial}), fault::events({partial, "[DONE]"}), fault::events({}),
                           script::say("hi")};
  const auto response = Asker{.stream = true}.ask(wire.client(server.options()));
  CHECK(response.items.size() == 1);
  CHECK(final_text(response) == "hi");
}

TEST_CASE("a retry waits as long as the server asks, in a header or in words") {
  CHECK(first_delay(fault::status(429, "", "Retry-After: 7\r\n")) == 7s);
  CHECK(first_delay(fault::status(429, "Please retry after 6 seconds.")) == 6s);
  CHECK(first_delay(fault::status(429, "Please try again in 1m2.5s.")) == 62500ms);
  CHECK(first_delay(fault::status(429, "Please try again in 250ms.")) == 250ms);
  const std::string error = R"({"code":"rate_limit_exceeded","message":"Try again in 4s."})";
  CHECK(first_delay(fault::events({R"({"type":"response.failed","response":{"error":)" + error + "}}"}),
                    {false, true}) == 4s);
  CHECK(first_delay(fault::events({R"({"type":"error",)" + error.substr(1)}), {false, true}) == 4s);
  CHECK(first_delay(fault::events({R"({"error":)" + error + "}"}), {true, true}) == 4s);

  const ModelServer server{fault::status(503, "", "retry-after-ms: 120\r\n"), script::say("hi")};
  const auto start = std::chrono::steady_clock::now();
  Asker{}.ask(pd::OpenAI(server.options()));
  CHECK(std::chrono::steady_clock::now() - start >= 120ms);
}

TEST_CASE("errors that cannot pass fail at once, with the server's words") {
  FOR_EACH_WIRE(wire);
  const auto check = [&](const support::ServerStep& step, const std::string& text) {
    const ModelServer server{step};
    CHECK_ERROR(Asker{.stream = wire.stream}.ask(wire.client(server.options())), pd::ModelServerError, text);
    CHECK(server.requests().size() == 1);
  };
  check(fault::status(401, "Incorrect API key: sk-scripted-key."), "401: Incorrect API key: [redacted].");
  check(fault::raw(429, R"({"error":{"code":"insufficient_quota","message":"Pay."}})"), "Pay.");
  check(fault::status(429, "Later.", "Retry-After: 121\r\n"), "a wait of 121 s");
  check(fault::status(500, "Final.", "x-should-retry: false\r\n"), "Final.");
  check(fault::raw(400, R"([{"error":{"code":400,"message":"In a list.","status":"INVALID_ARGUMENT"}}])"),
        ": In a list.");
  check(fault::status(400, "Bad.", "x-request-id: req_7\r\n"), "Bad. (request req_7)");
  check(fault::raw(308, "", "Location: /elsewhere\r\n"), "redirects are not followed");
  check(fault::raw(404, "404 page not found"), "is the base URL right");
  check(fault::raw(403, "\x1b[2J<html>"), "<html>");
  check(fault::events({R"({"error":{"code":"invalid_prompt","message":"Flagged."}})"}), "Flagged.");
}

TEST_CASE("an error event in plain words is retried, and so is a 500 with advice that means nothing") {
  const Wire wire{.chat = GENERATE(false, true), .stream = true};
  const ModelServer server{
      fault::raw(200, "event: error\ndata: upstream gone\n\n", "Content-Type: text/event-stream\r\n"),
      fault::status(500, "", "x-should-retry: maybe\r\n"), script::say("hi")};
  Asker asker{.stream = true};
  CHECK(final_text(asker.ask(wire.client(server.options()))) == "hi");
  CHECK_THAT(asker.all<pd::Retrying>().at(0).reason, support::contains("upstream gone"));
}

TEST_CASE("a quoted error is short, printable and free of every credential") {
  const ModelServer server([](const support::ReceivedRequest& request) {
    return fault::raw(
        400, "\x1b" + request.target + Json(request.headers).dump() + std::string(pd::limits::quoted_error_bytes, 'x'));
  });
  const pd::OpenAI model({.base_url = server.url() + "?key=secret-1",
                          .headers = {{"X-Api-Token", "secret-2"}},
                          .token = [] { return "secret-3"; }});
  Asker asker{.settings = {.extra_headers = {{"Cookie", "secret-4"}}}};
  CHECK_THROWS_WITH(asker.ask(model), support::contains("Bearer [redacted]") && !support::contains("secret-") &&
                                          !support::contains("\x1b") &&
                                          !support::contains(std::string(pd::limits::quoted_error_bytes, 'x')));
}

TEST_CASE("each server's way of saying that the context is full is recognised") {
  const std::string body = GENERATE(
      R"({"error":{"message":"Too much.","code":"context_length_exceeded"}})",
      R"({"error":{"code":400,"message":"request (9 tokens) exceeds the available context size (8 tokens), so"}})",
      R"({"object":"error","message":"This model's maximum context length is 4096 tokens.","code":400})",
      R"({"error":"the input length exceeds the context length"})",
      R"([{"error":{"message":"The input token count (9) exceeds the maximum number of tokens allowed (8)."}}])",
      R"({"type":"error","error":{"type":"invalid_request_error","message":"prompt is too long: 9 tokens > 8 maximum"}})");
  const ModelServer server{fault::raw(400, body), fault::raw(500, body), fault::events({body})};
  const pd::ChatCompletions model(server.options());
  CHECK_THROWS_AS(Asker{}.ask(model), pd::ContextLengthError);
  CHECK_THROWS_AS(Asker{}.ask(model), pd::ContextLengthError);
  if (body.starts_with('{')) CHECK_THROWS_AS(Asker{.stream = true}.ask(model), pd::ContextLengthError);
}

TEST_CASE("retries run out, and a stalled server meets its time-out") {
  const ModelServer failing([](const auto&) { return fault::status(503, "busy"); });
  CHECK_ERROR(Asker{}.ask(pd::OpenAI(failing.options())), pd::ModelServerError, "503: busy");
  CHECK(failing.requests().size() == 5);

  const ModelServer stalled{fault::stall(), script::say("Once") + script::hang()};
  auto options = stalled.options();
  options.http.idle_timeout = 200ms;
  Asker asker{.stream = true};
  CHECK_THROWS_AS(asker.ask(pd::OpenAI(options)), pd::ModelTimeoutError);
  CHECK(asker.all<pd::Retrying>().size() == 1);

  options.base_url = "http://127.0.0.1:" + std::to_string(support::free_port());
  CHECK_ERROR(Asker{}.ask(pd::OpenAI(options)), pd::ModelConnectionError, "Connection refused");
}

TEST_CASE("a stored conversation is never given the same input twice") {
  const ModelServer server{fault::raw(400, R"({"error":{"code":"conversation_locked"}})"),
                           fault::cut(script::say("hi"))};
  CHECK_THROWS_AS(Asker{.conversation_id = "c"}.ask(pd::OpenAI(server.options())), pd::ModelConnectionError);
  CHECK(server.requests().size() == 2);

  const ModelServer failing{fault::events({R"({"type":"error","code":"server_error","message":"Midway."})"})};
  const pd::Fallback both{pd::OpenAI(failing.options()), pd::ScriptedModel{script::say("again")}};
  CHECK_ERROR(Asker{.conversation_id = "c"}.ask(both), pd::ModelServerError, "Midway.");
}

TEST_CASE("a stream can be cancelled, and what its callback throws comes out as it is") {
  const Wire wire{.chat = GENERATE(false, true)};
  const ModelServer server([](const auto&) { return script::say("Once") + script::hang(); });
  std::stop_source source;
  Asker stopping{.stream = true, .on_event = [&](const auto&) { source.request_stop(); }, .stop = source.get_token()};
  CHECK_THROWS_AS(stopping.ask(wire.client(server.options())), pd::CancelledError);
  Asker throwing{.stream = true, .on_event = [](const auto&) { throw pd::JsonError("mine"); }};
  CHECK_ERROR(throwing.ask(wire.client(server.options())), pd::JsonError, "mine");
  CHECK(server.requests().size() == 2);
}

TEST_CASE("a fallback answers once the first model's retries are spent, and says who did") {
  const ModelServer first([](const auto&) { return fault::status(503, "busy"); });
  const ModelServer second{script::say("hi")};
  const pd::Fallback model{pd::OpenAI(first.options()),
                           pd::ChatCompletions({.base_url = second.url(), .model = "spare"})};
  Asker asker{.settings = {.model = "large",
                           .temperature = 0.5,
                           .extra_body = {{"secret", 1}},
                           .extra_headers = {{"X-Key", "first"}}},
              .instructions = "Rules."};
  CHECK(asker.ask(model).model == "spare");
  CHECK(first.requests().size() == 5);
  CHECK(first.requests()[0].json()["model"] == "large");
  CHECK(second.requests().at(0).json()["temperature"] == 0.5);
  CHECK_FALSE(second.requests()[0].json().contains("secret"));
  CHECK(first.requests()[0].headers.contains("x-key"));
  CHECK_FALSE(second.requests()[0].headers.contains("x-key"));
  CHECK_THAT(asker.all<pd::Retrying>().back().reason, support::contains("busy; asking the next model"));
  CHECK(model.traits().name == "scripted");
  CHECK_FALSE(model.traits().server_compaction);
}

TEST_CASE("a fallback hides no bad key or bad request, unless told to") {
  const auto failing = [](const auto& error) {
    return pd::ScriptedModel([=](const auto&) { return script::fail(error); });
  };
  const pd::ScriptedModel spare{script::say("hi")};
  const pd::Fallback unauthorised{failing(pd::ModelServerError("key", 401)), spare};
  CHECK_ERROR(Asker{}.ask(unauthorised), pd::ModelServerError, "key");
  CHECK_THROWS_AS(Asker{}.ask(pd::Fallback{failing(pd::ContextLengthError("long", 500)), spare}),
                  pd::ContextLengthError);
  CHECK_ERROR(Asker{}.ask(pd::Fallback{failing(pd::ModelTimeoutError("a")), failing(pd::ModelConnectionError("last"))}),
              pd::ModelConnectionError, "last");
  CHECK(final_text(Asker{}.ask(unauthorised.when([](const pd::ModelError&) { return true; }))) == "hi");
}
