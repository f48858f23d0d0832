#pragma once

#include <chrono>
#include <optional>
#include <stop_token>
#include <thread>

#include <paddock/core/config.hpp>
#include <paddock/core/error.hpp>

namespace paddock {

using Duration = std::chrono::milliseconds;

namespace detail {
/// Longer times would overflow a clock.
inline constexpr Duration longest_wait = std::chrono::years(10);
}  // namespace detail

/// Waits for `time`, or less if `stop` is triggered. Returns whether the whole time passed.
PADDOCK_INLINE bool sleep_for(Duration time, const std::stop_token& stop);

namespace detail {

inline void throw_if_stopped(const std::stop_token& stop) {
  if (stop.stop_requested()) throw CancelledError();
}

/// Waits for `time`. Throws CancelledError if `stop` is triggered first.
inline void sleep_or_throw(Duration time, const std::stop_token& stop) {
  if (!sleep_for(time, stop)) throw CancelledError();
}

}  // namespace detail
}  // namespace paddock

#ifndef PADDOCK_COMPILED
#include <paddock/detail/core/stop.ipp>
#endif
