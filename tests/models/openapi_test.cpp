#include <paddock/detail/io/http/sse.hpp>

#include "models/asking.hpp"

using namespace asking;

TEST_CASE("the validator refuses bodies that depart from the specification") {
  const auto fault_in = [](const char* body) {
    return support::openai_spec().fault("CreateResponse", Json::parse(body));
  };
  CHECK(fault_in(R"({"model":"m","input":[{"role":"user","content":"hi"}]})") == support::no_fault);
  CHECK(fault_in(R"({"max_tokens":50})") == "/max_tokens is not in the schema");
  CHECK_THAT(fault_in(R"({"temperature":3})"), support::contains("/temperature"));
  CHECK_THAT(fault_in(R"({"stream":"yes"})"), support::contains("/stream"));
  CHECK_THAT(fault_in(R"({"reasoning":{"effort":"vast"}})"), support::contains("/reasoning/effort"));
  CHECK_THAT(fault_in(R"({"tools":[{"type":"function","function":{"name":"f"}}]})"), support::contains("/tools/0"));
  CHECK_THAT(fault_in(R"({"input":[{"type":"function_call","name":"f","arguments":"{}"}]})"),
             support::contains("/input/0"));
  CHECK_THAT(fault_in(R"({"context_management":[{"type":"compaction","compact_threshold":9}]})"),
             support::contains("compact_threshold"));
  CHECK(support::openai_request_fault({.target = "/chat/completions", .body = R"({"model":"m"})"}) ==
        "/messages is missing");
}

TEST_CASE("the scripted server's replies fit the specification") {
  FOR_EACH_WIRE(wire);
  auto reply = GENERATE(script::say("a b") + script::call("add"), script::refuse("No."), script::say("a").cut_short());
  // Chat Completions as OpenAI specifies it has neither.
  if (!wire.chat) reply = script::think("Hm.") + script::custom_call("apply_patch", "p") + reply;
  const ModelServer server{reply};
  const Json request{
      {wire.chat ? "messages" : "input", Json::array()}, {"stream", wire.stream}, {"stream_options", {}}};
  const std::string body = pd::detail::HttpClient(server.url()).send({.body = {request.dump()}}).body;
  const support::OpenApi& spec = support::openai_spec();
  if (!wire.stream) {
    CHECK(spec.fault(wire.chat ? "CreateChatCompletionResponse" : "Response", Json::parse(body)) == support::no_fault);
    return;
  }
  int events = 0;
  pd::detail::SseParser().feed(body, [&](const pd::detail::SseEvent& event) {
    if (event.data == "[DONE]") return;
    ++events;
    CHECK(spec.fault(wire.chat ? "CreateChatCompletionStreamResponse" : "ResponseStreamEvent",
                     Json::parse(event.data)) == support::no_fault);
  });
  CHECK(events >= 4);
}
