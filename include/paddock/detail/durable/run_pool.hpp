#pragma once

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <list>
#include <memory>
#include <mutex>
#include <span>
#include <stop_token>
#include <string>
#include <utility>

#include <paddock/detail/durable/active_run.hpp>
#include <paddock/detail/io/timer.hpp>

namespace paddock::detail {

/// The runs that are loaded in a worker, whether they are in a step or waiting for their next one. It is thread-safe.
class RunPool {
  using Clock = std::chrono::steady_clock;

  struct Slot {
    std::string run;
    std::unique_ptr<ActiveRun> active;
    Clock::time_point expiry{};
  };
  using Slots = std::list<Slot>;

 public:
  RunPool(durable::Store store, durable::WorkerOptions options)
      : store_(std::move(store)), options_(std::move(options)) {}

  ~RunPool() {
    const std::scoped_lock lock(mutex_);
    draining_ = true;  // A sweep that is under way must not set another timer.
  }

  /// Takes one step. The run and its sandbox stay for the next one, unless the step throws or ends the run.
  durable::Cursor step(const durable::Task& task, std::span<const RegisteredTeam> teams, const std::stop_token& stop) {
    const bool counts = task.ending == durable::Ending::none;
    const auto slot = acquire(task.from.run, counts, stop);
    durable::Cursor result;
    try {
      const std::stop_callback link(stop, [&] { slot->active->stop(); });
      result = slot->active->step(task, teams);
    } catch (...) {
      release(slot, counts, false);
      throw;
    }
    release(slot, counts, result.next != durable::Next::nothing);
    return result;
  }

  void drain() {
    Slots closing;  // Closing a sandbox takes time, so it is never done under the lock.
    std::unique_lock lock(mutex_);
    draining_ = true;
    changed_.notify_all();
    const auto all_finished = [&] { return busy_.empty(); };
    if (!changed_.wait_for(lock, std::min(options_.drain_time, longest_wait), all_finished)) {
      for (const Slot& slot : busy_) {
        if (slot.active) slot.active->stop();
      }
      changed_.wait(lock, all_finished);
    }
    closing.swap(idle_);
  }

  [[nodiscard]] bool draining() const {
    const std::scoped_lock lock(mutex_);
    return draining_;
  }

 private:
  /// Waits until no other step of the run is under way here. A step that `counts` also waits for a free slot.
  Slots::iterator acquire(const std::string& run, bool counts, const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    const auto may_begin = [&] {
      return std::ranges::count(busy_, run, &Slot::run) == 0 && (!counts || steps_ < options_.concurrency);
    };
    if (!changed_.wait(lock, stop, [&] { return draining_ || may_begin(); })) throw CancelledError();
    if (draining_) throw durable::StepError("the worker is draining");
    if (const auto idle = std::ranges::find(idle_, run, &Slot::run); idle != idle_.end()) {
      busy_.splice(busy_.begin(), idle_, idle);
    } else {
      busy_.push_front({run, std::make_unique<ActiveRun>(store_, run, options_)});
    }
    steps_ += counts ? 1 : 0;
    return busy_.begin();
  }

  void release(Slots::iterator slot, bool counts, bool keep) {
    Timer old_timer;
    Slots closing;
    std::unique_lock lock(mutex_);
    if (keep && !slot->active->stopped()) {
      slot->expiry = Clock::now() + std::clamp(options_.idle_time, Duration(0), longest_wait);
      idle_.splice(idle_.end(), busy_, slot);
      if (idle_.size() > options_.max_idle_runs) closing.splice(closing.end(), idle_, idle_.begin());
    } else {
      // The run's next step waits, so that this attempt's commands are dead before it begins.
      auto active = std::move(slot->active);
      lock.unlock();
      active.reset();
      lock.lock();
      busy_.erase(slot);
    }
    steps_ -= counts ? 1 : 0;
    changed_.notify_all();
    old_timer = schedule_sweep();
  }

  /// Closes the runs that have been idle for too long.
  void sweep() {
    Timer old_timer;
    Slots closing;
    const std::scoped_lock lock(mutex_);
    while (!idle_.empty() && idle_.front().expiry <= Clock::now()) closing.splice(closing.end(), idle_, idle_.begin());
    sweep_scheduled_ = false;
    old_timer = schedule_sweep();
  }

  /// Sets a timer for the oldest idle run, unless one is set. A callback cannot destroy its own timer, so the last one
  /// is kept. This returns the one before it, which the caller destroys after unlocking `mutex_`.
  [[nodiscard]] Timer schedule_sweep() {
    if (sweep_scheduled_ || draining_ || idle_.empty()) return {};
    Timer next(std::chrono::ceil<Duration>(idle_.front().expiry - Clock::now()),
               [this] { ignoring_errors([&] { sweep(); }); });
    sweep_scheduled_ = true;
    return std::exchange(last_timer_, std::exchange(timer_, std::move(next)));
  }

  durable::Store store_;
  durable::WorkerOptions options_;
  mutable std::mutex mutex_;
  std::condition_variable_any changed_;
  Slots busy_;
  Slots idle_;  // The oldest comes first.
  std::size_t steps_ = 0;
  bool draining_ = false;
  bool sweep_scheduled_ = false;
  // The timers come last, so that their callbacks end before the other members are destroyed.
  Timer last_timer_;
  Timer timer_;
};

}  // namespace paddock::detail
