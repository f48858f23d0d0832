#pragma once

#include <concepts>
#include <memory>
#include <span>
#include <stop_token>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <paddock/durable/engine.hpp>
#include <paddock/durable/worker_options.hpp>
#include <paddock/run/runner.hpp>

namespace paddock::detail {
class RunPool;
}

namespace paddock::durable {

/// Takes the steps of durable runs for `Engine::serve`. It keeps a run and its sandbox between steps, so it is faster
/// to send a run's steps to the same worker. Any worker with the same agents and store can still take any step.
class Worker {
 public:
  PADDOCK_INLINE explicit Worker(Store store, WorkerOptions options = {});
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  PADDOCK_INLINE ~Worker();

  /// Registers an Agent or a Team under its first agent's name. Call it before serving. If several have the same name,
  /// a new run uses the last one added, and an open run uses the last one that has the agents it began with.
  template <class Backend, Runnable A>
  void add(const Runner<Backend>& runner, const A& agents, Prepare prepare = {}) {
    (void)detail::Report<detail::RunFault<A, Backend, void>>{};
    add(detail::AgentSet<A>::specs(agents), runner.host(), std::move(prepare), {});
  }

  /// All runs share `context`, from many threads. It must outlive the worker.
  template <class Backend, Runnable A, class Context>
    requires(!std::convertible_to<Context&, Prepare>)
  void add(const Runner<Backend>& runner, const A& agents, Context& context, Prepare prepare = {}) {
    (void)detail::Report<detail::RunFault<A, Backend, Context>>{};
    add(detail::AgentSet<A>::specs(agents), runner.host(), std::move(prepare), detail::ContextRef(context));
  }

  // An adapter calls the following functions, from any thread.

  /// Takes one step: a model call, a batch of tool calls or a decision. It waits while `concurrency` other steps run. A
  /// failed run is returned as a result, and only StepError is thrown. A task that has already finished returns the
  /// same result again. `stop` kills the current model call or command, and leaves the run as a crash would.
  [[nodiscard]] PADDOCK_INLINE Cursor step(const Task& task, const std::stop_token& stop = {});

  /// Refuses further steps, waits `drain_time` for those under way, stops the rest, and closes every sandbox.
  PADDOCK_INLINE void drain();

  /// These are for an engine that cannot signal a running step. One worker writes a stop request to the store, and the
  /// others poll for it.
  PADDOCK_INLINE void ask_to_stop(const std::string& run, const std::stop_token& stop) const;
  [[nodiscard]] PADDOCK_INLINE bool asked_to_stop(const std::string& run, const std::stop_token& stop) const;

  PADDOCK_INLINE void report(std::string_view trouble) const;

  [[nodiscard]] const WorkerOptions& options() const { return options_; }

 private:
  PADDOCK_INLINE void add(std::span<const AgentSpec> team, const detail::Host& host, Prepare prepare,
                          detail::ContextRef context);

  Store store_;
  WorkerOptions options_;
  std::vector<detail::RegisteredTeam> teams_;
  std::unique_ptr<detail::RunPool> runs_;
};

/// A token that SIGTERM or SIGINT triggers, for `Engine::serve`. A second signal ends the process.
[[nodiscard]] PADDOCK_INLINE std::stop_token stop_on_signals();

}  // namespace paddock::durable

#ifndef PADDOCK_COMPILED
#include <paddock/detail/durable/worker.ipp>
#endif
