#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <deque>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <paddock/core/json.hpp>
#include <paddock/core/text.hpp>
#include <paddock/detail/core/ascii.hpp>
#include <paddock/detail/durable/temporal/history.hpp>
#include <paddock/durable/cursor.hpp>
#include <paddock/durable/error.hpp>
#include <paddock/durable/temporal/options.hpp>
#include <paddock/schema/enum.hpp>

namespace paddock::detail::temporal {

inline constexpr std::string_view workflow_type = "PaddockRun";
inline constexpr std::string_view decision_signal = "decision";
inline constexpr int continuation_version = 1;

/// A history contains a command that this workflow could not have issued.
struct ReplayError : durable::EngineError {
  using EngineError::EngineError;
};

/// Returns a step's outcome. A second payload names the task queue of the worker that asks for the run's next step.
inline api::Payloads with_worker_queue(std::string json, const std::string& worker_queue) {
  auto outcome = api::Payloads::json(std::move(json));
  if (!worker_queue.empty()) outcome.payloads.push_back(api::Payload::json(dump_json(worker_queue)));
  return outcome;
}

inline std::string worker_queue_of(const api::Payloads& outcome) {
  const Json worker_queue = outcome.payloads.size() < 2 ? Json() : parse_json(outcome.payloads[1].data);
  return worker_queue.is_string() ? worker_queue.get<std::string>() : std::string();
}

/// Names the queue for the last step of a run that is cancelled or has timed out. Even a full worker polls it.
inline std::string ending_queue(const std::string& task_queue) { return task_queue + ":end"; }

/// One execution of a run's workflow, as a pure function of its history: `apply` each event, then ask for `commands`.
/// It runs no agent and reads no clock. Replay checks each recorded step against the cursor before it, but takes
/// queues, time-outs and timers as recorded, so workers may differ in their options.
class Workflow {
 public:
  /// Throws ReplayError, or another Error for an event that it cannot read.
  void apply(const api::Event& event) {
    if (event.event_id != last_event_ + 1 || (last_event_ == 0) != event.workflow_execution_started.has_value()) {
      throw ReplayError(concat({"event ", std::to_string(event.event_id), " is out of place in its history"}));
    }
    last_event_ = event.event_id;
    now_ms_ = std::max(now_ms_, event.event_time.milliseconds());
    if (event.workflow_execution_started) begin(*event.workflow_execution_started);
    if (event.workflow_task_started) {
      ++tasks_;
      advised_to_continue_ = event.workflow_task_started->suggest_continue_as_new;
    }
    if (event.activity_task_scheduled) open_step(*event.activity_task_scheduled);
    if (event.activity_task_cancel_requested) open().stopping = true;
    if (event.activity_task_completed) finish_step(event.activity_task_completed->result);
    if (event.activity_task_canceled) close_step(worker_queue_of(event.activity_task_canceled->details));
    if (event.activity_task_failed || event.activity_task_timed_out) close_step("");
    if (event.timer_started) timers_.insert(time_of(*event.timer_started));
    if (event.timer_fired) timers_.erase(time_of(*event.timer_fired));
    if (event.workflow_execution_signaled) receive(*event.workflow_execution_signaled);
    if (event.workflow_execution_cancel_requested) cancelled_ = true;
  }

  [[nodiscard]] std::vector<api::Command> commands(const durable::TemporalOptions& options) const {
    if (cursor_.next == durable::Next::nothing) return {close_command()};
    std::vector<api::Command> commands;
    if (ending() != durable::Ending::none) {
      if (!step_) {
        commands.push_back(schedule_command(options));
      } else if (!step_->stopping && step_->task.ending == durable::Ending::none) {
        commands.push_back({.command_type = api::Command::Type::request_cancel_activity,
                            .request_cancel_activity = api::ActivityCancellation{step_->event}});
      }
      return commands;
    }
    // The first task of an execution never continues, so that each makes progress.
    if (!step_ && tasks_ > 1 && (advised_to_continue_ || last_event_ >= options.max_history_events))
      return {continue_command()};
    if (!step_ && !waiting()) commands.push_back(schedule_command(options));
    // A timer only wakes the workflow, so any that fires early enough will do.
    if (const auto deadline = cursor_.deadline_unix_ms;
        deadline != 0 && (timers_.empty() || *timers_.begin() > deadline)) {
      const Duration left = std::min(Duration(deadline - now_ms_), longest_wait);
      commands.push_back({.command_type = api::Command::Type::start_timer,
                          .start_timer = api::StartTimer{std::to_string(deadline), api::Time::of(left)}});
    }
    return commands;
  }

  [[nodiscard]] std::int64_t last_event() const { return last_event_; }

  /// The task queue of the worker that has the run loaded. It is empty if no worker has.
  [[nodiscard]] const std::string& worker_queue() const { return worker_queue_; }

  /// Returns whether the run is blocked until a decision arrives.
  [[nodiscard]] bool waiting() const {
    return cursor_.next == durable::Next::decision && queued_.empty() && ending() == durable::Ending::none;
  }

 private:
  struct OpenStep {
    std::int64_t event = 0;
    durable::Task task{};
    bool stopping = false;
  };

  static std::int64_t time_of(const api::Timer& timer) {
    const auto time = ascii::number<std::int64_t>(timer.timer_id);
    if (!time) throw ReplayError("the history has a timer that is not a deadline");
    return *time;
  }

  static std::deque<std::string> names_in(const Json& list) {
    if (!list.is_array() || !std::all_of(list.begin(), list.end(), [](const Json& name) { return name.is_string(); })) {
      throw durable::EngineError("the decisions that this workflow was continued with cannot be read");
    }
    return {list.begin(), list.end()};
  }

  void begin(const api::WorkflowStarted& started) {
    if (started.workflow_type.name != workflow_type) {
      throw durable::EngineError(concat({"the task queue ", started.task_queue.name,
                                         " is paddock's, but holds a workflow of type ", started.workflow_type.name}));
    }
    task_queue_ = started.task_queue.name;
    cursor_ = durable::Cursor::from_json(started.input.first());
    if (started.input.payloads.size() < 2) return;
    const Json carried = parse_json(started.input.payloads[1].data);
    if (member(carried, "version") != continuation_version) {
      throw durable::EngineError("this workflow was continued by a newer version of paddock");
    }
    worker_queue_ = string_member(carried, "home");
    queued_ = names_in(member(carried, "queued"));
    taken_ = names_in(member(carried, "taken"));
  }

  /// Anyone with access to the namespace can send a signal, so one that is not a valid decision must not block the run.
  void receive(const api::Signalled& signal) {
    if (signal.signal_name != decision_signal || queued_.size() >= limits::temporal_queued_decisions) return;
    Json name;
    try {
      name = parse_json(signal.input.first());
    } catch (const JsonError&) {
      return;
    }
    if (!name.is_string()) return;
    const auto& text = name.get_ref<const std::string&>();
    if (text.empty() || text.size() > limits::temporal_decision_bytes) return;
    if (std::ranges::count(queued_, text) + std::ranges::count(taken_, text) == 0) queued_.push_back(text);
  }

  [[nodiscard]] durable::Ending ending() const {
    if (cancelled_) return durable::Ending::cancelled;
    const bool late = cursor_.deadline_unix_ms != 0 && now_ms_ >= cursor_.deadline_unix_ms;
    return late ? durable::Ending::timeout : durable::Ending::none;
  }

  [[nodiscard]] durable::Task task(durable::Ending why) const {
    const bool decides = why == durable::Ending::none && cursor_.next == durable::Next::decision && !queued_.empty();
    return {.from = cursor_, .decision = decides ? queued_.front() : "", .ending = why};
  }

  void open_step(const api::Activity& activity) {
    durable::Task recorded = durable::Task::from_json(activity.input.first());
    const bool due = recorded.ending == durable::Ending::none
                         ? cursor_.next == durable::Next::step || !recorded.decision.empty()
                         : ending() != durable::Ending::none;
    if (step_ || !due || cursor_.next == durable::Next::nothing || recorded != task(recorded.ending)) {
      throw ReplayError(
          concat({"the step of event ", std::to_string(last_event_), " does not follow from the one before"}));
    }
    step_ = OpenStep{.event = last_event_, .task = std::move(recorded)};
  }

  OpenStep& open() {
    if (!step_) throw ReplayError(concat({"event ", std::to_string(last_event_), " is about a step that is not open"}));
    return *step_;
  }

  void close_step(std::string worker_queue) {
    open();
    step_.reset();
    worker_queue_ = std::move(worker_queue);
  }

  void finish_step(const api::Payloads& result) {
    if (!open().task.decision.empty()) {
      taken_.push_back(std::move(queued_.front()));
      queued_.pop_front();
      if (taken_.size() > limits::temporal_remembered_decisions) taken_.pop_front();
    }
    cursor_ = durable::Cursor::from_json(result.first());
    close_step(worker_queue_of(result));
  }

  [[nodiscard]] api::Command schedule_command(const durable::TemporalOptions& options) const {
    using std::chrono::seconds;
    const durable::Ending why = ending();
    const bool ends = why != durable::Ending::none;
    std::string name = ends ? concat({"end: ", enum_name(why)}) : cursor_.name.empty() ? "step" : cursor_.name;
    name = std::string(utf8_head(name, limits::temporal_step_name_bytes));
    // The type becomes a label in the server's metrics, so the turn's number is left out of it.
    const auto colon = name.find(": ");
    const bool numbered = name.starts_with("turn ") && colon != std::string::npos && colon + 2 < name.size();

    api::ScheduleActivity activity{
        .activity_id = name,
        .activity_type = {numbered ? name.substr(colon + 2) : name},
        .task_queue = {.name = ends ? ending_queue(task_queue_) : task_queue_},
        .input = api::Payloads::json(task(why).to_json()),
        .start_to_close_timeout = api::Time::of(longest_wait),
        .heartbeat_timeout = api::Time::of(options.heartbeat_timeout),
        .retry_policy = {.initial_interval = api::Time::of(seconds(1)), .maximum_interval = api::Time::of(seconds(30))},
        // In a backlog, runs that have begun take priority over new ones.
        .priority = {cursor_.step > 0 ? 2 : 0}};
    if (!worker_queue_.empty()) {
      // If the step fails on that worker for any reason, it is scheduled again on a shared queue.
      activity.task_queue.name = worker_queue_;
      activity.schedule_to_start_timeout = api::Time::of(options.handover_time);
      activity.retry_policy = {.maximum_attempts = 1};
    }
    return {.command_type = api::Command::Type::schedule_activity,
            .schedule_activity = std::move(activity),
            .user_metadata = {api::Payload::json(dump_json(name))}};
  }

  /// The server refuses this, like any closing command, if a signal or a cancellation came during the task.
  [[nodiscard]] api::Command continue_command() const {
    const Json carried{
        {"version", continuation_version}, {"home", worker_queue_}, {"queued", queued_}, {"taken", taken_}};
    api::Payloads input{{api::Payload::json(cursor_.to_json()), api::Payload::json(dump_json(carried))}};
    return {
        .command_type = api::Command::Type::continue_as_new,
        .continue_as_new = api::ContinueAsNew{{std::string(workflow_type)}, {.name = task_queue_}, std::move(input)}};
  }

  [[nodiscard]] api::Command close_command() const {
    using Type = api::Command::Type;
    const auto last = api::Payloads::json(cursor_.to_json());
    if (cursor_.failure == Failure::none) {
      return {.command_type = Type::complete_workflow, .complete_workflow = api::Result{last}};
    }
    if (cursor_.failure == Failure::cancelled && cancelled_) {
      return {.command_type = Type::cancel_workflow, .cancel_workflow = api::Details{last}};
    }
    const std::string why(enum_name(cursor_.failure));
    const api::ApplicationFailure cause{.type = why, .non_retryable = true, .details = last};
    return {.command_type = Type::fail_workflow, .fail_workflow = api::Failed{{"the run failed: " + why, cause}}};
  }

  std::int64_t last_event_ = 0;
  std::int64_t now_ms_ = 0;
  std::int64_t tasks_ = 0;
  bool advised_to_continue_ = false;
  bool cancelled_ = false;
  std::string task_queue_;
  std::string worker_queue_;
  durable::Cursor cursor_;
  std::optional<OpenStep> step_;
  std::set<std::int64_t> timers_;  // Each timer's id is its deadline.
  std::deque<std::string> queued_;
  std::deque<std::string> taken_;
};

}  // namespace paddock::detail::temporal
