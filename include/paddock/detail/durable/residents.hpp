#pragma once

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <list>
#include <memory>
#include <mutex>
#include <stop_token>
#include <string>
#include <thread>
#include <utility>

#include <paddock/detail/durable/resident.hpp>

namespace paddock::detail {

/// The runs that a worker has: those in a step, and those that wait for their next one. Thread-safe.
class Residents {
  using Clock = std::chrono::steady_clock;

  struct Place {
    std::string run;
    std::shared_ptr<Resident> resident;
    Clock::time_point since{};
  };
  using Places = std::list<Place>;

 public:
  /// The right to take one step of a run. Unless `keep` is called, the run and its sandbox go with it.
  class Lease {
   public:
    Lease(Residents& owner, Places::iterator place, bool counts) : owner_(owner), place_(place), counts_(counts) {}
    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;
    ~Lease() { owner_.give_back(place_, counts_, keep_); }

    Resident* operator->() const { return place_->resident.get(); }
    void keep() { keep_ = true; }

   private:
    Residents& owner_;
    Places::iterator place_;
    bool counts_;
    bool keep_ = false;
  };

  Residents(durable::Store store, durable::WorkerOptions options)
      : store_(std::move(store)),
        options_(std::move(options)),
        sweeper_([this](const std::stop_token& stop) { sweep(stop); }) {}

  /// Waits until no other step of the run is under way here and, if the step `counts`, until there is room.
  [[nodiscard]] Lease take(const std::string& run, bool counts, const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    const auto may_begin = [&] {
      return std::ranges::count(busy_, run, &Place::run) == 0 && (!counts || steps_ < options_.concurrency);
    };
    if (!changed_.wait(lock, stop, [&] { return draining_ || may_begin(); })) throw CancelledError();
    if (draining_) throw durable::StepError("the worker is draining");
    if (const auto idle = std::ranges::find(idle_, run, &Place::run); idle != idle_.end()) {
      busy_.splice(busy_.begin(), idle_, idle);
    } else {
      busy_.push_front({run, std::make_shared<Resident>(store_, run, options_)});
    }
    steps_ += counts ? 1 : 0;
    return {*this, busy_.begin(), counts};
  }

  void drain() {
    Places leaving;  // closing a sandbox takes time, so it is never done under the lock
    std::unique_lock lock(mutex_);
    draining_ = true;
    changed_.notify_all();
    const auto over = [&] { return busy_.empty(); };
    if (!changed_.wait_for(lock, std::min(options_.drain_time, longest_wait), over)) {
      for (const Place& place : busy_) {
        if (place.resident) place.resident->stop();
      }
      changed_.wait(lock, over);
    }
    leaving.swap(idle_);
  }

  [[nodiscard]] bool draining() const {
    const std::scoped_lock lock(mutex_);
    return draining_;
  }

 private:
  void give_back(Places::iterator place, bool counts, bool keep) {
    Places leaving;
    std::unique_lock lock(mutex_);
    if (keep && !place->resident->stopped()) {
      place->since = Clock::now();
      idle_.splice(idle_.end(), busy_, place);
      if (idle_.size() > options_.max_idle_runs) leaving.splice(leaving.end(), idle_, idle_.begin());
    } else {
      // The run's next step waits, so that this attempt's commands are dead before it begins.
      auto resident = std::move(place->resident);
      lock.unlock();
      resident.reset();
      lock.lock();
      busy_.erase(place);
    }
    steps_ -= counts ? 1 : 0;
    changed_.notify_all();
  }

  void sweep(const std::stop_token& stop) {
    const Duration idle_time = std::min(options_.idle_time, longest_wait);
    while (sleep_for(std::clamp(idle_time / 4, Duration(10), Duration(1000)), stop)) {
      Places leaving;
      const std::scoped_lock lock(mutex_);
      while (!idle_.empty() && Clock::now() - idle_.front().since > idle_time) {
        leaving.splice(leaving.end(), idle_, idle_.begin());
      }
    }
  }

  durable::Store store_;
  durable::WorkerOptions options_;
  mutable std::mutex mutex_;
  std::condition_variable_any changed_;
  Places busy_;
  Places idle_;  // oldest first
  std::size_t steps_ = 0;
  bool draining_ = false;
  std::jthread sweeper_;  // last, so that it is joined first
};

}  // namespace paddock::detail
