#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <paddock/core/stop.hpp>
#include <paddock/detail/io/protobuf_structs.hpp>

// The fields that paddock uses from Temporal's events and commands. A test checks them against a real server's schema.
namespace paddock::detail::temporal::api {

/// A duration, or a time since 1970.
struct Time {
  std::int64_t seconds = 0;
  std::int32_t nanos = 0;

  static Time of(Duration time) {
    return {time.count() / 1000, static_cast<std::int32_t>(time.count() % 1000 * 1'000'000)};
  }
  [[nodiscard]] std::int64_t milliseconds() const { return seconds * 1000 + nanos / 1'000'000; }
};

struct Payload {
  std::map<std::string, std::string> metadata{};
  std::string data{};

  static Payload json(std::string text) { return {{{"encoding", "json/plain"}}, std::move(text)}; }
};

struct Payloads {
  std::vector<Payload> payloads{};

  static Payloads json(std::string text) { return {{Payload::json(std::move(text))}}; }
  [[nodiscard]] std::string_view first() const { return payloads.empty() ? std::string_view() : payloads.front().data; }
};

struct Named {
  std::string name{};
};

struct TaskQueue {
  enum class Kind : std::uint8_t { unspecified, normal, sticky };

  std::string name{};
  Kind kind = Kind::normal;
  std::string normal_name{};
};

struct RetryPolicy {
  Time initial_interval{};
  Time maximum_interval{};
  std::int32_t maximum_attempts = 0;  ///< 0 for no limit.
  static constexpr std::array tags{1, 3, 4};
};

struct Priority {
  std::int32_t priority_key = 0;  ///< 1 is the highest priority, and 0 means the default of 3.
};

struct ApplicationFailure {
  std::string type{};
  bool non_retryable = false;
  Payloads details{};
};

struct Failure {
  std::string message{};
  std::optional<ApplicationFailure> application_failure{};
  static constexpr std::array tags{1, 5};
};

struct UserMetadata {
  Payload summary{};
};

// These are the attributes of events. Some are also used in commands.

struct Activity {
  std::string activity_id{};
  Named activity_type{};
  TaskQueue task_queue{};
  Payloads input{};
  static constexpr std::array tags{1, 2, 4, 6};
};

struct Timer {
  std::string timer_id{};
};

struct ActivityCancellation {
  std::int64_t scheduled_event_id = 0;
};

struct Result {
  Payloads result{};
};

struct Details {
  Payloads details{};
};

struct Failed {
  Failure failure{};
};

struct WorkflowStarted {
  Named workflow_type{};
  TaskQueue task_queue{};
  Payloads input{};
  static constexpr std::array tags{1, 5, 6};
};

struct WorkflowTaskStarted {
  bool suggest_continue_as_new = false;
  static constexpr std::array tags{4};
};

struct Signalled {
  std::string signal_name{};
  Payloads input{};
};

struct WorkflowCancelled {
  Payloads details{};
  static constexpr std::array tags{2};
};

struct Event {
  std::int64_t event_id = 0;
  Time event_time{};
  std::optional<WorkflowStarted> workflow_execution_started{};
  std::optional<Result> workflow_execution_completed{};
  std::optional<Failed> workflow_execution_failed{};
  std::optional<WorkflowTaskStarted> workflow_task_started{};
  std::optional<Activity> activity_task_scheduled{};
  std::optional<Result> activity_task_completed{};
  std::optional<proto::Empty> activity_task_failed{};
  std::optional<proto::Empty> activity_task_timed_out{};
  std::optional<Timer> timer_started{};
  std::optional<Timer> timer_fired{};
  std::optional<proto::Empty> activity_task_cancel_requested{};
  std::optional<Details> activity_task_canceled{};
  std::optional<Signalled> workflow_execution_signaled{};
  std::optional<proto::Empty> workflow_execution_cancel_requested{};
  std::optional<WorkflowCancelled> workflow_execution_canceled{};
  static constexpr std::array tags{1, 2, 6, 7, 8, 11, 15, 17, 18, 19, 20, 21, 22, 23, 26, 28, 29};
};

struct History {
  std::vector<Event> events{};
};

struct ScheduleActivity {
  std::string activity_id{};
  Named activity_type{};
  TaskQueue task_queue{};
  Payloads input{};
  Time schedule_to_start_timeout{};
  Time start_to_close_timeout{};
  Time heartbeat_timeout{};
  RetryPolicy retry_policy{};
  bool request_eager_execution = false;
  Priority priority{};
  static constexpr std::array tags{1, 2, 4, 6, 8, 9, 10, 11, 12, 14};
};

struct StartTimer {
  std::string timer_id{};
  Time start_to_fire_timeout{};
};

struct ContinueAsNew {
  Named workflow_type{};
  TaskQueue task_queue{};
  Payloads input{};
};

struct Command {
  enum class Type : std::uint8_t {
    schedule_activity = 1,
    request_cancel_activity = 2,
    start_timer = 3,
    complete_workflow = 4,
    fail_workflow = 5,
    cancel_workflow = 7,
    continue_as_new = 10,
  };

  Type command_type{};
  std::optional<ScheduleActivity> schedule_activity{};
  std::optional<StartTimer> start_timer{};
  std::optional<Result> complete_workflow{};
  std::optional<Failed> fail_workflow{};
  std::optional<ActivityCancellation> request_cancel_activity{};
  std::optional<Details> cancel_workflow{};
  std::optional<ContinueAsNew> continue_as_new{};
  UserMetadata user_metadata{};
  static constexpr std::array tags{1, 2, 3, 4, 5, 6, 8, 11, 301};
};

}  // namespace paddock::detail::temporal::api
