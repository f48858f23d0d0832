#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>

#include <paddock/durable/engine.hpp>
#include <paddock/durable/store.hpp>
#include <paddock/run/error.hpp>
#include <paddock/run/state.hpp>
#include <paddock/sandbox/snapshots.hpp>

namespace paddock::detail {
class RecentDecisions;
struct SentDecision;
}  // namespace paddock::detail

namespace paddock::durable {

struct StartOptions {
  std::string task_id{};              ///< The application's name for the work, for the audit record.
  std::string parameters{};           ///< Any text for the workers' `Prepare`, such as a repository's name.
  std::optional<Duration> timeout{};  ///< Limits the whole run, including the time that it waits.
  std::stop_token stop{};             ///< Cancels this call. It does not cancel the run.
};

/// Starts and follows durable runs by their ids. It needs neither the agents nor a running worker. It is thread-safe.
///
/// A call that finds the engine unavailable is repeated for `retry_time`, and then throws EngineUnavailableError. Calls
/// also throw StoreError, RunNotFoundError for an unknown id, and CancelledError.
class Client {
 public:
  PADDOCK_INLINE Client(std::shared_ptr<Engine> engine, Store store, Duration retry_time = limits::durable_retry_time);

  /// Asks the workers to run the agent or team named `agent` on `input`. The id is up to 64 letters, digits, '_' or
  /// '-'. Returns false, and changes nothing, if a run with this id already exists.
  PADDOCK_INLINE bool start(const std::string& id, const std::string& agent, const Input& input,
                            const StartOptions& options = {}) const;

  /// Hands an unfinished run to an engine that has lost it, or to a different engine. The run continues from its last
  /// step. Returns false if there is no such run, or if the engine still has it.
  PADDOCK_INLINE bool revive(const std::string& id, const std::stop_token& stop = {}) const;

  /// Returns the run's state after its last step. If the run has failed, the state says so, and nothing is thrown.
  [[nodiscard]] PADDOCK_INLINE RunState status(const std::string& id, const std::stop_token& stop = {}) const;

  /// Blocks until the run has ended, or is paused for calls that this client has not yet approved or rejected.
  PADDOCK_INLINE RunState wait(const std::string& id, const std::stop_token& stop = {}) const;

  /// Calls `on_change` with the current state and after each change, including pauses, and returns the final state.
  /// Steps that follow each other quickly are reported as one change.
  PADDOCK_INLINE RunState watch(const std::string& id, const std::function<void(const RunState&)>& on_change,
                                const std::stop_token& stop = {}) const;

  /// Both functions return once the engine has the decision. If a call gets two decisions, the first to reach the run
  /// applies. They throw UserError unless `approval` is the id of a pending call.
  PADDOCK_INLINE void approve(const std::string& id, std::string_view approval, const ApproveOptions& options = {},
                              const std::stop_token& stop = {}) const;
  PADDOCK_INLINE void reject(const std::string& id, std::string_view approval, const RejectOptions& options = {},
                             const std::stop_token& stop = {}) const;

  /// Asks the engine to end the run, which kills its command or model call, and returns without waiting. If the engine
  /// has lost or killed the run, this function records the end in the store itself.
  PADDOCK_INLINE void cancel(const std::string& id, const std::stop_token& stop = {}) const;

  /// Returns the run's checkpoints. Pass the ids in the run's state to `diff`, `apply`, `export_to` or `open`.
  [[nodiscard]] PADDOCK_INLINE Snapshots snapshots(const std::string& id) const;

  /// Removes all of a run's data from the store. Throws RunBusyError if the run is open, or if the engine lost it
  /// before it ended.
  PADDOCK_INLINE void remove(const std::string& id, const std::stop_token& stop = {}) const;

 private:
  class Reader;

  PADDOCK_INLINE void decide(const std::string& id, std::string_view approval, detail::SentDecision decision,
                             const std::stop_token& stop) const;
  [[nodiscard]] PADDOCK_INLINE std::optional<EngineRun> find(const std::string& id, const std::stop_token& stop) const;

  /// Returns the run's latest cursor in the store, or nothing if the run has ended or has no finished step.
  [[nodiscard]] PADDOCK_INLINE std::optional<Cursor> unfinished(const std::string& id,
                                                                const std::stop_token& stop) const;

  std::shared_ptr<Engine> engine_;
  Store store_;
  Duration retry_time_;
  std::shared_ptr<detail::RecentDecisions> decided_;
};

}  // namespace paddock::durable

#ifndef PADDOCK_COMPILED
#include <paddock/detail/durable/client.ipp>
#endif
