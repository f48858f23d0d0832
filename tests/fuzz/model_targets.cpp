// The readers of model replies. An input's first byte picks the API, and the rest is a body or an event stream.

#include <array>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <paddock/detail/models/anthropic/reply.hpp>
#include <paddock/detail/models/anthropic/request.hpp>
#include <paddock/detail/models/chat_reply.hpp>
#include <paddock/detail/models/chat_request.hpp>
#include <paddock/detail/models/gemini/reply.hpp>
#include <paddock/detail/models/gemini/request.hpp>
#include <paddock/detail/models/responses_reply.hpp>
#include <paddock/detail/models/responses_request.hpp>
#include <paddock/detail/models/wire_format.hpp>

#include "fuzz/targets.hpp"

namespace fuzz {
namespace model_replies {

namespace pd = paddock;
namespace detail = pd::detail;

struct Api {
  decltype(detail::WireFormat::make_reader) make_reader;
  decltype(detail::WireFormat::write) write;
  std::string_view model;
};

constexpr std::array<Api, 4> apis{{
    {detail::make_reply_reader<detail::ResponsesReader>, detail::write_responses_request, "gpt-5.6"},
    {detail::make_reply_reader<detail::ChatReader>, detail::write_chat_request, "gpt-5.6"},
    {detail::make_reply_reader<detail::anthropic::Reader>, detail::anthropic::write_request, "claude-sonnet-4-5"},
    {detail::make_reply_reader<detail::gemini::Reader>, detail::gemini::write_request, "gemini-3-flash"},
}};

std::optional<pd::ModelResponse> read_reply(const Api& api, std::string_view bytes) try {
  const auto reader = api.make_reader([](const pd::ModelEvent&) {});
  if (bytes.starts_with('{')) return reader->read_body(detail::parse_json(bytes));
  bool ended = false;
  detail::SseParser().feed(bytes, [&](const detail::SseEvent& event) { ended = ended || reader->read_event(event); });
  return reader->end_stream();
} catch (const detail::ServerFault&) {
  return std::nullopt;
} catch (const pd::JsonError&) {
  return std::nullopt;
} catch (const pd::HttpError&) {
  return std::nullopt;
}

/// The conversation after `reply`, as it is once it has been stored and loaded.
pd::History history_after(const pd::ModelResponse& reply) {
  std::vector<pd::Item> items{pd::Message{.text = "Go."}};
  for (const pd::Item& item : reply.items) {
    items.push_back(pd::Item::from_json(detail::parse_json(item.stored())));
    const auto* message = item.as<pd::Message>();
    if (message == nullptr) continue;
    for (const pd::Citation& citation : message->citations) {
      promise(citation.begin <= citation.end && citation.end <= message->text.size(), "a citation lies in its text");
    }
  }
  items.emplace_back(pd::Message{.text = "Go on."});
  return pd::History(detail::with_calls_answered(items));
}

void check_next_request(const Api& api, const pd::History& history) {
  const pd::ModelSettings settings;
  const pd::ModelRequest request{.input = history, .settings = settings};
  try {
    const detail::RequestBody body =
        api.write({request, api.model, {.no_custom_tools = true, .parses_arguments = true}});
    std::string text;
    for (const std::string_view piece : body.pieces()) text += piece;
    promise(pd::Json::accept(text), "the next request is JSON, on every API");
  } catch (const pd::UserError& error) {
    promise(*error.what() != '\0', "an API says why it cannot take a history");
  }
}

bool check(std::string_view bytes) {
  if (bytes.empty()) return false;
  const auto reply = read_reply(apis.at(static_cast<unsigned char>(bytes.front()) % apis.size()), bytes.substr(1));
  if (!reply) return false;
  const pd::History history = history_after(*reply);
  for (const Api& api : apis) check_next_request(api, history);
  return true;
}

std::vector<std::string> seeds() {
  return {
      R"(0{"output":[{"type":"message","role":"assistant","content":[{"type":"output_text","text":"né","annotations":[)"
      R"({"type":"url_citation","url":"u","start_index":0,"end_index":2}]}]},)"
      R"({"type":"function_call","call_id":"c","name":"f","arguments":"{}"}]})",
      R"(1data: {"choices":[{"delta":{"content":"a","reasoning_details":[{"type":"reasoning.text","text":"t"}],)"
      R"("tool_calls":[{"id":"c","function":{"name":"f","arguments":"{}"}}]},"finish_reason":"tool_calls"}]})"
      "\n\n",
      R"(2{"type":"message","content":[{"type":"thinking","thinking":"t","signature":"s"},)"
      R"({"type":"text","text":"a","citations":[{"type":"web_search_result_location","url":"u"}]},)"
      R"({"type":"tool_use","id":"c","name":"f","input":{}}],"stop_reason":"tool_use"})",
      R"(3data: {"candidates":[{"content":{"parts":[{"text":"né"},{"functionCall":{"name":"f","args":{}},)"
      R"("thoughtSignature":"s"}]},"groundingMetadata":{"groundingChunks":[{"web":{"uri":"u"}}],"groundingSupports":[)"
      R"({"segment":{"endIndex":3},"groundingChunkIndices":[0]}]},"finishReason":"STOP"}]})"
      "\n\n"};
}

}  // namespace model_replies

Targets model_targets() { return {{"model-replies", {model_replies::check, model_replies::seeds}}}; }

}  // namespace fuzz
