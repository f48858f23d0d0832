#pragma once

#include <algorithm>
#include <concepts>
#include <functional>
#include <span>
#include <string>
#include <string_view>

#include <paddock/agent/model.hpp>
#include <paddock/core/text.hpp>
#include <paddock/detail/io/retry.hpp>
#include <paddock/run/limits.hpp>

// What counts as a model's answer, and how a reply without one is asked for again.

namespace paddock::detail {

/// Returns the answer in `reply`, which is its last message that has content and is not commentary, or null.
inline const Message* find_answer(std::span<const Item> reply) {
  const Message* answer = nullptr;
  bool made_image = false;  // the image is the answer, and the message after it is often empty
  for (const Item& item : reply) {
    if (const auto* work = item.as<Opaque>()) made_image = made_image || work->type == "image_generation_call";
    const auto* message = item.as<Message>();
    if (message == nullptr || message->commentary) continue;
    const bool blank = message->text.find_first_not_of(" \t\r\n") == std::string::npos && message->attachments.empty();
    if (!blank || (made_image && answer == nullptr)) answer = message;
  }
  return answer;
}

/// Whether the item is part of a server's search among deferred tools, which changes nothing.
inline bool is_tool_search_work(const Item& item) {
  const std::string_view type = item.as<Opaque>()->type;
  if (type.starts_with("tool_search_") || type.starts_with("anthropic.tool_search_")) return true;
  return type == "anthropic.server_tool_use" && item.stored().find(R"("name":"tool_search_tool_)") != std::string::npos;
}

/// Whether the server did work of its own in the reply, such as a hosted tool's call, which must not be repeated.
inline bool has_server_work(const ModelResponse& response) {
  return std::ranges::any_of(
      response.items, [](const Item& item) { return item.as<Opaque>() != nullptr && !is_tool_search_work(item); });
}

/// Returns the reason why `response` is unusable, or an empty string. A refusal and a token limit have their own
/// errors.
inline std::string why_unanswered(const ModelResponse& response) {
  if (response.stop_reason == StopReason::interrupted) {
    const std::string reason = printable(utf8_head(response.stop_detail, limits::tool_name_length));
    return concat({"the model's server ended the reply early", reason.empty() ? "" : ": ", reason});
  }
  if (response.stop_reason != StopReason::complete) return {};
  bool comments = false;
  for (const Item& item : response.items) {
    const auto* message = item.as<Message>();
    if (message == nullptr ? item.as<Reasoning>() == nullptr : !message->refusal.empty()) return {};
    comments = comments || (message != nullptr && message->commentary);
  }
  if (find_answer(response.items) != nullptr) return {};
  return comments ? "the model's reply held only commentary, and no answer" : "the model's reply was empty";
}

/// Counts the replies to one question that could not be used.
class ReplyRetries {
 public:
  /// Call it for a reply for which `why_unanswered` gives a reason. Returns once the request may be sent again, or
  /// throws NoAnswerError.
  void wait_or_throw(const ModelResponse& response, const std::string& why,
                     const std::function<void(ModelEvent)>& on_event, const std::stop_token& stop) {
    const int asked = backoff_.failures() + 1;
    if (asked > limits::reply_retries || has_server_work(response)) {
      throw NoAnswerError(asked == 1 ? why : concat({why, " (asked ", std::to_string(asked), " times)"}));
    }
    // An overloaded server needs time. A model that said nothing does not.
    const bool overloaded = response.stop_reason == StopReason::interrupted;
    const Duration pause = backoff_.next_pause().value_or(Duration());
    const Duration delay = overloaded ? pause : Duration();
    if (!overloaded) ++silences_;
    if (on_event) on_event(Retrying{.attempt = asked, .delay = delay, .reason = why});
    if (overloaded) sleep_or_throw(delay, stop);
  }

  /// Returns text to add to the request. The first retry repeats the request unchanged, so that it hits the prompt
  /// cache. A model that has given no answer twice is unlikely to give one unless the request changes.
  [[nodiscard]] std::string_view reminder() const {
    return silences_ < 2 ? "" : "Your last reply had neither a tool call nor a final answer. Give one of them now.";
  }

 private:
  Backoff backoff_{RetryLimits{.first_pause = limits::reply_backoff_time, .longest_pause = longest_wait}};
  int silences_ = 0;
};

/// For a question outside a run's turns: calls `respond` until a reply can be used. Throws NoAnswerError.
template <std::invocable<const ModelRequest&> Respond>
ModelResponse ask_until_answered(ModelRequest request, const Respond& respond) {
  const std::string_view given = request.instructions;
  std::string reminded;
  for (ReplyRetries retries;;) {
    ModelResponse response = respond(request);
    const std::string why = why_unanswered(response);
    if (why.empty()) return response;
    if (!request.conversation_id.empty()) throw NoAnswerError(why);  // it would hold the input twice
    retries.wait_or_throw(response, why, request.on_event, request.stop);
    if (request.prompt == nullptr && !retries.reminder().empty()) {
      request.instructions = reminded = concat({given, "\n\n", retries.reminder()});
    }
  }
}

}  // namespace paddock::detail
