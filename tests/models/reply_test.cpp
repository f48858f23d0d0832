#include <random>

#include "models/asking.hpp"
#include "support/model_replies.hpp"

using namespace asking;

namespace {

std::string call_chunk(const std::string& calls) { return R"({"choices":[{"delta":{"tool_calls":[)" + calls + "]}}]}"; }

pd::ModelResponse read_chat_stream(std::vector<std::string> chunks) {
  chunks.insert(chunks.end(), {R"({"choices":[{"delta":{},"finish_reason":"stop"}]})", "[DONE]"});
  const ModelServer server{fault::events(chunks)};
  return Asker{.stream = true}.ask(pd::ChatCompletions(server.options()));
}

}  // namespace

TEST_CASE("a reply gives its items, usage and deltas on every wire") {
  FOR_EACH_WIRE(wire);
  auto reply = script::think("Let me see.") + script::say("Two calls é.") + script::call("add", R"({"a": 1})", "c1") +
               script::custom_call("apply_patch", "x y", "c2");
  reply.response.usage = {1, 100, 20, 30, 4, 5};
  reply.response.id = "resp_7";
  const ModelServer server{reply};
  Asker asker{.tools = {&add_tool, &patch_tool}, .stream = wire.stream};
  const auto response = asker.ask(wire.client(server.options()));

  const std::string patch = wire.chat ? R"({"patch":"x y"})" : "x y";
  REQUIRE(response.items.size() == 4);
  CHECK(response.items[0].as<pd::Reasoning>()->text == "Let me see.");
  CHECK(response.items[1].as<pd::Message>()->text == "Two calls é.");
  CHECK(calls_in(response) == std::vector<std::string>{R"(add {"a": 1})", "apply_patch " + patch});
  CHECK(response.usage == reply.response.usage);
  CHECK(response.id == "resp_7");
  CHECK(asker.events.empty() == !wire.stream);
  if (!wire.stream) return;
  CHECK(asker.joined<pd::ReasoningDelta>() == "Let me see.");
  CHECK(asker.all<pd::TextDelta>().size() == 3);
  CHECK(asker.joined<pd::ArgumentsDelta>() == R"({"a": 1})" + patch);
  CHECK(asker.all<pd::ArgumentsDelta>().front().call_id == "c1");
  CHECK(asker.all<pd::ArgumentsDelta>().back().tool == "apply_patch");
}

TEST_CASE("refusals and replies that were cut short are returned, with their usage") {
  FOR_EACH_WIRE(wire);
  const ModelServer server{script::refuse("No."), script::say("Once up").cut_short().with_usage(3, 9),
                           script::say("").cut_short(pd::StopReason::content_filter)};
  const pd::AnyModel model = wire.client(server.options());
  Asker asker{.stream = wire.stream};
  CHECK(asker.ask(model).items.at(0).as<pd::Message>()->refusal == "No.");
  const auto cut = asker.ask(model);
  CHECK(cut.stop_reason == pd::StopReason::token_limit);
  CHECK(cut.usage.total_tokens() == 12);
  CHECK(asker.ask(model).stop_reason == pd::StopReason::content_filter);
}

TEST_CASE("calls in a stream are told apart whatever their indexes") {
  const std::vector<std::string> two{R"(f {"n":1})", R"(f {"n":2})"};
  const auto whole = [](const std::string& labels, char n) {
    return call_chunk("{" + labels + R"("function":{"name":"f","arguments":"{\"n\":)" + n + R"(}"}})");
  };
  using Labels = std::pair<std::string, std::string>;
  const auto [first, second] =
      GENERATE(Labels{R"("index":0,"id":"a",)", R"("index":0,"id":"b",)"}, Labels{R"("id":"a",)", R"("id":"b",)"},
               Labels{R"("id":"",)", ""}, Labels{R"("index":0,"id":"a",)", R"("index":1,"id":"a",)"});
  const auto response = read_chat_stream({whole(first, '1'), whole(second, '2')});
  REQUIRE(calls_in(response) == two);
  CHECK(response.items[0].as<pd::ToolCall>()->id != response.items[1].as<pd::ToolCall>()->id);

  CHECK(calls_in(read_chat_stream({call_chunk(R"({"index":0,"id":"a","function":{"name":"f","arguments":"{\"n\""}})"),
                                   call_chunk(R"({"index":1,"id":"b","function":{"name":"f","arguments":"{\"n\""}})"),
                                   call_chunk(R"({"index":0,"id":"a","function":{"name":"f","arguments":":1}"}})"),
                                   call_chunk(R"({"index":1,"function":{"arguments":":2}"}})")})) == two);
}

TEST_CASE("a fragment with arguments and no name goes on with a call, whatever its id") {
  CHECK(calls_in(read_chat_stream({call_chunk(R"({"index":0,"function":{"name":"f","arguments":"{"}})"),
                                   call_chunk(R"({"index":0,"id":"late","function":{"arguments":"}"}})")})) ==
        std::vector<std::string>{"f {}"});
}

TEST_CASE("Chat Completions replies are read in each server's manner") {
  const auto response = read_chat_stream(
      {R"({"id":"","choices":[],"prompt_filter_results":[]})",
       R"({"id":"x","choices":[{"delta":{"reasoning":"Hm.","reasoning_content":"Hm."}}]})",
       R"({"choices":[{"delta":{"content":[{"type":"text","text":"Hi"}],"tool_calls":null}}]})",
       R"({"choices":[{"index":1,"delta":{"content":"another choice"}}]})",
       call_chunk(R"({"id":"a","function":{"name":"f","arguments":{"n":1}}},{"id":"b","function":{"name":"g"}})"),
       R"({"usage":{"prompt_tokens":10,"completion_tokens":2,"total_tokens":50}})"});
  CHECK(response.id == "x");
  CHECK(response.items.at(0).as<pd::Reasoning>()->text == "Hm.");
  CHECK(response.items.at(1).as<pd::Message>()->text == "Hi");
  CHECK(calls_in(response) == std::vector<std::string>{R"(f {"n":1})", "g {}"});
  CHECK(response.usage.output_tokens == 40);
}

TEST_CASE("a server may stream, or not, against the request's wish") {
  const ModelServer server{
      fault::raw(200, R"({"output":[{"type":"message","role":"assistant","content":"a b"}]})", ""),
      fault::raw(200,
                 R"(data: {"type":"response.output_item.done","item":{"role":"assistant","content":"c"}})"
                 "\r\n\r\n"
                 R"(data: {"type":"response.completed","response":{"output":[]}})",
                 "Content-Type: text/event-stream\r\n")};
  const pd::OpenAI model(server.options());
  Asker asker{.stream = true};
  asker.ask(model);
  CHECK(asker.joined<pd::TextDelta>() == "a b");
  CHECK(final_text(Asker{}.ask(model)) == "c");
}

TEST_CASE("malformed, oversized and deeply nested replies are typed errors") {
  const Wire wire{.chat = GENERATE(false, true)};
  const auto check = [&](const std::string& body, const std::string& text) {
    const ModelServer server([&](const auto&) { return fault::raw(200, body); });
    auto options = server.options();
    options.http.max_response_bytes = 200'000;
    CHECK_ERROR(Asker{}.ask(wire.client(options)), pd::MalformedReplyError, text);
    return server.requests().size();
  };
  CHECK(check("<html>", "not valid JSON") == 1);
  CHECK(check(R"({"output":[{"ty)", "ends too soon") == 5);
  check("[]", "it has no");
  check(std::string(pd::limits::json_depth + 1, '['), "nested deeper");
  check(std::string(200'001, ' '), "limit of 200000 bytes");
  check(R"({"output":[{"type":"function_call"}],"choices":[{"message":{"tool_calls":[{}]}}]})", "has no");
  if (!wire.chat) return;
  const Json calls(pd::limits::calls_per_reply + 1, R"({"function":{"name":"f"}})"_json);
  check(R"({"choices":[{"message":{"tool_calls":)" + calls.dump() + "}}]}", "more than 1024 tool calls");
}

TEST_CASE("a reply with any value in any place is read or refused, and nothing worse") {
  FOR_EACH_WIRE(wire);
  const auto reply = script::think("t") + script::say("s") + script::call("add");
  std::mt19937 random(3);
  const Json odd_values = R"([null, -1, 1e300, 18446744073709551615, "", "error", [], [[]], {}, {"a":1}, true])"_json;
  const auto spoil = [&](Json json) {
    Json* place = &json;
    while (place->is_structured() && !place->empty() && random() % 6 != 0) {
      place = &*std::next(place->begin(), static_cast<long>(random() % place->size()));
    }
    *place = odd_values[random() % odd_values.size()];
    return json.dump();
  };
  const ModelServer server([&](const support::ReceivedRequest& request) {
    auto pieces = support::render_reply(reply.response, request).pieces;
    if (!wire.stream) return fault::raw(200, spoil(Json::parse(pieces.front())));
    for (std::string& piece : pieces) {
      piece = piece.substr(piece.find("data: ") + 6);
      if (piece.starts_with('{') && random() % 4 == 0) piece = spoil(Json::parse(piece));
    }
    return fault::events(pieces);
  });
  auto options = server.options();
  options.retry.max_retries = 0;
  const pd::AnyModel model = wire.client(options);
  int refused = 0;
  constexpr int rounds = 200;
  for (int round = 0; round < rounds; ++round) {
    try {
      const pd::Usage usage = Asker{.stream = wire.stream}.ask(model).usage;
      REQUIRE(usage.total_tokens() >= 0);
    } catch (const pd::ModelError&) {
      ++refused;
    }
  }
  CHECK((refused > 0 && refused < rounds));
}
