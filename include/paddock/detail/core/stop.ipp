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

}  // namespace paddock
