#pragma once

// How long a model call goes on: its retries, and the silence that it can expect.

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <optional>
#include <string_view>

#include <paddock/agent/model.hpp>
#include <paddock/core/limits.hpp>
#include <paddock/core/stop.hpp>
#include <paddock/detail/core/ascii.hpp>
#include <paddock/detail/models/server_fault.hpp>
#include <paddock/models/options.hpp>

namespace paddock::detail {

/// Whether the server reports a limit that a short wait lifts. Some also answer 429 when an account has no money left.
inline bool is_short_rate_limit(const ServerFault& fault) {
  if (fault.status != 429 || fault.code == "exceeded_current_quota_error") return false;
  return !fault.mentions({"insufficient balance", "insufficient credit"}) &&
         (fault.wait || !fault.mentions({"per day", "per-day", "per month"}));
}

/// Decides whether one request may be sent again.
class RetryAllowance {
 public:
  RetryAllowance(const RetryPolicy& policy, const ModelRequest& request)
      : most_(policy.max_retries),
        limit_time_(policy.max_retries < RetryPolicy().max_retries || request.has_fallback
                        ? Duration::zero()
                        : std::clamp(policy.rate_limit_time, Duration::zero(), longest_wait)) {}

  /// Counts a failure. While a rate limit is being waited out, its failures leave the retries to other errors.
  [[nodiscard]] bool allows(bool rate_limited) {
    if (!rate_limited || limit_time_ == Duration::zero()) return other_failures_++ < most_;
    const auto now = std::chrono::steady_clock::now();
    if (!limit_end_) limit_end_ = now + limit_time_;
    ++limit_failures_;
    return limit_failures_ <= most_ || (now < *limit_end_ && limit_failures_ <= limits::rate_limit_retries);
  }

  /// Whether a rate limit has lasted for all the time that it is given.
  [[nodiscard]] bool is_outlasted() const {
    return limit_end_ && limit_failures_ >= most_ &&
           (std::chrono::steady_clock::now() >= *limit_end_ || limit_failures_ >= limits::rate_limit_retries);
  }

 private:
  int most_;
  Duration limit_time_;
  std::optional<std::chrono::steady_clock::time_point> limit_end_;
  std::int64_t limit_failures_ = 0;
  std::int64_t other_failures_ = 0;
};

/// Whether the reply may well take longer than `idle_timeout`, so that only a stream would keep the connection alive.
inline bool expects_long_reply(const ModelSettings& settings, std::string_view model, Duration idle_timeout) {
  constexpr std::int64_t slow_token_ms = 30;
  constexpr std::int64_t usual_tokens = 4'000;
  constexpr std::int64_t thorough_tokens = 64'000;
  const bool thorough = settings.reasoning_effort >= ReasoningEffort::high || ascii::contains(model, "deep-research") ||
                        ((model.starts_with("gpt-") || model.starts_with('o')) && ascii::contains(model, "-pro"));
  const std::int64_t tokens = settings.max_output_tokens.value_or(thorough ? thorough_tokens : usual_tokens);
  return tokens > idle_timeout.count() / slow_token_ms;
}

}  // namespace paddock::detail
