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

#include <paddock/detail/durable/temporal/station.hpp>
#include <paddock/detail/durable/temporal/workflow.hpp>

namespace paddock::detail::temporal {

/// The workflows of a worker's busy runs, by execution, between their tasks. Thread-safe.
class KeptWorkflows {
 public:
  explicit KeptWorkflows(std::size_t busy_runs) : room_(limits::temporal_kept_workflows + busy_runs) {}

  /// A new one, if none is kept.
  Workflow take(const std::string& execution) {
    const std::lock_guard lock(mutex_);
    auto node = workflows_.extract(execution);
    return node ? std::move(node.mapped()) : Workflow();
  }

  void put(const std::string& execution, Workflow workflow) {
    const std::lock_guard lock(mutex_);
    // What piles up is runs that have moved away. Each of the others costs one replay.
    if (workflows_.size() >= room_) workflows_.clear();
    workflows_.insert_or_assign(execution, std::move(workflow));
  }

 private:
  std::size_t room_;
  std::mutex mutex_;
  std::unordered_map<std::string, Workflow> workflows_;
};

/// Answers workflow tasks. A busy run's tasks go to the worker that takes its steps, which keeps its `Workflow` and so
/// gets only the newest events.
class WorkflowTasks {
 public:
  /// `stop` says that the worker is leaving.
  WorkflowTasks(Station& station, std::stop_token stop)
      : station_(station), stop_(std::move(stop)), kept_(station.hands().concurrency) {}

  /// Returns the steps that the server gives this worker at once, without a poll.
  std::vector<api::ActivityTask> answer(const api::WorkflowTask& task) {
    try {
      if (task.query) {
        send(api::AnswerQuery{.task_token = task.task_token, .error_message = no_queries});
        return {};
      }
      return decide(task);
    } catch (const GoneError&) {
      return {};  // It timed out, and is another's by now.
    } catch (const UnhandledCommandError&) {
      return {};  // The next task has the signal or the cancellation.
    }
  }

 private:
  static constexpr const char* no_queries = "paddock's workflows answer no queries";

  std::vector<api::ActivityTask> decide(const api::WorkflowTask& task) {
    const auto events = new_events(task);
    Workflow workflow = kept_.take(task.workflow_execution.run_id);
    const std::int64_t first = events.empty() ? task.started_event_id + 1 : events.front().event_id;
    std::vector<api::Event> earlier;
    if (workflow.last_event() + 1 != first) {
      workflow = {};
      if (first > 1) earlier = read_history(task.workflow_execution, "", first - 1);
    }
    try {
      for (const api::Event& event : earlier) workflow.apply(event);
      for (const api::Event& event : events) workflow.apply(event);
      if (workflow.last_event() != task.started_event_id) throw ReplayError("the history ends too soon");
    } catch (const Error& error) {
      refuse(task, error);
      return {};
    }
    return send(completion(task, std::move(workflow))).activity_tasks;
  }

  api::CompleteWorkflowTask completion(const api::WorkflowTask& task, Workflow workflow) {
    api::CompleteWorkflowTask done{.task_token = task.task_token, .commands = workflow.commands(station_.options())};
    for (const auto& query : task.queries) done.query_results[query.first].error_message = no_queries;

    const bool staying = !stop_.stop_requested();
    const std::string home = workflow.home().empty() && staying ? station_.home() : workflow.home();
    const auto step =
        std::ranges::find_if(done.commands, [](const auto& each) { return each.schedule_activity.has_value(); });
    // A run that waits for long, or ends, is nobody's.
    if (step == done.commands.end() || home.empty()) return done;

    done.sticky_attributes = {station_.sticky_queue(home), api::Time::of(station_.options().handover_time)};
    step->schedule_activity->request_eager_execution = staying && workflow.home() == station_.home();
    // It is kept before the answer goes, since the next task may reach another thread first.
    if (home == station_.home()) kept_.put(task.workflow_execution.run_id, std::move(workflow));
    return done;
  }

  /// The server offers the task again, to any worker, so the run waits unharmed for one that can read it.
  void refuse(const api::WorkflowTask& task, const Error& error) {
    using Cause = api::FailWorkflowTask::Cause;
    const bool mismatch = dynamic_cast<const ReplayError*>(&error) != nullptr;
    station_.hands().report(concat({"cannot replay run ", task.workflow_execution.workflow_id, ": ", error.what()}));
    send(api::FailWorkflowTask{.task_token = task.task_token,
                               .cause = mismatch ? Cause::non_deterministic : Cause::worker_failure,
                               .failure = failure_of(error, "ReplayError")});
  }

  [[nodiscard]] std::vector<api::Event> new_events(const api::WorkflowTask& task) const {
    std::vector<api::Event> events = task.history.events;
    if (!task.next_page_token.empty()) {
      auto rest = read_history(task.workflow_execution, task.next_page_token, task.started_event_id);
      events.insert(events.end(), std::make_move_iterator(rest.begin()), std::make_move_iterator(rest.end()));
    }
    return events;
  }

  /// The events from the page `token`, or from the start, up to the event `last`.
  [[nodiscard]] std::vector<api::Event> read_history(const api::Execution& execution, std::string token,
                                                     std::int64_t last) const {
    std::vector<api::Event> events;
    do {
      auto page = send(api::GetHistory{.execution = execution, .next_page_token = token});
      for (api::Event& event : page.history.events) {
        if (event.event_id <= last) events.push_back(std::move(event));
      }
      token = std::move(page.next_page_token);
    } while (!token.empty() && (events.empty() || events.back().event_id < last));
    return events;
  }

  /// A call under way is not stopped when the worker leaves: its task would be stuck until it timed out.
  template <class Request>
  typename Request::Response send(const Request& request) const {
    return station_.persist(stop_, [&] { return station_.service().call(request, {}, std::chrono::seconds(10)); });
  }

  Station& station_;
  std::stop_token stop_;
  KeptWorkflows kept_;
};

}  // namespace paddock::detail::temporal
