#pragma once

#include <chrono>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <paddock/run/data.hpp>
#include <paddock/run/input.hpp>
#include <paddock/sandbox/change.hpp>
#include <paddock/tracing/span.hpp>

namespace paddock {

/// A call that waits for a person.
struct PendingApproval {
  std::string id{};  ///< Unique within the run, unlike the model's call ids.
  std::string agent{};
  std::string tool{};
  std::string call_id{};
  std::string arguments{};  ///< JSON; or the text, for a tool that takes free text.
  /// If not empty, the call has run, and the question is whether the sandbox may connect to these, each `host:port`.
  std::vector<std::string> hosts{};
};

struct ApproveOptions {
  std::optional<std::string> arguments{};  ///< These replace the model's arguments, in the history too.
  bool always = false;                     ///< Also for this agent's other calls of the tool, for the rest of the run.
  std::string by{};                        ///< For the audit record.
};

struct RejectOptions {
  std::string message{};  ///< The model is told that the call did not run, followed by this text.
  bool always = false;
  std::string by{};
};

/// A run as a value. `Runner::run` returns one, every Error carries one, and `Runner::resume` takes one. Copies share
/// the sandbox, whose files last until the last copy is destroyed. So only one copy can be resumed: resuming another
/// throws RunBusyError while the first runs, and StaleStateError once the first has made a call.
struct RunState {
  PADDOCK_INLINE RunState();
  PADDOCK_INLINE explicit RunState(detail::RunData data);
  PADDOCK_INLINE RunState(detail::RunData data, Trace trace, std::vector<std::string> warnings);
  PADDOCK_DECLARE_VALUE(RunState);

  [[nodiscard]] const std::string& id() const { return data_.at.id; }
  [[nodiscard]] RunStatus status() const { return data_.at.status; }
  [[nodiscard]] bool paused() const { return status() == RunStatus::paused; }
  [[nodiscard]] Failure failure() const { return data_.at.failure; }
  /// The failure's message, with secrets masked and absolute paths cut to their last part.
  [[nodiscard]] const std::string& error() const { return data_.at.error; }
  [[nodiscard]] std::chrono::system_clock::time_point started() const {
    return std::chrono::system_clock::time_point(Duration(data_.at.started_unix_ms));
  }
  /// Set if the run is a fork. See `RunStore::fork`.
  [[nodiscard]] const std::optional<RunParent>& parent() const { return data_.at.parent; }
  /// How often the run has been rewound.
  [[nodiscard]] int rewinds() const { return data_.at.rewinds.value_or(0); }

  /// The active agent; once the run is complete, the one that answered.
  [[nodiscard]] const std::string& agent() const { return data_.at.agent; }
  /// The model that answered last.
  [[nodiscard]] const std::string& model() const { return data_.at.model; }
  [[nodiscard]] int turns() const { return data_.at.turns; }
  [[nodiscard]] const Usage& usage() const { return data_.at.usage; }
  /// The cost so far, computed from the budget's prices.
  [[nodiscard]] double cost() const { return data_.at.cost; }
  /// The final output as text; JSON for a typed one.
  [[nodiscard]] const std::optional<std::string>& output_text() const { return data_.at.final_output; }
  /// The sources of the answer, with ranges in its message's text. It is empty unless a message ended the run.
  [[nodiscard]] PADDOCK_INLINE std::span<const Citation> citations() const;
  /// The last response's id, or the conversation's, where the server keeps the history.
  [[nodiscard]] std::string server_history_id() const { return data_.at.server ? data_.at.server->id : std::string(); }

  /// The run's input and all later items, including those dropped from the history. A turn is added once all its calls
  /// have results.
  [[nodiscard]] std::span<const Item> items() const { return std::span(data_.items).subspan(data_.at.run_begin); }
  /// The part of `items` that the caller gave last, and the part after it.
  [[nodiscard]] std::span<const Item> input() const { return data_.task(); }
  [[nodiscard]] std::span<const Item> new_items() const { return std::span(data_.items).subspan(data_.at.task_end); }
  /// The turn that is not in `items` yet: the model's reply, then the results so far.
  [[nodiscard]] PADDOCK_INLINE std::vector<Item> open_turn() const;
  /// What the model would see next.
  [[nodiscard]] std::span<const Item> history() const { return data_.history.items(); }

  /// The trace and the warnings of the latest `run` or `resume`. Neither is stored.
  [[nodiscard]] const Trace& trace() const { return trace_; }
  [[nodiscard]] const std::vector<std::string>& warnings() const { return warnings_; }

  [[nodiscard]] PADDOCK_INLINE AuditRecord audit() const;

  /// Calls that wait for a decision, those of nested runs too.
  [[nodiscard]] PADDOCK_INLINE std::vector<PendingApproval> pending() const;
  /// Both throw UserError unless `id` is that of a pending approval. With `always`, they may settle others too.
  PADDOCK_INLINE void approve(std::string_view id, const ApproveOptions& options = {});
  PADDOCK_INLINE void reject(std::string_view id, const RejectOptions& options = {});

  /// Adds a follow-up, which the model sees after the open turn. It reopens a completed run, and resets the turn limit.
  PADDOCK_INLINE void add_input(const Input& input);

  /// The sandbox with the agent's files. Throws UserError if the run had none, or this state was loaded.
  [[nodiscard]] PADDOCK_INLINE Session sandbox() const;
  [[nodiscard]] bool has_sandbox() const { return data_.session.has_value(); }
  /// What the agent changed, as a patch that `git apply` takes.
  [[nodiscard]] PADDOCK_INLINE std::string diff(const DiffOptions& options = {}) const;
  /// Writes the changes back to the folders that they came from. See `paddock::apply`.
  PADDOCK_INLINE ApplyReport apply(const ApplyOptions& options = {}) const;
  /// Reverts `apply`. See `paddock::undo`.
  PADDOCK_INLINE ApplyReport undo(const UndoOptions& options = {}) const;

  /// The ids of the snapshots of the initial workspace and of the latest checkpoint. They are empty without a store.
  [[nodiscard]] std::string first_snapshot_id() const {
    return data_.at.sandbox ? data_.at.sandbox->first_snapshot : "";
  }
  [[nodiscard]] std::string snapshot_id() const { return data_.at.sandbox ? data_.at.sandbox->snapshot : ""; }

  /// The run as versioned JSON, without secrets or host paths. The workspace of an unfinished run then stays on disk
  /// until the run completes, in this process or another, or is given to `Runner::discard`.
  [[nodiscard]] PADDOCK_INLINE std::string to_json() const;
  /// Throws UnreadableRunError for text that is cut short, altered, or of a newer version.
  [[nodiscard]] static PADDOCK_INLINE RunState from_json(std::string_view text);

  [[nodiscard]] const detail::RunData& data() const { return data_; }
  [[nodiscard]] detail::RunData& data() { return data_; }

 private:
  detail::RunData data_;
  Trace trace_;
  std::vector<std::string> warnings_;
};

/// A run that has completed or paused.
template <class Output = std::string>
struct RunResult : RunState {
  Output final_output{};  ///< Meaningless while `paused()`.
};

}  // namespace paddock

#ifndef PADDOCK_COMPILED
#include <paddock/detail/engine/state.ipp>
#endif
