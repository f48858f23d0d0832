#pragma once

#include <algorithm>
#include <chrono>
#include <stop_token>

#include <paddock/core/stop.hpp>

namespace paddock::detail {

/// Pauses that start short and grow to a second.
class Pauses {
 public:
  /// Throws CancelledError.
  void wait(const std::stop_token& stop) {
    if (!sleep_for(next_, stop)) throw CancelledError();
    next_ = std::min<Duration>(next_ * 3 / 2, std::chrono::seconds(1));
  }

 private:
  Duration next_{20};
};

/// Calls `action` again while it throws `Passing`, for up to `retry_time`, and first gives each such error to `report`.
/// Throws CancelledError once `stop` is triggered, but always makes the first attempt.
template <class Passing, class Action, class Report>
auto patiently(Duration retry_time, const std::stop_token& stop, const Action& action, const Report& report) {
  const auto deadline = std::chrono::steady_clock::now() + std::min(retry_time, longest_wait);
  for (Pauses pauses;; pauses.wait(stop)) {
    try {
      return action();
    } catch (const Passing& error) {
      throw_if_stopped(stop);
      if (std::chrono::steady_clock::now() >= deadline) throw;
      report(error);
    }
  }
}

template <class Passing, class Action>
auto patiently(Duration retry_time, const std::stop_token& stop, const Action& action) {
  return patiently<Passing>(retry_time, stop, action, [](const Passing&) {});
}

}  // namespace paddock::detail
