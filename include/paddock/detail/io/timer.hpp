#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <stop_token>

#include <paddock/core/config.hpp>
#include <paddock/core/stop.hpp>

namespace paddock::detail {

struct Alarm;

/// Calls a function once after a delay, unless the timer is destroyed or assigned to first.
///
/// One thread waits for all the timers of the process, and exists only while there are any, so that a shared library
/// can be unloaded after its last run. A timer that expires gets a thread for its callback, so a callback may block
/// without delaying other timers. A timer that a forked child inherits never expires there.
class Timer {
 public:
  Timer() = default;

  /// `callback` must not throw, or destroy its own timer. The destructor waits for it if it has begun.
  PADDOCK_INLINE Timer(Duration delay, std::function<void()> callback);

 private:
  struct Cancel {
    PADDOCK_INLINE void operator()(Alarm* alarm) const;
  };

  std::unique_ptr<Alarm, Cancel> alarm_;
};

/// A stop token that is triggered by its parent, on request, or when a time limit passes.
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
  Timer timer_;
};

}  // namespace paddock::detail

#ifndef PADDOCK_COMPILED
#include <paddock/detail/io/timer.ipp>
#endif
