#pragma once

#include <cstddef>
#include <functional>
#include <string_view>
#include <vector>

#include <paddock/detail/engine/setup.hpp>
#include <paddock/durable/limits.hpp>
#include <paddock/durable/store.hpp>

namespace paddock {
namespace durable {

struct WorkerOptions {
  std::size_t concurrency = limits::worker_steps;   ///< How many steps run at once.
  Duration drain_time = limits::worker_drain_time;  ///< How long `drain` lets steps go on.
  Duration idle_time = limits::worker_idle_time;    ///< How long a run and its sandbox wait here for the next step.
  std::size_t max_idle_runs = limits::worker_idle_runs;  ///< How many runs may wait like that.
  /// How many times a step is tried when the model, the sandbox or the run's set-up has a transient failure.
  int attempts = limits::step_attempts;
  /// If the failure looks like an outage, the step is also tried again for at least this long.
  Duration outage_time = limits::step_outage_time;
  /// Receives a message for each step that will be tried again, and for each problem with the engine. By default, the
  /// messages go to standard error.
  std::function<void(std::string_view)> on_trouble{};
};

/// Returns a run's options. It is called whenever a worker loads the run, and should return the same options each time.
using Prepare = std::function<RunOptions(const Ticket&)>;

}  // namespace durable

namespace detail {

/// An agent or a team that was added to a worker, with what is needed to run it.
struct RegisteredTeam {
  std::vector<AgentSpec> team;
  Host host;
  durable::Prepare prepare;
  ContextRef context;
};

}  // namespace detail
}  // namespace paddock
