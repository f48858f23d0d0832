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
  std::size_t max_idle_runs = limits::worker_idle_runs;  ///< How many may wait so.
  /// How often a step is tried when the model, the sandbox or the run's set-up fails in a way that may pass.
  int attempts = limits::step_attempts;
  /// If that looks like an outage, it is also tried for at least this long.
  Duration outage_time = limits::step_outage_time;
  /// Told of each step that is left to be tried again, and of trouble with the engine. By default, standard error is.
  std::function<void(std::string_view)> on_trouble{};
};

/// Gives a run's options. It is called whenever a worker takes the run up, and should always answer alike.
using Prepare = std::function<RunOptions(const Ticket&)>;

}  // namespace durable

namespace detail {

/// Agents that a worker can run.
struct Crew {
  std::vector<AgentSpec> team;
  Host host;
  durable::Prepare prepare;
  ContextRef context;
};

}  // namespace detail
}  // namespace paddock
