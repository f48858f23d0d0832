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
  std::string parameters{};           ///< Any text, for the workers' `Prepare`: which repository, say.
  std::optional<Duration> timeout{};  ///< For the whole run, waits included.
  std::stop_token stop{};             ///< For this call, not for the run.
};

/// Starts and follows durable runs, by id. It needs neither the agents nor a live worker. Many threads may use it.
///
/// A call that finds the engine unavailable is repeated for `retry_time`, and then throws EngineUnavailableError. Calls
/// also throw StoreError, RunNotFoundError for an unknown id, and CancelledError.
class Client {
 public:
  PADDOCK_INLINE Client(std::shared_ptr<Engine> engine, Store store, Duration retry_time = limits::durable_retry_time);

  /// Has the workers' agent or team of this name run on `input`. The id is up to 64 letters, digits, '_' or '-'.
  /// Returns false if it names a run already, which then stands.
  PADDOCK_INLINE bool start(const std::string& id, const std::string& agent, const Input& input,
                            const StartOptions& options = {}) const;

  /// Gives a run that has not ended back to an engine that has lost it, or to another engine. It goes on where it was.
  /// Returns false if there is no such run, or the engine has it.
  PADDOCK_INLINE bool revive(const std::string& id, const std::stop_token& stop = {}) const;

  /// The run as of its last step. A run that has failed is returned, not thrown.
  [[nodiscard]] PADDOCK_INLINE RunState status(const std::string& id, const std::stop_token& stop = {}) const;

  /// Returns once the run has ended, or is paused for calls on which this client has yet to decide.
  PADDOCK_INLINE RunState wait(const std::string& id, const std::stop_token& stop = {}) const;

  /// Calls `on_change` with the run now and as it moves on, through pauses too, and returns it once it has ended.
  /// Steps that follow each other quickly come as one change.
  PADDOCK_INLINE RunState watch(const std::string& id, const std::function<void(const RunState&)>& on_change,
                                const std::stop_token& stop = {}) const;

  /// Both return once the engine has the decision. Of two on one call, the first to reach the run stands.
  /// They throw UserError unless `approval` is the id of a pending call.
  PADDOCK_INLINE void approve(const std::string& id, std::string_view approval, const ApproveOptions& options = {},
                              const std::stop_token& stop = {}) const;
  PADDOCK_INLINE void reject(const std::string& id, std::string_view approval, const RejectOptions& options = {},
                             const std::stop_token& stop = {}) const;

  /// Asks for the run to end, which kills its command or model call. It does not wait. If the engine has
  /// lost or killed the run, this records the end itself.
  PADDOCK_INLINE void cancel(const std::string& id, const std::stop_token& stop = {}) const;

  /// The run's checkpoints, to `diff`, `apply`, `export_to` or `open` by the ids that its state gives.
  [[nodiscard]] PADDOCK_INLINE Snapshots snapshots(const std::string& id) const;

  /// Removes all that the store holds of a run. Throws RunBusyError if it is open, or if the engine has
  /// lost it before its end.
  PADDOCK_INLINE void remove(const std::string& id, const std::stop_token& stop = {}) const;

 private:
  class Reader;

  PADDOCK_INLINE void decide(const std::string& id, std::string_view approval, detail::SentDecision decision,
                             const std::stop_token& stop) const;
  [[nodiscard]] PADDOCK_INLINE std::optional<EngineRun> find(const std::string& id, const std::stop_token& stop) const;

  /// Where the store has the run, unless that is at its end.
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
