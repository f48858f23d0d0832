#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <exception>
#include <future>
#include <list>
#include <map>
#include <mutex>
#include <optional>
#include <stop_token>
#include <string>
#include <thread>
#include <utility>

#include <paddock/detail/durable/temporal/station.hpp>
#include <paddock/detail/durable/temporal/workflow.hpp>
#include <paddock/detail/io/timer.hpp>

namespace paddock::detail::temporal {

/// Tells the server that a step is alive, and stops the step once the server no longer wants it.
class Pulse {
 public:
  Pulse(Station& station, const api::ActivityTask& task)
      : thread_([this, &station, &task](const std::stop_token& done) { beat(station, task, done); }) {}

  [[nodiscard]] std::stop_token token() const { return source_.get_token(); }

  /// Whether the workflow asked for the stop, rather than an operator or a time-out.
  [[nodiscard]] bool cancelled() const { return cancelled_; }

 private:
  void beat(Station& station, const api::ActivityTask& task, const std::stop_token& done) {
    const Duration third = std::max(Duration(task.heartbeat_timeout.milliseconds() / 3), Duration(100));
    while (sleep_for(std::min(station.options().heartbeat_time, third), done)) {
      try {
        const auto answer = station.service().call(api::Heartbeat{.task_token = task.task_token}, done, 2 * third);
        if (!answer.cancel_requested) continue;
        cancelled_ = true;
        source_.request_stop();
      } catch (const GoneError&) {
        source_.request_stop();
        return;
      } catch (const Error& error) {
        // The step goes on: an engine that restarts must not cost a model call.
        if (!done.stop_requested()) station.report_outage(error.what());
      }
    }
  }

  std::stop_source source_;
  std::atomic<bool> cancelled_{false};
  std::jthread thread_;
};

/// Runs activities, each on a thread of its own. A run holds one of the worker's places from step to step, so that a
/// backlog of new runs does not push it, and its sandbox, to another worker.
class Steps {
 public:
  /// `stop` says that the worker is leaving.
  Steps(Station& station, std::stop_token stop) : station_(station), stop_(std::move(stop)) {}
  Steps(const Steps&) = delete;
  Steps& operator=(const Steps&) = delete;

  /// Waits for the steps under way, and a little for the server to take their results.
  ~Steps() {
    const StopScope time_limit({}, std::chrono::seconds(5));
    const std::stop_callback link(time_limit.token(), [this] { giving_up_.request_stop(); });
    threads_.clear();
  }

  /// Returns once there is a place, counting `spare` more than the worker has. Throws CancelledError if it leaves
  /// first.
  void await_room(std::size_t spare = 0) {
    std::unique_lock lock(mutex_);
    const auto has_room = [&] {
      const auto now = std::chrono::steady_clock::now();
      std::erase_if(expected_, [&](const auto& run) { return run.second <= now; });
      return running_ + expected_.size() < station_.hands().concurrency + spare;
    };
    while (!changed_.wait_for(lock, stop_, std::chrono::milliseconds(250), has_room)) throw_if_stopped(stop_);
  }

  void start(api::ActivityTask task) {
    const std::lock_guard lock(mutex_);
    threads_.remove_if(
        [](const auto& thread) { return thread.wait_for(Duration::zero()) == std::future_status::ready; });
    expected_.erase(task.workflow_execution.workflow_id);
    threads_.push_back(std::async(std::launch::async, [this, given = std::move(task)] { run(given); }));
    ++running_;
  }

 private:
  void run(const api::ActivityTask& task) {
    try {
      take_step(task);
    } catch (const GoneError&) {  // NOLINT(bugprone-empty-catch): the run is over, or another attempt has the step
    } catch (const std::exception& error) {
      station_.hands().report(
          concat({"Temporal was not told of a step of run ", task.workflow_execution.workflow_id, ": ", error.what()}));
    }
    const std::lock_guard lock(mutex_);
    --running_;
    changed_.notify_all();
  }

  void take_step(const api::ActivityTask& task) {
    const Pulse pulse(station_, task);
    std::optional<durable::Cursor> cursor;
    api::Failure failure;
    try {
      cursor = station_.hands().step(durable::Task::from_json(task.input.first()), pulse.token());
    } catch (const std::exception& error) {
      failure = failure_of(error, "StepError");
    }
    if (cursor) {
      const std::string home = cursor->next == durable::Next::step ? expect(task) : "";
      tell(api::CompleteActivity{.task_token = task.task_token, .result = with_home(cursor->to_json(), home)});
    } else if (pulse.cancelled()) {
      tell(api::CancelActivity{.task_token = task.task_token, .details = with_home("null", expect(task))});
    } else {
      tell(api::FailActivity{.task_token = task.task_token, .failure = std::move(failure)});
    }
  }

  /// Keeps the run's place for its next step, and gives the queue for that: none if the worker is leaving.
  std::string expect(const api::ActivityTask& task) {
    if (stop_.stop_requested()) return {};
    const std::lock_guard lock(mutex_);
    expected_[task.workflow_execution.workflow_id] =
        std::chrono::steady_clock::now() + station_.options().handover_time;
    return station_.home();
  }

  void tell(const auto& outcome) {
    const auto stop = giving_up_.get_token();
    station_.persist(stop, [&] { station_.service().call(outcome, stop); });
  }

  Station& station_;
  std::stop_token stop_;
  std::stop_source giving_up_;
  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::size_t running_ = 0;
  std::map<std::string, std::chrono::steady_clock::time_point> expected_;
  std::list<std::future<void>> threads_;
};

}  // namespace paddock::detail::temporal
