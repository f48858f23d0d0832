#pragma once

#include <chrono>
#include <stop_token>
#include <thread>
#include <utility>
#include <vector>

#include <paddock/detail/durable/temporal/steps.hpp>
#include <paddock/detail/durable/temporal/workflow_tasks.hpp>
#include <paddock/detail/io/timer.hpp>

namespace paddock::detail::temporal {

/// Polls the shared queues and the worker's own, for workflow tasks and for steps, until `stop`.
inline void poll_queues(Station& station, Steps& steps, const std::stop_token& stop) {
  WorkflowTasks workflows(station, stop);
  const api::TaskQueue shared{.name = station.options().task_queue};
  const auto at_once = [] {};
  const auto start = [&](api::ActivityTask task) { steps.start(std::move(task)); };
  const auto answer = [&](const api::WorkflowTask& task) {
    for (auto& step : workflows.answer(task)) start(std::move(step));
  };

  std::vector<std::jthread> pollers;
  StopScope scope(stop);
  const std::stop_token over = scope.token();
  const auto add = [&](int count, const auto& poller) {
    for (int each = 0; each < count; ++each) pollers.emplace_back(poller);
  };
  try {
    add(2, [&] { station.poll<api::PollWorkflowTask>(shared, over, at_once, answer); });
    add(4, [&] { station.poll<api::PollWorkflowTask>(station.sticky_queue(station.home()), over, at_once, answer); });
    add(2, [&] { station.poll<api::PollActivityTask>({.name = station.home()}, over, at_once, start); });
    add(1, [&] {
      const auto await_spare_room = [&] { steps.await_room(limits::temporal_ending_steps); };
      station.poll<api::PollActivityTask>({.name = ending_queue(shared.name)}, over, await_spare_room, start);
    });
    // Only this one takes on new runs, so that room which it has seen is still there when its poll returns.
    station.poll<api::PollActivityTask>(shared, over, [&] { steps.await_room(); }, start);
  } catch (...) {
    scope.request_stop();
    pollers.clear();
    throw;
  }
  pollers.clear();
}

/// `Engine::serve`.
inline void serve(const Service& service, Hands hands, const std::stop_token& stop) {
  Station station(service, std::move(hands));
  try {
    station.persist(stop, [&] { service.call(api::DescribeNamespace{}, stop); });
  } catch (const CancelledError&) {
    station.hands().drain();
    return;
  }
  Steps steps(station, stop);
  // The drain's time runs from the stop, however slow the server is to answer what follows.
  std::jthread draining;
  const std::stop_callback on_stop(stop, [&] { draining = std::jthread(station.hands().drain); });
  poll_queues(station, steps, stop);
  try {
    const api::ShutdownWorker leaving{.sticky_task_queue = station.sticky_queue(station.home()).name};
    service.call(leaving, {}, std::chrono::seconds(2));
  } catch (const durable::EngineError& error) {
    // Workflow tasks then wait out the handover time.
    station.report_outage(error.what());
  }
}

}  // namespace paddock::detail::temporal
