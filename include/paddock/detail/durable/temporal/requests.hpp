#pragma once

#include <array>
#include <concepts>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <paddock/detail/durable/temporal/history.hpp>

// The requests that paddock sends to Temporal's WorkflowService. `Service` fills in `namespace_` and `identity`.
namespace paddock::detail::temporal::api {

inline constexpr std::string_view service_name = "temporal.api.workflowservice.v1.WorkflowService";

struct Execution {
  std::string workflow_id{};
  std::string run_id{};  ///< Empty for the latest.
};

struct DescribeNamespace {
  static constexpr std::string_view method = "DescribeNamespace";
  using Response = proto::Empty;

  std::string namespace_{};
};

struct StartWorkflow {
  static constexpr std::string_view method = "StartWorkflowExecution";
  using Response = proto::Empty;
  enum class Reuse : std::uint8_t { reject_duplicate = 3 };

  std::string namespace_{};
  std::string workflow_id{};
  Named workflow_type{};
  TaskQueue task_queue{};
  Payloads input{};
  std::string identity{};
  std::string request_id{};
  Reuse workflow_id_reuse_policy = Reuse::reject_duplicate;
  static constexpr std::array tags{1, 2, 3, 4, 5, 9, 10, 11};
};

struct SignalWorkflow {
  static constexpr std::string_view method = "SignalWorkflowExecution";
  using Response = proto::Empty;

  std::string namespace_{};
  Execution workflow_execution{};
  std::string signal_name{};
  Payloads input{};
  std::string identity{};
};

struct CancelWorkflow {
  static constexpr std::string_view method = "RequestCancelWorkflowExecution";
  using Response = proto::Empty;

  std::string namespace_{};
  Execution workflow_execution{};
  std::string identity{};
};

enum class Status : std::uint8_t {
  unspecified,
  running,
  completed,
  failed,
  canceled,
  terminated,
  continued_as_new,
  timed_out,
  paused,
};

struct WorkflowInfo {
  Execution execution{};
  Named type{};
  Status status{};
  static constexpr std::array tags{1, 2, 5};
};

struct WorkflowConfig {
  TaskQueue task_queue{};
};

struct DescribeWorkflow {
  static constexpr std::string_view method = "DescribeWorkflowExecution";
  struct Response {
    WorkflowConfig execution_config{};
    WorkflowInfo workflow_execution_info{};
  };

  std::string namespace_{};
  Execution execution{};
};

struct GetHistory {
  static constexpr std::string_view method = "GetWorkflowExecutionHistory";
  struct Response {
    History history{};
    std::string next_page_token{};
    static constexpr std::array tags{1, 3};
  };
  enum class Filter : std::uint8_t { all_events = 1, close_event = 2 };

  std::string namespace_{};
  Execution execution{};
  std::string next_page_token{};
  Filter history_event_filter = Filter::all_events;
  static constexpr std::array tags{1, 2, 4, 6};
};

struct WorkflowTask {
  std::string task_token{};  ///< Empty if the poll found none.
  Execution workflow_execution{};
  std::int64_t started_event_id = 0;
  History history{};
  std::string next_page_token{};
  std::optional<proto::Empty> query{};  ///< If set, the task is only a query.
  std::map<std::string, proto::Empty> queries{};
  static constexpr std::array tags{1, 2, 5, 8, 9, 10, 14};
};

struct ActivityTask {
  std::string task_token{};  ///< Empty if the poll found none.
  Execution workflow_execution{};
  Payloads input{};
  Time heartbeat_timeout{};
  static constexpr std::array tags{1, 4, 8, 16};
};

template <class Task>
struct Poll {
  static constexpr std::string_view method =
      std::same_as<Task, WorkflowTask> ? "PollWorkflowTaskQueue" : "PollActivityTaskQueue";
  using Response = Task;

  std::string namespace_{};
  TaskQueue task_queue{};
  std::string identity{};
};

using PollWorkflowTask = Poll<WorkflowTask>;
using PollActivityTask = Poll<ActivityTask>;

struct Sticky {
  TaskQueue worker_task_queue{};
  Time schedule_to_start_timeout{};
};

enum class QueryOutcome : std::uint8_t { failed = 2 };

struct QueryResult {
  QueryOutcome result_type = QueryOutcome::failed;
  std::string error_message{};
  static constexpr std::array tags{1, 3};
};

struct CompleteWorkflowTask {
  static constexpr std::string_view method = "RespondWorkflowTaskCompleted";
  struct Response {
    std::vector<ActivityTask> activity_tasks{};
    static constexpr std::array tags{2};
  };

  std::string task_token{};
  std::vector<Command> commands{};
  std::string identity{};
  std::optional<Sticky> sticky_attributes{};
  std::map<std::string, QueryResult> query_results{};
  std::string namespace_{};
  static constexpr std::array tags{1, 2, 3, 4, 8, 9};
};

struct FailWorkflowTask {
  static constexpr std::string_view method = "RespondWorkflowTaskFailed";
  using Response = proto::Empty;
  enum class Cause : std::uint8_t { worker_failure = 14, non_deterministic = 24 };

  std::string task_token{};
  Cause cause = Cause::worker_failure;
  Failure failure{};
  std::string identity{};
  std::string namespace_{};
  static constexpr std::array tags{1, 2, 3, 4, 6};
};

struct AnswerQuery {
  static constexpr std::string_view method = "RespondQueryTaskCompleted";
  using Response = proto::Empty;

  std::string task_token{};
  QueryOutcome completed_type = QueryOutcome::failed;
  std::string error_message{};
  std::string namespace_{};
  static constexpr std::array tags{1, 2, 4, 6};
};

struct Heartbeat {
  static constexpr std::string_view method = "RecordActivityTaskHeartbeat";
  struct Response {
    bool cancel_requested = false;
  };

  std::string task_token{};
  std::string identity{};
  std::string namespace_{};
  static constexpr std::array tags{1, 3, 4};
};

struct CompleteActivity {
  static constexpr std::string_view method = "RespondActivityTaskCompleted";
  using Response = proto::Empty;

  std::string task_token{};
  Payloads result{};
  std::string identity{};
  std::string namespace_{};
};

struct FailActivity {
  static constexpr std::string_view method = "RespondActivityTaskFailed";
  using Response = proto::Empty;

  std::string task_token{};
  Failure failure{};
  std::string identity{};
  std::string namespace_{};
};

struct CancelActivity {
  static constexpr std::string_view method = "RespondActivityTaskCanceled";
  using Response = proto::Empty;

  std::string task_token{};
  Payloads details{};
  std::string identity{};
  std::string namespace_{};
};

struct ShutdownWorker {
  static constexpr std::string_view method = "ShutdownWorker";
  using Response = proto::Empty;

  std::string namespace_{};
  std::string sticky_task_queue{};
  std::string identity{};
};

}  // namespace paddock::detail::temporal::api
