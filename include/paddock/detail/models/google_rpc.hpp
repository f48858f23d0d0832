#pragma once

#include <charconv>
#include <cstdint>
#include <optional>
#include <string_view>
#include <system_error>

#include <paddock/core/json.hpp>
#include <paddock/core/stop.hpp>
#include <paddock/detail/core/ascii.hpp>
#include <paddock/detail/models/token_limit.hpp>
#include <paddock/net/http.hpp>

namespace paddock::detail {

/// What the `details` of one of Google's errors say. It refers to the error.
struct GoogleErrorDetails {
  std::string_view key_problem{};  ///< Such as `API_KEY_INVALID`, which comes with the status 400.
  std::optional<Duration> retry_delay{};
  std::string_view daily_quota{};  ///< The name of one that is used up. Google still suggests a delay of seconds.
  std::optional<std::int64_t> input_tokens_per_minute{};  ///< Set if that quota was exceeded.
};

inline GoogleErrorDetails read_google_details(const Json& error) {
  GoogleErrorDetails read;
  // A gateway may drop the details.
  const std::string_view message = string_member(error, "message");
  if (message.starts_with("API key not valid") || message.starts_with("API key expired")) {
    read.key_problem = "API_KEY_INVALID";
  }
  // The message has a line for each quota that was exceeded. The daily one has the same metric.
  read.input_tokens_per_minute = number_after(message, "input_token_count, limit");
  for (const Json& detail : member(error, "details")) {
    if (const auto reason = string_member(detail, "reason"); reason.starts_with("API_KEY_")) read.key_problem = reason;
    const std::string_view delay = string_member(detail, "retryDelay");
    double seconds = 0;
    if (delay.ends_with('s') && std::from_chars(delay.data(), delay.data() + delay.size(), seconds).ec == std::errc{} &&
        seconds >= 0) {
      read.retry_delay = wait_of_milliseconds(seconds * 1000);
    }
    for (const Json& violation : member(detail, "violations")) {
      const std::string_view quota = string_member(violation, "quotaId");
      if (ascii::contains(quota, "PerDay") || ascii::contains(quota, "Daily")) read.daily_quota = quota;
      if (ascii::contains(quota, "InputTokens") && ascii::contains(quota, "PerMinute")) {
        const auto limit = ascii::number<std::int64_t>(ascii::trim(dump_json(member(violation, "quotaValue")), "\""));
        if (limit && *limit > 0) read.input_tokens_per_minute = limit;
      }
    }
  }
  if (!read.daily_quota.empty()) read.input_tokens_per_minute.reset();
  return read;
}

}  // namespace paddock::detail
