#pragma once

#include <cstddef>
#include <string>
#include <variant>
#include <vector>

#include <paddock/agent/tool_spec.hpp>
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

PADDOCK_INLINE void take_input(RunData& run);
PADDOCK_INLINE void open_turn(RunData& run, std::vector<Item> reply, std::string reply_id);
PADDOCK_INLINE void finish_call(RunData& run, Call& call, ToolOutput output);
PADDOCK_INLINE void close_turn(RunData& run);

/// Forgets a reply that must not stand, so that the model is asked again.
PADDOCK_INLINE void discard_turn(RunData& run);

/// Ends a turn whose final output was refused. An answer is dropped; finished tool work is not.
PADDOCK_INLINE void refuse_output(RunData& run);

/// Adds a message of paddock's own between turns. It is no input, so it renews no limit.
PADDOCK_INLINE void tell_model(RunData& run, Message message);

/// Queues the finished items of the open turn for the conversation store, each once.
PADDOCK_INLINE void post_turn(RunData& run);

/// Decides, as a run's sandbox opens, whether the calls that a crash caught in it can run again.
PADDOCK_INLINE void settle_repeats(RunData& run, bool restored_from_checkpoint);

/// Adds the open turn to `items`: the model's reply, then the results so far.
PADDOCK_INLINE void append_open_turn(const RunData& run, std::vector<Item>& items);

/// Both throw UserError if the server keeps the history.
PADDOCK_INLINE void require_own_history(const RunData& run);
PADDOCK_INLINE void rewrite_history(RunData& run, const std::vector<Item>& kept);

/// What a call is known by in every attempt at it, and in no other run.
PADDOCK_INLINE std::string idempotency_key_of(const RunData& run, const Call& call);

PADDOCK_INLINE std::int64_t unix_ms();

}  // namespace paddock::detail

#ifndef PADDOCK_COMPILED
#include <paddock/detail/engine/machine.ipp>
#endif
