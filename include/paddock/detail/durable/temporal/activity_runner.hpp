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

#include <paddock/detail/durable/temporal/worker_context.hpp>
#include <paddock/detail/durable/temporal/workflow.hpp>
#include <paddock/detail/io/timer.hpp>

namespace paddock::detail::temporal {

/// Sends an activity's heartbeats, and triggers `token()` once the server has cancelled or forgotten the activity.
class HeartbeatThread {
 public:
  HeartbeatThread(WorkerContext& context, const api::ActivityTask& task)
      : thread_([this, &context, &task](const std::stop_token& done) { send_heartbeats(context, task, done); }) {}

  [[nodiscard]] std::stop_token token() const { return source_.get_token(); }

  /// Returns whether the workflow asked for the stop, rather than an operator or a time-out.
  [[nodiscard]] bool cancelled() const { return cancelled_; }

 private:
  void send_heartbeats(WorkerContext& context, const api::ActivityTask& task, const std::stop_token& done) {
    const Duration third = std::max(Duration(task.heartbeat_timeout.milliseconds() / 3), Duration(100));
    while (sleep_for(std::min(context.options().heartbeat_time, third), done)) {
      try {
        const auto answer = context.service().call(api::Heartbeat{.task_token = task.task_token}, done, 2 * third);
        if (!answer.cancel_requested) continue;
        cancelled_ = true;
        source_.request_stop();
      } catch (const GoneError&) {
        source_.request_stop();
        return;
      } catch (const Error& error) {
        // The step continues, so that a restart of the engine does not waste a model call.
        if (!done.stop_requested()) context.report_outage(error.what());
      }
    }
  }

  std::stop_source source_;
  std::atomic<bool> cancelled_{false};
  std::jthread thread_;
};

/// Runs each activity on its own thread. A run keeps one of the worker's slots between its steps, so that a backlog of
/// new runs does not push it and its sandbox to another worker.
class ActivityRunner {
 public:
  /// `stop` is triggered when the worker shuts down.
  ActivityRunner(WorkerContext& context, std::stop_token stop) : context_(context), stop_(std::move(stop)) {}
  ActivityRunner(const ActivityRunner&) = delete;
  ActivityRunner& operator=(const ActivityRunner&) = delete;

  /// Waits for the running steps. They stop trying to report their results after five seconds.
  ~ActivityRunner() {
    const Timer time_limit(std::chrono::seconds(5), [this] { abandon_.request_stop(); });
    threads_.clear();
  }

  /// Blocks until a slot is free, allowing `spare` slots beyond the worker's concurrency. Throws CancelledError if the
  /// worker shuts down first.
  void wait_for_slot(std::size_t spare = 0) {
    std::unique_lock lock(mutex_);
    const auto has_slot = [&] {
      const auto now = std::chrono::steady_clock::now();
      std::erase_if(reserved_, [&](const auto& run) { return run.second <= now; });
      return running_ + reserved_.size() < context_.callbacks().concurrency + spare;
    };
    while (!changed_.wait_for(lock, stop_, std::chrono::milliseconds(250), has_slot)) throw_if_stopped(stop_);
  }

  void start(api::ActivityTask task) {
    const std::lock_guard lock(mutex_);
    threads_.remove_if(
        [](const auto& thread) { return thread.wait_for(Duration::zero()) == std::future_status::ready; });
    reserved_.erase(task.workflow_execution.workflow_id);
    threads_.push_back(std::async(std::launch::async, [this, given = std::move(task)] { run(given); }));
    ++running_;
  }

 private:
  void run(const api::ActivityTask& task) {
    try {
      take_step(task);
    } catch (const GoneError&) {  // NOLINT(bugprone-empty-catch): the run is over, or another attempt has the step
    } catch (const std::exception& error) {
      context_.callbacks().report(
          concat({"Temporal was not told of a step of run ", task.workflow_execution.workflow_id, ": ", error.what()}));
    }
    const std::lock_guard lock(mutex_);
    --running_;
    changed_.notify_all();
  }

  void take_step(const api::ActivityTask& task) {
    const HeartbeatThread heartbeat(context_, task);
    std::optional<durable::Cursor> cursor;
    api::Failure failure;
    try {
      cursor = context_.callbacks().step(durable::Task::from_json(task.input.first()), heartbeat.token());
    } catch (const std::exception& error) {
      failure = failure_of(error, "StepError");
    }
    if (cursor) {
      const std::string worker_queue = cursor->next == durable::Next::step ? reserve_slot(task) : "";
      respond(api::CompleteActivity{.task_token = task.task_token,
                                    .result = with_worker_queue(cursor->to_json(), worker_queue)});
    } else if (heartbeat.cancelled()) {
      respond(
          api::CancelActivity{.task_token = task.task_token, .details = with_worker_queue("null", reserve_slot(task))});
    } else {
      respond(api::FailActivity{.task_token = task.task_token, .failure = std::move(failure)});
    }
  }

  /// Reserves a slot for the run's next step, and returns the queue for that step. It is empty if the worker is
  /// stopping.
  std::string reserve_slot(const api::ActivityTask& task) {
    if (stop_.stop_requested()) return {};
    const std::lock_guard lock(mutex_);
    reserved_[task.workflow_execution.workflow_id] =
        std::chrono::steady_clock::now() + context_.options().handover_time;
    return context_.worker_queue();
  }

  void respond(const auto& outcome) {
    const auto stop = abandon_.get_token();
    context_.retry_until_stopped(stop, [&] { context_.service().call(outcome, stop); });
  }

  WorkerContext& context_;
  std::stop_token stop_;
  std::stop_source abandon_;
  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::size_t running_ = 0;
  std::map<std::string, std::chrono::steady_clock::time_point> reserved_;
  std::list<std::future<void>> threads_;
};

}  // namespace paddock::detail::temporal
