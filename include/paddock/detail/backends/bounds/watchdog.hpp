#pragma once

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>

#include <paddock/core/stop.hpp>
#include <paddock/detail/backends/bounds/this_machine.hpp>
#include <paddock/detail/platform/files.hpp>
#include <paddock/detail/platform/this_process.hpp>

namespace paddock::detail {

/// Checks sandboxes periodically, on one thread that exists only while a check is scheduled. Thread-safe.
class Watchdog {
 public:
  class Watched {
   public:
    virtual ~Watched() = default;
    /// Returns the delay until the next check, or nullopt if none is needed until `schedule` is called again.
    virtual std::optional<Duration> check() noexcept = 0;
  };

  /// Returns the watchdog that this process's sandboxes share. A forked child has none of its parent's threads, and
  /// gets its own.
  static std::shared_ptr<Watchdog> shared() {
    static std::mutex mutex;
    static std::weak_ptr<Watchdog> current;
    const std::lock_guard lock(mutex);
    auto watchdog = current.lock();
    if (!watchdog || watchdog->process_ != os::process_id()) current = watchdog = std::make_shared<Watchdog>();
    return watchdog;
  }

  Watchdog() = default;
  Watchdog(const Watchdog&) = delete;
  Watchdog& operator=(const Watchdog&) = delete;

  /// Every sandbox has been forgotten by now.
  ~Watchdog() {
    if (thread_.joinable()) thread_.join();
  }

  /// Schedules a check no later than `pause` from now.
  void schedule(Watched& watched, Duration pause) {
    const std::lock_guard lock(mutex_);
    if (!running_) {
      if (thread_.joinable()) thread_.join();
      thread_ = std::thread([this] { run(); });
      running_ = true;
    }
    if (bring_forward(watched, pause)) changed_.notify_all();
  }

  /// Cancels the scheduled check, and waits for one that is running.
  void forget(Watched& watched) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return checking_ != &watched; });
    if (due_.erase(&watched) != 0 && due_.empty()) changed_.notify_all();
  }

  /// Sets space aside on the file system of `folder`, in a file without a name. One call can fill a disk between two
  /// checks, and the harness then needs this space to record what happened.
  void reserve_disk_space(const std::filesystem::path& folder) {
    const auto status = os::status(folder);
    if (!status) return;
    const std::lock_guard lock(mutex_);
    if (ballast_.contains(status->device)) return;
    const Fd& file = ballast_[status->device] = os::open(folder, Open::unnamed | Open::write);
    const FreeSpace room = free_space_of(file).value_or(FreeSpace());
    const auto bytes = std::min({limits::ballast_bytes, disk_reserve(room.total_bytes) / 4, room.free_bytes / 2});
    os::allocate(file, bytes);
  }

  void release_ballast() {
    const std::lock_guard lock(mutex_);
    // Closing is not enough while a starting child has a copy.
    for (const auto& held : ballast_) os::resize(held.second, 0);
    ballast_.clear();
  }

 private:
  using Clock = std::chrono::steady_clock;

  bool bring_forward(Watched& watched, Duration pause) {
    const auto time = Clock::now() + pause;
    auto& due = due_.try_emplace(&watched, Clock::time_point::max()).first->second;
    if (due <= time) return false;
    due = time;
    return true;
  }

  void run() {
    os::block_all_signals();
    os::name_thread("paddock-watch");
    std::unique_lock lock(mutex_);
    while (!due_.empty()) {
      const auto [next, time] = *std::ranges::min_element(due_, {}, [](const auto& entry) { return entry.second; });
      if (Clock::now() < time) {
        changed_.wait_until(lock, time);
        continue;
      }
      due_.erase(checking_ = next);
      lock.unlock();
      const auto pause = next->check();
      lock.lock();
      if (pause) bring_forward(*next, *pause);
      checking_ = nullptr;
      changed_.notify_all();
    }
    running_ = false;
  }

  const int process_ = os::process_id();
  std::mutex mutex_;
  std::condition_variable changed_;
  std::map<Watched*, Clock::time_point> due_;
  Watched* checking_ = nullptr;
  std::map<std::uint64_t, Fd> ballast_;
  bool running_ = false;
  std::thread thread_;
};

}  // namespace paddock::detail
