#pragma once

#include <paddock/durable/temporal.hpp>

#include <utility>

#include <paddock/detail/durable/temporal/serve.hpp>
#include <paddock/detail/platform/this_process.hpp>
#include <paddock/durable/worker.hpp>

namespace paddock::detail::temporal {

/// Describes a run's workflow. A namespace shares its ids, so this throws EngineError if the workflow belongs to
/// another program or task queue.
inline api::WorkflowInfo describe(const Service& service, const std::string& run, const std::stop_token& stop) {
  auto found = service.call(api::DescribeWorkflow{.execution = {.workflow_id = run}}, stop);
  const std::string& type = found.workflow_execution_info.type.name;
  const std::string& queue = found.execution_config.task_queue.name;
  if (type != workflow_type) {
    throw durable::EngineError(concat({"Temporal's workflow ", run, " is not a paddock run, but a ", type}));
  }
  if (queue != service.options().task_queue) {
    throw durable::EngineError(concat({"Temporal's workflow ", run, " is a run of the task queue ", queue, ", not of ",
                                       service.options().task_queue}));
  }
  return std::move(found.workflow_execution_info);
}

/// Sends a request to a run, and ignores the error if the run has finished.
inline void send_if_open(const Service& service, const auto& request, const std::stop_token& stop) {
  try {
    describe(service, request.workflow_execution.workflow_id, stop);
    service.call(request, stop);
  } catch (const GoneError&) {
    return;
  }
}

/// Returns the cursor in a workflow's last event. It is empty if the server or an operator ended the workflow.
inline std::string_view last_cursor(const api::Event& event) {
  if (event.workflow_execution_completed) return event.workflow_execution_completed->result.first();
  if (event.workflow_execution_canceled) return event.workflow_execution_canceled->details.first();
  if (!event.workflow_execution_failed) return {};
  const auto& cause = event.workflow_execution_failed->failure.application_failure;
  return cause ? cause->details.first() : std::string_view();
}

}  // namespace paddock::detail::temporal

namespace paddock::durable {

PADDOCK_INLINE Temporal::Temporal(TemporalOptions options)
    : service_(std::make_shared<const detail::temporal::Service>(std::move(options))) {}

PADDOCK_INLINE bool Temporal::start(const Cursor& first, const std::stop_token& stop) {
  namespace api = detail::temporal::api;
  try {
    service_->call(api::StartWorkflow{.workflow_id = first.run,
                                      .workflow_type = {std::string(detail::temporal::workflow_type)},
                                      .task_queue = {.name = service_->options().task_queue},
                                      .input = api::Payloads::json(first.to_json()),
                                      .request_id = detail::random_hex(32)},
                   stop);
    return true;
  } catch (const detail::temporal::DuplicateError&) {
    detail::temporal::describe(*service_, first.run, stop);
    return false;
  }
}

PADDOCK_INLINE void Temporal::decide(const std::string& run, const std::string& decision, std::int64_t /*taken*/,
                                     const std::stop_token& stop) {
  namespace api = detail::temporal::api;
  if (decision.empty() || decision.size() > limits::temporal_decision_bytes) {
    throw EngineError("a decision's name must have 1 to " + std::to_string(limits::temporal_decision_bytes) + " bytes");
  }
  const api::SignalWorkflow signal{.workflow_execution = {.workflow_id = run},
                                   .signal_name = std::string(detail::temporal::decision_signal),
                                   .input = api::Payloads::json(detail::dump_json(decision))};
  detail::temporal::send_if_open(*service_, signal, stop);
}

PADDOCK_INLINE void Temporal::cancel(const std::string& run, const std::stop_token& stop) {
  const detail::temporal::api::CancelWorkflow request{.workflow_execution = {.workflow_id = run}};
  detail::temporal::send_if_open(*service_, request, stop);
}

PADDOCK_INLINE std::optional<EngineRun> Temporal::find(const std::string& run, const std::stop_token& stop) {
  namespace api = detail::temporal::api;
  try {
    const auto info = detail::temporal::describe(*service_, run, stop);
    using enum api::Status;
    if (info.status == running || info.status == continued_as_new || info.status == paused) return EngineRun{};

    const api::GetHistory request{.execution = info.execution,
                                  .history_event_filter = api::GetHistory::Filter::close_event};
    const auto events = service_->call(request, stop).history.events;
    const std::string_view last = events.empty() ? std::string_view() : detail::temporal::last_cursor(events.back());
    if (!last.empty()) return EngineRun{.open = false, .last = Cursor::from_json(last)};
    return EngineRun{.open = false, .reason = std::string(detail::enum_name(info.status))};
  } catch (const detail::temporal::GoneError&) {
    return std::nullopt;
  }
}

PADDOCK_INLINE void Temporal::serve(Worker& worker, const std::stop_token& stop) {
  detail::temporal::serve(
      *service_,
      {.concurrency = worker.options().concurrency,
       .step = [&](const Task& task, const std::stop_token& token) { return worker.step(task, token); },
       .drain = [&] { worker.drain(); },
       .report = [&](std::string_view trouble) { worker.report(trouble); }},
      stop);
}

PADDOCK_INLINE std::uint64_t Temporal::replayed_bytes() const { return service_->history_bytes(); }

}  // namespace paddock::durable
