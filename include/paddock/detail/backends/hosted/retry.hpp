#pragma once

#include <algorithm>
#include <array>
#include <chrono>
#include <concepts>
#include <initializer_list>
#include <stop_token>
#include <string>
#include <string_view>

#include <paddock/backends/hosted/error.hpp>
#include <paddock/backends/hosted/limits.hpp>
#include <paddock/backends/hosted/options.hpp>
#include <paddock/core/text.hpp>
#include <paddock/detail/core/ascii.hpp>
#include <paddock/detail/io/retry.hpp>

namespace paddock::detail::hosted {

using ErrorKind = HostedError::Kind;

/// Providers report an exhausted quota with the same status as other refusals, so only their message can tell.
inline bool mentions_quota(std::string_view message) {
  constexpr std::array phrases{"quota", "concurren", "credit", "limit exceeded", "instance limit"};
  const auto mentions = [lowered = ascii::lower(message)](std::string_view phrase) {
    return ascii::contains(lowered, phrase);
  };
  return !mentions("rate limit") && std::ranges::any_of(phrases, mentions);
}

/// Calls `action` again after each HostedError of one of the `transient` kinds, up to `options.attempts` times in all.
template <std::invocable Action>
auto retrying(const HostedOptions& options, std::initializer_list<ErrorKind> transient, const std::stop_token& stop,
              const Action& action) {
  const RetryLimits retries{.attempts = options.attempts,
                            .first_pause = options.first_backoff_time,
                            .longest_pause = limits::hosted_retry_time};
  return retry<HostedError>(retries, stop, action,
                            [&](const HostedError& error) { return std::ranges::count(transient, error.kind()) != 0; });
}

/// Makes one request. It is sent again if the provider cannot have acted on it, or if it is `repeatable`.
template <std::invocable Action>
auto requesting(const HostedOptions& options, bool repeatable, const std::stop_token& stop, const Action& action) {
  if (!repeatable) return retrying(options, {ErrorKind::unreachable, ErrorKind::rate_limit}, stop, action);
  return retrying(options, {ErrorKind::unreachable, ErrorKind::rate_limit, ErrorKind::unknown_outcome}, stop, action);
}

/// For requests about a command that has started. Whatever makes one fail, the command's outcome is then unknown.
template <std::invocable Action>
auto once_started(const Action& action) {
  try {
    return action();
  } catch (const HostedError& error) {
    throw HostedError(ErrorKind::unknown_outcome, error.what());
  }
}

/// Checks `condition` at growing intervals. After `options.start_timeout` it throws "WHAT within N s".
template <std::predicate Condition>
void poll(const HostedOptions& options, std::string_view what, const std::stop_token& stop,
          const Condition& condition) {
  Backoff backoff({.time = options.start_timeout, .first_pause = Duration(100), .longest_pause = Duration(2000)}, stop);
  while (!condition()) {
    if (backoff.wait()) continue;
    const auto seconds = std::chrono::ceil<std::chrono::seconds>(options.start_timeout).count();
    throw HostedError(ErrorKind::refused, concat({what, " within ", std::to_string(seconds), " s"}));
  }
}

}  // namespace paddock::detail::hosted
