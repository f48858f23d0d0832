#pragma once

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <exception>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include <paddock/agent/model_error.hpp>
#include <paddock/core/json.hpp>
#include <paddock/core/stop.hpp>
#include <paddock/core/text.hpp>
#include <paddock/detail/core/ascii.hpp>
#include <paddock/detail/models/google_rpc.hpp>
#include <paddock/detail/models/token_limit.hpp>
#include <paddock/net/http.hpp>

namespace paddock::detail {

/// Whether a request that got this status may succeed later.
constexpr bool is_transient_status(int status) {
  return status == 408 || status == 409 || status == 429 || (status >= 500 && status != 501);
}

/// The server failed after it had accepted the request, so a stored conversation may hold the input.
struct LateServerError : ModelServerError {
  using ModelServerError::ModelServerError;
};

/// An error that a model server reported, in a response or within a stream. It is not yet redacted.
struct ServerFault : std::exception {
  int status = 0;                 ///< For an error within a stream, the status that it would have had.
  bool after_acceptance = false;  ///< It came with a success status.
  std::string code;
  std::string message;
  std::string parameter;
  std::string request_id;  ///< For the provider's support staff.
  std::optional<Duration> wait;
  std::optional<bool> should_retry;
  std::optional<std::int64_t> context_size;  ///< llama.cpp gives it in a field of its own.
  /// Set if that limit was exceeded, and the server does not say whether by this request alone.
  std::optional<std::int64_t> input_tokens_per_minute;
  /// Whether that limit leaves out cached tokens, so that a request of any size may pass after a wait.
  bool rate_omits_cached_tokens = false;

  /// Whether the message or the parameter holds one of these lower-case phrases.
  [[nodiscard]] bool mentions(std::initializer_list<std::string_view> phrases) const {
    const std::string text = ascii::lower(concat({message, " ", parameter}));
    return std::ranges::any_of(phrases, [&](std::string_view phrase) { return ascii::contains(text, phrase); });
  }

  [[nodiscard]] bool is_context_length() const {
    if (code == "context_length_exceeded" || code == "exceed_context_size_error") return true;
    if (exceeds_token_rate_alone(message)) return true;
    return status != 429 &&
           mentions({"context length", "context window", "context size", "context limit", "maximum model length",
                     "prompt is too long", "exceeds the maximum number of tokens", "input tokens exceed"});
  }

  /// For a request that was too long, the limit that the server states.
  [[nodiscard]] std::optional<std::int64_t> token_limit() const {
    return context_size ? context_size : token_limit_in(message);
  }

  [[nodiscard]] bool is_transient() const {
    if (is_context_length() || code == "insufficient_quota") return false;
    return should_retry.value_or(is_transient_status(status) || code == "conversation_locked");
  }
};

/// The wait that a message asks for, as in "try again in 1m30s" or "retry after 4 seconds".
inline std::optional<Duration> wait_in_message(std::string_view message) {
  const std::string lowered = ascii::lower(message);
  for (const std::string_view lead : {"try again in ", "try again after ", "retry in ", "retry after "}) {
    const auto at = lowered.find(lead);
    if (at == std::string::npos) continue;
    std::string_view rest = std::string_view(lowered).substr(at + lead.size());
    std::optional<double> milliseconds;
    while (!rest.empty() && ascii::is_digit(rest.front())) {
      double count = 0;
      const auto* end = std::from_chars(rest.data(), rest.data() + rest.size(), count).ptr;
      rest = ascii::trim(rest.substr(static_cast<std::size_t>(end - rest.data())));
      const std::string_view unit = rest.substr(0, rest.find_first_not_of("abcdefghijklmnopqrstuvwxyz"));
      const double scale = unit == "ms" || unit.starts_with("milli") ? 1
                           : unit.starts_with('m')                   ? 60'000
                           : unit.starts_with('h')                   ? 3'600'000
                                                                     : 1'000;
      milliseconds = milliseconds.value_or(0) + count * scale;
      rest = ascii::trim(rest.substr(unit.size()));
    }
    if (milliseconds) return wait_of_milliseconds(*milliseconds);
  }
  return std::nullopt;
}

inline int status_implied_by(const ServerFault& fault, const Json& code) {
  if (code.is_number_integer() && code >= 400 && code < 600) return code.get<int>();
  if (ascii::contains(fault.code, "rate_limit") || fault.mentions({"rate limit", "too many requests"})) return 429;
  const auto has = [&](std::string_view part) { return ascii::contains(fault.code, part); };
  return fault.code.empty() || has("server") || has("overloaded") || has("timeout") || has("unavailable") ? 500 : 400;
}

/// The JSON in `text`, or else the text itself, as from a gateway.
inline Json parse_error_body(std::string_view text) {
  try {
    return parse_json(text);
  } catch (const JsonError&) {
    return ascii::trim(text).empty() ? "it gave no reason" : ascii::trim(text);
  }
}

/// Reads any of the shapes in which servers send an error. `status` is 0 for one that came with a success status.
inline ServerFault read_fault(const Json& body, int status = 0, bool is_relayed = false) {
  const Json& outer = body.is_array() && !body.empty() ? body.front() : body;
  const Json& error = member(outer, "error").is_null() ? outer : member(outer, "error");
  ServerFault fault;
  fault.message = error.is_string() ? error.get<std::string>() : std::string(string_member(error, "message"));
  if (fault.message.empty()) fault.message = string_member(error, "detail");
  if (fault.message.empty()) fault.message = dump_json(error);
  // It is searched many times. This cut lies far from what is quoted, so it cannot expose a part of a key.
  fault.message = abridge(fault.message, 32 * limits::quoted_error_bytes);
  fault.parameter = string_member(error, "param");
  fault.request_id = string_member(outer, "request_id");
  if (const Json& size = member(error, "n_ctx"); size.is_number_integer() && size.get<std::int64_t>() > 0) {
    fault.context_size = size.get<std::int64_t>();
  }
  for (const std::string_view key : {"code", "status", "type"}) {
    if (fault.code.empty() && string_member(error, key) != "error") fault.code = string_member(error, key);
  }
  fault.status = status != 0 ? status : status_implied_by(fault, member(error, "code"));
  // OpenRouter's own message says little. It relays the provider's error, as JSON or as text.
  if (const Json& raw = member(member(error, "metadata"), "raw"); !raw.is_null() && !is_relayed) {
    const std::string_view provider = string_member(member(error, "metadata"), "provider_name");
    const ServerFault outermost = std::exchange(
        fault, read_fault(raw.is_string() ? parse_error_body(raw.get<std::string>()) : raw, fault.status, true));
    fault.message = concat(
        {outermost.message, provider.empty() ? "" : " (", provider, provider.empty() ? "" : ")", ": ", fault.message});
    if (fault.code.empty()) fault.code = outermost.code;
    if (!fault.wait) fault.wait = wait_in_message(outermost.message);
    fault.after_acceptance = status == 0;
    return fault;
  }
  fault.after_acceptance = status == 0;
  const GoogleErrorDetails details = read_google_details(error);
  fault.wait = details.retry_delay ? details.retry_delay : wait_in_message(fault.message);
  fault.input_tokens_per_minute = details.input_tokens_per_minute;
  if (!fault.input_tokens_per_minute && fault.status == 429) {
    fault.input_tokens_per_minute = input_token_rate_in(fault.message);
    fault.rate_omits_cached_tokens = fault.input_tokens_per_minute.has_value();
  }
  if (!details.key_problem.empty()) fault.code = details.key_problem;
  if (!details.daily_quota.empty()) {
    fault.message += concat({" (the daily quota ", details.daily_quota, " is used up)"});
    fault.should_retry = false;
  }
  return fault;
}

/// The same for text that may not be JSON.
inline ServerFault read_fault_text(std::string_view text, int status = 0) {
  return read_fault(parse_error_body(text), status);
}

inline ServerFault read_fault(const HttpResponse& response) {
  ServerFault fault = read_fault_text(response.body, response.status);
  for (const std::string_view name : {"request-id", "x-request-id"}) {
    if (const std::string_view id = response.header(name); !id.empty()) fault.request_id = id;
  }
  if (const auto wait = response.retry_after()) fault.wait = wait;
  const std::string_view advice = response.header("x-should-retry");
  if (advice == "true" || advice == "false") fault.should_retry = advice == "true";
  return fault;
}

}  // namespace paddock::detail
