#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>

#include <paddock/agent/model.hpp>
#include <paddock/core/limits.hpp>
#include <paddock/core/text.hpp>
#include <paddock/detail/core/ascii.hpp>
#include <paddock/detail/io/http/sse.hpp>
#include <paddock/detail/models/deltas.hpp>
#include <paddock/net/error.hpp>

namespace paddock::detail {

// Keys of `Item::extra()`: Gemini's thought signature, and the field in which a Chat Completions server gave reasoning.
inline constexpr std::string_view chat_signature_key = "extra_content";
inline constexpr std::string_view chat_reasoning_key = "chat_field";
// OpenRouter's blocks of reasoning, under the same key in a message and in `Item::extra()`.
inline constexpr std::string_view chat_details_key = "reasoning_details";
// Stands for the field where reasoning came in parts of the content, as Mistral's does.
inline constexpr std::string_view chat_thinking_part = "thinking";

/// Counts the JSON values that a reader keeps from one event to the next. The parser's limit holds for each event
/// alone.
class KeptValues {
 public:
  /// Returns a copy of `value`, or throws JsonError.
  Json operator()(const Json& value) {
    add(value);
    if (count_ <= limits::json_values) return value;
    throw JsonError(concat(
        {"its events hold more than ", std::to_string(limits::json_values), " JSON values (limits::json_values)"}));
  }

 private:
  void add(const Json& value) {
    if (!value.is_structured()) return;
    count_ += value.size();
    for (const Json& element : value) add(element);
  }

  std::size_t count_ = 0;
};

class RequestBody;

/// Builds one reply from a whole body or from a stream. It throws ServerFault for an error that the reply reports,
/// JsonError for a malformed one, and HttpError for an incomplete one.
class ReplyReader {
 public:
  /// `deltas` may be empty.
  explicit ReplyReader(DeltaSink deltas) : deltas_(std::move(deltas)) {}
  virtual ~ReplyReader() = default;

  /// Called first, for a format whose items record what they were an answer to.
  virtual void note_request(const RequestBody& /*body*/) {}

  virtual ModelResponse read_body(Json body) = 0;

  /// Returns true once the stream is complete.
  virtual bool read_event(const SseEvent& event) = 0;
  virtual ModelResponse end_stream() = 0;

 protected:
  template <class Delta>
  void emit(Delta delta) const {
    if (deltas_ && !delta.text.empty()) deltas_(std::move(delta));
  }

 private:
  DeltaSink deltas_;
};

inline HttpError unfinished_reply() { return {HttpError::Kind::broken, "the model's reply ended before it was whole"}; }

/// Sets the stop reason from the server's finish reason. Gateways pass on the names that other servers use. An unknown
/// name never counts as a normal ending.
inline void set_stop_reason(ModelResponse& response, std::string_view reason) {
  const std::string word = ascii::lower(reason.substr(0, reason.find(':')));  // Gemini adds a detail after a colon
  const auto is_any = [&](std::initializer_list<std::string_view> words) {
    return std::ranges::count(words, word) != 0;
  };
  if (is_any({"stop", "tool_calls", "function_call", "tool_call", "tool_use", "end_turn", "stop_sequence", "eos",
              "eos_token", "complete", "completed"})) {
    response.stop_reason = StopReason::complete;
  } else if (is_any({"length", "model_length", "max_tokens", "max_output_tokens", "model_context_window_exceeded"})) {
    response.stop_reason = StopReason::token_limit;
  } else if (is_any({"content_filter", "refusal", "sensitive", "safety", "recitation", "prohibited_content"})) {
    response.stop_reason = StopReason::content_filter;
  } else {
    response.stop_reason = StopReason::interrupted;
    response.stop_detail = reason;
  }
}

/// A count from a server, kept within what can be summed.
inline std::int64_t token_count(const Json& object, std::string_view key) {
  const Json& count = member(object, key);
  return count.is_number() ? static_cast<std::int64_t>(std::clamp(count.get<double>(), 0.0, 1e12)) : 0;
}

/// Both formats report usage in the same shape, but with different names for `input` and `output`.
inline Usage read_usage(const Json& usage, const std::string& input, const std::string& output) {
  const Json& input_details = member(usage, input + "_details");
  const std::int64_t input_tokens = token_count(usage, input);
  // Mistral, DeepSeek, Moonshot and gateways for Claude have names of their own for the cache's share.
  const auto cache_count = [&](std::string_view key, std::initializer_list<std::string_view> other_keys) {
    std::int64_t count = token_count(input_details, key);
    for (const std::string_view other : other_keys) count = count != 0 ? count : token_count(usage, other);
    return count;
  };
  return {.requests = 1,
          .input_tokens = input_tokens,
          // Gemini counts thinking in the total alone.
          .output_tokens = std::max(token_count(usage, output), token_count(usage, "total_tokens") - input_tokens),
          .cached_tokens = cache_count("cached_tokens", {"num_cached_tokens", "prompt_cache_hit_tokens",
                                                         "cached_tokens", "cache_read_input_tokens"}),
          .cache_write_tokens = cache_count("cache_write_tokens", {"cache_creation_input_tokens"}),
          .reasoning_tokens = token_count(member(usage, output + "_details"), "reasoning_tokens")};
}

}  // namespace paddock::detail
