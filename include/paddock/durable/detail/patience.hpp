#pragma once

#include <algorithm>
#include <chrono>
#include <stop_token>

#include <paddock/core/stop.hpp>

namespace paddock::detail {

/// Pauses that start short and grow to a second.
class Pauses {
 public:
  /// Throws Cancelled.
  void wait(const std::stop_token& stop) {
    if (!sleep_for(next_, stop)) throw Cancelled();
    next_ = std::min<Duration>(next_ * 3 / 2, std::chrono::seconds(1));
  }

 private:
  Duration next_{20};
};

/// Calls `action` again while it throws `Passing`, for up to `patience`.
template <class Passing, class Action>
auto patiently(Duration patience, const std::stop_token& stop, const Action& action) {
  const auto deadline = std::chrono::steady_clock::now() + std::min(patience, longest_wait);
  for (Pauses pauses;; pauses.wait(stop)) {
    throw_if_stopped(stop);
    try {
      return action();
    } catch (const Passing&) {
      if (std::chrono::steady_clock::now() >= deadline) throw;
    }
  }
}

}  // namespace paddock::detail
