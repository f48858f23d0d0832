#pragma once

#include <chrono>
#include <stop_token>
#include <thread>
#include <utility>
#include <vector>

#include <paddock/detail/durable/temporal/activity_runner.hpp>
#include <paddock/detail/durable/temporal/workflow_tasks.hpp>
#include <paddock/detail/io/timer.hpp>

namespace paddock::detail::temporal {

/// Polls the shared queues and the worker's own queues for workflow tasks and activities, until `stop` is triggered.
inline void poll_queues(WorkerContext& context, ActivityRunner& steps, const std::stop_token& stop) {
  WorkflowTasks workflows(context, stop);
  const api::TaskQueue shared{.name = context.options().task_queue};
  const auto no_wait = [] {};
  const auto start = [&](api::ActivityTask task) { steps.start(std::move(task)); };
  const auto answer = [&](const api::WorkflowTask& task) {
    for (auto& step : workflows.answer(task)) start(std::move(step));
  };

  std::vector<std::jthread> pollers;
  StopScope scope(stop);
  const std::stop_token polling_stop = scope.token();
  const auto add = [&](int count, const auto& poller) {
    for (int each = 0; each < count; ++each) pollers.emplace_back(poller);
  };
  try {
    add(2, [&] { context.poll<api::PollWorkflowTask>(shared, polling_stop, no_wait, answer); });
    add(4, [&] {
      context.poll<api::PollWorkflowTask>(context.sticky_queue(context.worker_queue()), polling_stop, no_wait, answer);
    });
    add(2,
        [&] { context.poll<api::PollActivityTask>({.name = context.worker_queue()}, polling_stop, no_wait, start); });
    add(1, [&] {
      const auto wait_for_spare_slot = [&] { steps.wait_for_slot(limits::temporal_ending_steps); };
      context.poll<api::PollActivityTask>({.name = ending_queue(shared.name)}, polling_stop, wait_for_spare_slot,
                                          start);
    });
    // Only this poller accepts new runs, so a free slot that it has seen is still free when its poll returns.
    context.poll<api::PollActivityTask>(shared, polling_stop, [&] { steps.wait_for_slot(); }, start);
  } catch (...) {
    scope.request_stop();
    pollers.clear();
    throw;
  }
  pollers.clear();
}

/// Implements `Engine::serve`.
inline void serve(const Service& service, WorkerCallbacks callbacks, const std::stop_token& stop) {
  WorkerContext context(service, std::move(callbacks));
  try {
    context.retry_until_stopped(stop, [&] { service.call(api::DescribeNamespace{}, stop); });
  } catch (const CancelledError&) {
    context.callbacks().drain();
    return;
  }
  ActivityRunner steps(context, stop);
  // Draining starts as soon as `stop` is triggered, even if the server is slow to answer the calls below.
  std::jthread draining;
  const std::stop_callback on_stop(stop, [&] { draining = std::jthread(context.callbacks().drain); });
  poll_queues(context, steps, stop);
  try {
    const api::ShutdownWorker leaving{.sticky_task_queue = context.sticky_queue(context.worker_queue()).name};
    service.call(leaving, {}, std::chrono::seconds(2));
  } catch (const durable::EngineError& error) {
    // The worker's workflow tasks then move to another worker only after the handover time.
    context.report_outage(error.what());
  }
}

}  // namespace paddock::detail::temporal
