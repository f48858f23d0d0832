#pragma once

#include <cstddef>
#include <cstdint>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include <paddock/agent/tool_spec.hpp>
#include <paddock/detail/engine/active_agent.hpp>
#include <paddock/run/data.hpp>

// The state machine. `next_step` says what must happen; a driver does it, and records the outcome by a transition.
// Nothing here calls out, so a run can stop after any transition and go on elsewhere.

namespace paddock::detail {

namespace step {
struct TakeInput {};
struct CallModel {};
/// Find each new call's tool, and whether it needs approval.
struct ScreenCalls {};
/// More than one only if all are concurrent.
struct RunTools {
  std::vector<std::size_t> calls;
};
struct AwaitApproval {};
struct HandOff {};
/// Every call has its result, or there was none: close the turn, perhaps with a final output.
struct EndTurn {};
struct Finish {};
}  // namespace step

using Step = std::variant<step::TakeInput, step::CallModel, step::ScreenCalls, step::RunTools, step::AwaitApproval,
                          step::HandOff, step::EndTurn, step::Finish>;

PADDOCK_INLINE Step next_step(const RunData& run);

/// Holds a run while it is driven. Anyone can read the run, but only a named transition can change it: a lambda does
/// not match `apply`. Concurrent tools and parallel guardrails run on other threads, so each transition holds a lock.
class Machine {
 public:
  explicit Machine(RunData run) : run_(std::move(run)) {}

  /// Use `read` for the fields that another thread may be changing.
  [[nodiscard]] const RunData& run() const { return run_; }

  template <class Reader>
  auto read(const Reader& reader) const {
    const std::scoped_lock lock(mutex_);
    return reader(run_);
  }

  template <class Result, class... Parameters, class... Arguments>
    requires std::is_invocable_v<Result (*)(RunData&, Parameters...), RunData&, Arguments...>
  Result apply(Result (*transition)(RunData&, Parameters...), Arguments&&... arguments) {
    const std::scoped_lock lock(mutex_);
    return transition(run_, std::forward<Arguments>(arguments)...);
  }

  /// `call` is an element of `run().calls`.
  template <class Result, class... Parameters, class... Arguments>
  Result apply(Result (*transition)(RunData&, Call&, Parameters...), const Call& call, Arguments&&... arguments) {
    const std::scoped_lock lock(mutex_);
    Call& own = run_.calls[static_cast<std::size_t>(&call - run_.calls.data())];
    return transition(run_, own, std::forward<Arguments>(arguments)...);
  }

  [[nodiscard]] RunData release() { return std::move(run_); }

 private:
  RunData run_;
  mutable std::mutex mutex_;
};

// Transitions of the run as a whole.

inline void set_status(RunData& run, RunStatus status) { run.at.status = status; }
PADDOCK_INLINE void fail_run(RunData& run, Failure kind, std::string message);

/// A run that had reached its turn limit gets the same number of turns again.
PADDOCK_INLINE void clear_failure(RunData& run);

PADDOCK_INLINE void take_input(RunData& run);
inline void pass_input_guardrails(RunData& run) { run.at.input_checked = true; }
inline void clear_outbox(RunData& run) { run.outbox.clear(); }
PADDOCK_INLINE void record_audit(RunData& run, decltype(audit::Entry::what) what);

/// Takes `decided`, which is a copy of the run in which a person has approved or rejected calls.
inline void take_decisions(RunData& run, RunData decided) { run = std::move(decided); }

/// `unpriced_model` is set if a budget needs a price or a token count that the model call did not have.
PADDOCK_INLINE void add_usage(RunData& run, const Usage& usage, double cost, std::optional<std::string> unpriced_model);
inline std::optional<std::string> take_unpriced_model(RunData& run) { return std::exchange(run.at.unpriced_model, {}); }

// Transitions of a turn.

PADDOCK_INLINE void count_turn(RunData& run, const std::string& model);
PADDOCK_INLINE void open_turn(RunData& run, const ModelResponse& response);
inline void accept_handoff(RunData& run, const std::string& agent) { run.at.handoff = agent; }

/// Closes the turn, and makes the target of its handoff the active agent. `history` is what a handoff's filter kept.
PADDOCK_INLINE void finish_turn(RunData& run, const std::optional<std::string>& final_output,
                                const std::optional<std::vector<Item>>& history);

/// Forgets a reply that must not stand, so that the model is asked again.
PADDOCK_INLINE void discard_turn(RunData& run);

/// Ends a turn whose final output was refused. An answer is dropped; finished tool work is not.
PADDOCK_INLINE void refuse_output(RunData& run);

/// Adds a message of paddock's own between turns. It is not input, so it renews no limit.
PADDOCK_INLINE void tell_model(RunData& run, Message message);

/// Queues the finished items of the open turn for the conversation store, each once.
PADDOCK_INLINE void post_turn(RunData& run);

/// Throws UserError if the server keeps the history.
PADDOCK_INLINE void rewrite_history(RunData& run, const std::vector<Item>& kept);

// Transitions of a call.

/// Records what the call's name leads to.
PADDOCK_INLINE void route_call(RunData& run, Call& call, const Route& route);
inline void set_stage(RunData& /*run*/, Call& call, Stage stage) { call.progress.stage = stage; }
PADDOCK_INLINE void start_call(RunData& run, Call& call, Repeat repeat);
inline void keep_partial_output(RunData& /*run*/, Call& call, std::string text) {
  call.progress.output = std::move(text);
}
inline void keep_nested_run(RunData& /*run*/, Call& call, const RunData& nested) { call.nested.assign(1, nested); }
PADDOCK_INLINE void finish_call(RunData& run, Call& call, ToolOutput output);

/// Finishes the call, and returns the run that was nested in it, if any. With `refused_hosts`, the result waits until
/// an approver has decided about those.
PADDOCK_INLINE std::vector<RunData> answer_call(RunData& run, Call& call, ToolOutput output,
                                                std::vector<std::string> refused_hosts);

// Transitions of the sandbox. All but `take_sandbox` need a run that has one.

PADDOCK_INLINE void take_sandbox(RunData& run, const Session& session, SandboxPosition position, bool owned);

/// Forgets an expired sandbox, so that the next one is made from the last checkpoint.
PADDOCK_INLINE void lose_sandbox(RunData& run);

/// Decides, as a run's sandbox opens, whether the calls that a crash caught in it can run again.
PADDOCK_INLINE void settle_repeats(RunData& run, bool restored_from_checkpoint);

/// An empty id means that the checkpoint failed.
PADDOCK_INLINE void record_checkpoint(RunData& run, const std::string& snapshot_id);
PADDOCK_INLINE void approve_hosts(RunData& run, const std::vector<std::string>& hosts);
inline void pin_snapshot(RunData& run, SnapshotStore::Hold pin) { run.pins.push_back(std::move(pin)); }
inline void record_outside(RunData& run, std::optional<OutsideState> files) {
  run.at.sandbox->outside = std::move(files);
}
inline void record_overview(RunData& run, WorkspaceOverview text) { run.bearings.push_back(std::move(text)); }
inline void set_keeper(RunData& run, KeptFor keeper) { run.at.sandbox->keeper = keeper; }
inline void mark_workspace_spare(RunData& run) { run.at.sandbox->spare = true; }
inline std::string take_restart_notice(RunData& run) { return *std::exchange(run.at.sandbox->news, std::nullopt); }

// Queries.

/// `before`, followed by the open turn: the model's reply, then the results so far.
PADDOCK_INLINE std::vector<Item> with_open_turn(std::span<const Item> before, const RunData& run);

/// Throws UserError if the server keeps the history.
PADDOCK_INLINE void require_own_history(const RunData& run);

/// `text`, and what a call had printed when it was cut off.
PADDOCK_INLINE std::string with_output_so_far(std::string_view text, std::string_view output);

/// What a call is known by in every attempt at it, and in no other run.
PADDOCK_INLINE std::string idempotency_key_of(const RunData& run, const Call& call);

PADDOCK_INLINE std::int64_t unix_ms();

}  // namespace paddock::detail

#ifndef PADDOCK_COMPILED
#include <paddock/detail/engine/machine.ipp>
#endif
