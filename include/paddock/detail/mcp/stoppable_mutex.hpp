#pragma once

#include <condition_variable>
#include <mutex>
#include <stop_token>

#include <paddock/core/error.hpp>

namespace paddock::detail::mcp {

/// A mutex for long work, such as a sign-in. A stop token cancels the wait for it.
class StoppableMutex {
 public:
  /// Throws CancelledError if `stop` is triggered while another thread holds the mutex.
  [[nodiscard]] std::unique_lock<StoppableMutex> lock(const std::stop_token& stop = {}) {
    std::unique_lock guard(mutex_);
    if (!freed_.wait(guard, stop, [&] { return !taken_; })) throw CancelledError();
    taken_ = true;
    return {*this, std::adopt_lock};
  }

  void unlock() {
    const std::scoped_lock guard(mutex_);
    taken_ = false;
    freed_.notify_all();
  }

 private:
  std::mutex mutex_;
  std::condition_variable_any freed_;
  bool taken_ = false;
};

}  // namespace paddock::detail::mcp
