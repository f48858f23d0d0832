#pragma once

#include <atomic>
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

/// A stop token that fires with its parent, on request, or when a time limit passes.
class StopScope {
 public:
  PADDOCK_INLINE explicit StopScope(const std::stop_token& parent, std::optional<Duration> limit = std::nullopt);

  [[nodiscard]] std::stop_token token() const { return source_.get_token(); }
  [[nodiscard]] bool expired() const { return expired_; }
  void request_stop() { source_.request_stop(); }

 private:
  struct Forward {
    std::stop_source* source;
    void operator()() const { source->request_stop(); }
  };

  std::stop_source source_;
  std::atomic<bool> expired_{false};
  std::stop_callback<Forward> link_;
  std::jthread timer_;
};

}  // namespace detail
}  // namespace paddock

#ifndef PADDOCK_COMPILED
#include <paddock/detail/core/stop.ipp>
#endif
