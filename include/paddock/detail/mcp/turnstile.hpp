#pragma once

#include <condition_variable>
#include <mutex>
#include <stop_token>

#include <paddock/core/error.hpp>

namespace paddock::detail::mcp {

/// A mutex for long work, such as a sign-in, that a waiter can be stopped at.
class Turnstile {
 public:
  class Pass {
   public:
    Pass(Turnstile& gate, const std::stop_token& stop) : gate_(gate) {
      std::unique_lock lock(gate.mutex_);
      if (!gate.freed_.wait(lock, stop, [&] { return !gate.taken_; })) throw CancelledError();
      gate.taken_ = true;
    }
    Pass(const Pass&) = delete;
    Pass& operator=(const Pass&) = delete;
    ~Pass() {
      const std::scoped_lock lock(gate_.mutex_);
      gate_.taken_ = false;
      gate_.freed_.notify_all();
    }

   private:
    Turnstile& gate_;
  };

 private:
  std::mutex mutex_;
  std::condition_variable_any freed_;
  bool taken_ = false;
};

}  // namespace paddock::detail::mcp
