#pragma once

#include <paddock/core/stop.hpp>

#include <algorithm>
#include <condition_variable>
#include <mutex>

namespace paddock {

PADDOCK_INLINE bool sleep_for(Duration time, const std::stop_token& stop) {
  std::mutex mutex;
  std::condition_variable_any never_notified;
  std::unique_lock lock(mutex);
  never_notified.wait_for(lock, stop, std::min(time, detail::longest_wait), [] { return false; });
  return !stop.stop_requested();
}

PADDOCK_INLINE detail::StopScope::StopScope(const std::stop_token& parent, std::optional<Duration> limit)
    : link_(parent, Forward{&source_}) {
  if (!limit) return;
  timer_ = std::jthread([this, time = *limit](const std::stop_token& dismissed) {
    if (!sleep_for(time, dismissed)) return;
    expired_ = true;
    source_.request_stop();
  });
}

}  // namespace paddock
