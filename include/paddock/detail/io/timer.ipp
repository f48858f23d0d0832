#pragma once

#include <paddock/detail/io/timer.hpp>

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <set>
#include <system_error>
#include <thread>
#include <utility>

#include <paddock/detail/platform/this_process.hpp>

namespace paddock::detail {

class AlarmQueue;

struct Alarm {
  AlarmQueue* queue;
  std::chrono::steady_clock::time_point due;
  std::function<void()> callback;
  std::jthread caller{};  ///< Started when the alarm is due.
};

/// The alarms that are not yet due, and the thread that waits for the first of them.
class AlarmQueue {
 public:
  /// The queue of this process. It is never destroyed, since timers may still be set while the process exits. A forked
  /// child makes its own, because it lacks the parent's thread and may have inherited a locked mutex.
  static AlarmQueue* current() {
    static std::atomic<AlarmQueue*> queue;
    [[maybe_unused]] static const bool registered = (os::call_in_forked_children([] { queue = nullptr; }), true);
    if (AlarmQueue* none = nullptr; queue == none) {
      auto* fresh = new AlarmQueue;
      if (!queue.compare_exchange_strong(none, fresh)) delete fresh;
    }
    return queue;
  }

  void add(Alarm& alarm) {
    const std::lock_guard lock(mutex_);
    if (!thread_.joinable()) thread_ = std::jthread([this](const std::stop_token& stop) { run(stop); });
    const auto added = pending_.emplace(alarm.due, &alarm).first;
    if (added == pending_.begin()) changed_.notify_all();
  }

  void remove(Alarm& alarm) {
    std::jthread idle;  // joined after the mutex is unlocked
    const std::lock_guard lock(mutex_);
    pending_.erase({alarm.due, &alarm});
    if (pending_.empty()) idle.swap(thread_);
  }

 private:
  void run(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    while (changed_.wait(lock, stop, [&] { return !pending_.empty(); }) && !stop.stop_requested()) {
      const auto due = pending_.begin()->first;
      if (std::chrono::steady_clock::now() >= due) {
        start_first(lock);
      } else {
        changed_.wait_until(lock, stop, due, [&] { return !pending_.empty() && pending_.begin()->first < due; });
      }
    }
  }

  void start_first(std::unique_lock<std::mutex>& lock) try {
    Alarm& alarm = *pending_.begin()->second;
    alarm.caller = std::jthread(std::ref(alarm.callback));
    pending_.erase(pending_.begin());
  } catch (const std::system_error&) {
    changed_.wait_for(lock, Duration(10));  // The process is out of threads, so the alarm stays due.
  }

  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::set<std::pair<std::chrono::steady_clock::time_point, Alarm*>> pending_;
  std::jthread thread_;
};

PADDOCK_INLINE Timer::Timer(Duration delay, std::function<void()> callback)
    : alarm_(new Alarm{AlarmQueue::current(),
                       std::chrono::steady_clock::now() + std::clamp(delay, Duration::zero(), longest_wait),
                       std::move(callback)}) {
  alarm_->queue->add(*alarm_);
}

PADDOCK_INLINE void Timer::Cancel::operator()(Alarm* alarm) const {
  if (alarm->queue != AlarmQueue::current()) return;  // It was inherited through a fork, without its threads.
  alarm->queue->remove(*alarm);
  delete alarm;
}

PADDOCK_INLINE StopScope::StopScope(const std::stop_token& parent, std::optional<Duration> limit)
    : link_(parent, Forward{&source_}) {
  if (!limit) return;
  timer_ = Timer(*limit, [this] {
    expired_ = true;
    source_.request_stop();
  });
}

}  // namespace paddock::detail
