#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <mutex>
#include <stop_token>
#include <string>
#include <unordered_map>
#include <utility>
#include <vector>

#include <paddock/detail/durable/temporal/worker_context.hpp>
#include <paddock/detail/durable/temporal/workflow.hpp>

namespace paddock::detail::temporal {

/// Caches the workflows of a worker's active runs between their tasks, by execution id. It is thread-safe.
class WorkflowCache {
 public:
  explicit WorkflowCache(std::size_t busy_runs) : capacity_(limits::temporal_kept_workflows + busy_runs) {}

  /// Removes and returns the cached workflow, or returns a new one.
  Workflow take(const std::string& execution) {
    const std::lock_guard lock(mutex_);
    auto node = workflows_.extract(execution);
    return node ? std::move(node.mapped()) : Workflow();
  }

  void put(const std::string& execution, Workflow workflow) {
    const std::lock_guard lock(mutex_);
    // A full cache mostly holds runs that have moved to other workers. Clearing it costs each active run one replay.
    if (workflows_.size() >= capacity_) workflows_.clear();
    workflows_.insert_or_assign(execution, std::move(workflow));
  }

 private:
  std::size_t capacity_;
  std::mutex mutex_;
  std::unordered_map<std::string, Workflow> workflows_;
};

/// Answers workflow tasks. An active run's tasks go to the worker that takes its steps. That worker caches the run's
/// `Workflow`, so the server sends it only the newest events.
class WorkflowTasks {
 public:
  /// `stop` is triggered when the worker shuts down.
  WorkflowTasks(WorkerContext& context, std::stop_token stop)
      : context_(context), stop_(std::move(stop)), cache_(context.callbacks().concurrency) {}

  /// Returns the steps that the server gives this worker at once, without a poll.
  std::vector<api::ActivityTask> answer(const api::WorkflowTask& task) {
    try {
      if (!task.query) return decide(task);
      send(api::AnswerQuery{.task_token = task.task_token, .error_message = no_queries});
      return {};
    } catch (const GoneError&) {
      return {};  // The task timed out, and another worker has it now.
    } catch (const UnhandledCommandError&) {
      return {};  // The next task has the signal or the cancellation.
    }
  }

 private:
  static constexpr const char* no_queries = "paddock's workflows answer no queries";

  std::vector<api::ActivityTask> decide(const api::WorkflowTask& task) {
    std::vector<api::Event> events = task.history.events;
    if (!task.next_page_token.empty())
      events = read_history(task, std::move(events), task.next_page_token, task.started_event_id);
    Workflow workflow = cache_.take(task.workflow_execution.run_id);
    const std::int64_t first = events.empty() ? task.started_event_id + 1 : events.front().event_id;
    std::vector<api::Event> earlier;
    if (workflow.last_event() + 1 != first) {
      workflow = {};
      if (first > 1) earlier = read_history(task, {}, "", first - 1);
    }
    try {
      for (const api::Event& event : earlier) workflow.apply(event);
      for (const api::Event& event : events) workflow.apply(event);
      if (workflow.last_event() != task.started_event_id) throw ReplayError("the history ends too soon");
    } catch (const Error& error) {
      fail_task(task, error);
      return {};
    }
    return send(completion(task, std::move(workflow))).activity_tasks;
  }

  api::CompleteWorkflowTask completion(const api::WorkflowTask& task, Workflow workflow) {
    api::CompleteWorkflowTask done{.task_token = task.task_token, .commands = workflow.commands(context_.options())};
    for (const auto& query : task.queries) done.query_results[query.first].error_message = no_queries;

    const bool staying = !stop_.stop_requested();
    const std::string worker_queue =
        workflow.worker_queue().empty() && staying ? context_.worker_queue() : workflow.worker_queue();
    const auto step =
        std::ranges::find_if(done.commands, [](const auto& each) { return each.schedule_activity.has_value(); });
    // A run that is waiting or ending is not tied to a worker.
    if (step == done.commands.end() || worker_queue.empty()) return done;

    done.sticky_attributes = {context_.sticky_queue(worker_queue), api::Time::of(context_.options().handover_time)};
    step->schedule_activity->request_eager_execution = staying && workflow.worker_queue() == context_.worker_queue();
    // The workflow is cached before the answer is sent, since the next task may reach another thread first.
    if (worker_queue == context_.worker_queue()) cache_.put(task.workflow_execution.run_id, std::move(workflow));
    return done;
  }

  /// The server then offers the task to any worker again, so the run stays intact until one of them can replay it.
  void fail_task(const api::WorkflowTask& task, const Error& error) {
    using Cause = api::FailWorkflowTask::Cause;
    const bool mismatch = dynamic_cast<const ReplayError*>(&error) != nullptr;
    context_.callbacks().report(
        concat({"cannot replay run ", task.workflow_execution.workflow_id, ": ", error.what()}));
    send(api::FailWorkflowTask{.task_token = task.task_token,
                               .cause = mismatch ? Cause::non_deterministic : Cause::worker_failure,
                               .failure = failure_of(error, "ReplayError")});
  }

  /// Returns `events`, followed by those from the page `token` up to the event `last`. An empty token is the first
  /// page.
  [[nodiscard]] std::vector<api::Event> read_history(const api::WorkflowTask& task, std::vector<api::Event> events,
                                                     std::string token, std::int64_t last) const {
    do {
      auto page = send(api::GetHistory{.execution = task.workflow_execution, .next_page_token = token});
      for (api::Event& event : page.history.events) {
        if (event.event_id <= last) events.push_back(std::move(event));
      }
      token = std::move(page.next_page_token);
    } while (!token.empty() && (events.empty() || events.back().event_id < last));
    return events;
  }

  /// The call is not cancelled when the worker shuts down, since its task would then be stuck until it timed out.
  template <class Request>
  typename Request::Response send(const Request& request) const {
    return context_.retry_until_stopped(stop_,
                                        [&] { return context_.service().call(request, {}, std::chrono::seconds(10)); });
  }

  WorkerContext& context_;
  std::stop_token stop_;
  WorkflowCache cache_;
};

}  // namespace paddock::detail::temporal
