#pragma once

#include <chrono>
#include <concepts>
#include <functional>
#include <limits>
#include <optional>
#include <stop_token>
#include <string>
#include <type_traits>

#include <paddock/core/config.hpp>
#include <paddock/core/stop.hpp>

// Everything that paddock tries again follows the rule in this file, with limits of its own.
namespace paddock::detail {

struct RetryLimits {
  int attempts = std::numeric_limits<int>::max();  ///< Including the first.
  Duration time = longest_wait;                    ///< A failure after this long is not retried.
  Duration first_pause{};
  Duration longest_pause = first_pause;
  Duration longest_requested_wait = longest_pause;  ///< If a server asks for more, there is no retry.
  double growth = 2;                                ///< The ratio of each pause to the one before.
};

/// Counts the failed attempts at one operation, and waits between them.
class Backoff {
 public:
  PADDOCK_INLINE explicit Backoff(const RetryLimits& limits, std::stop_token stop = {});

  /// Counts a failure, and returns the pause before the next attempt, or none if the limits allow no more. Up to a
  /// quarter comes off at random, so that clients which failed together do not return together. The pause is never
  /// shorter than the wait that the server `requested`. Throws CancelledError if the token is triggered.
  [[nodiscard]] PADDOCK_INLINE std::optional<Duration> next_pause(std::optional<Duration> requested = {});

  /// Waits for `next_pause`, after passing it to `announce`. Returns whether there may be another attempt. Throws
  /// CancelledError as soon as the token is triggered.
  PADDOCK_INLINE bool wait(std::optional<Duration> requested = {}, const std::function<void(Duration)>& announce = {});

  [[nodiscard]] int failures() const { return failures_; }

 private:
  RetryLimits limits_;
  Duration pause_;
  std::stop_token stop_;
  std::chrono::steady_clock::time_point end_;
  int failures_ = 0;
};

/// An error that is worth another attempt, with the wait that the server asked for.
template <class Base>
class Retryable : public Base {
 public:
  explicit Retryable(const std::string& message, std::optional<Duration> wait = {}) : Base(message), wait_(wait) {}

  [[nodiscard]] std::optional<Duration> retry_after() const { return wait_; }

 private:
  std::optional<Duration> wait_;
};

/// Calls `action` again while it throws a `Transient` that `may_retry` accepts, and rethrows the last one once the
/// limits are reached. It obeys the error's `retry_after()`, if it has one. The first attempt is made even if `stop`
/// is triggered, but then there is CancelledError in place of a retry.
template <class Transient, std::invocable Action, std::predicate<const Transient&> Filter>
std::invoke_result_t<Action> retry(const RetryLimits& limits, const std::stop_token& stop, const Action& action,
                                   const Filter& may_retry) {
  for (Backoff backoff(limits, stop);;) {
    try {
      return action();
    } catch (const Transient& error) {
      std::optional<Duration> requested;
      if constexpr (requires { error.retry_after(); }) requested = error.retry_after();
      if (!may_retry(error) || !backoff.wait(requested)) throw;
    }
  }
}

template <class Transient, std::invocable Action>
std::invoke_result_t<Action> retry(const RetryLimits& limits, const std::stop_token& stop, const Action& action) {
  return retry<Transient>(limits, stop, action, [](const Transient&) { return true; });
}

}  // namespace paddock::detail

#ifndef PADDOCK_COMPILED
#include <paddock/detail/io/retry.ipp>
#endif
