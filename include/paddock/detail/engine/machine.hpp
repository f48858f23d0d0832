#pragma once

#include <algorithm>
#include <chrono>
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
#include <paddock/core/limits.hpp>
#include <paddock/core/text.hpp>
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
/// A batch has more than one call only if all of them are concurrent.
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

/// Calls run in order, so one that waits holds back the later ones, unless both are concurrent. Handoffs come last.
inline Step next_step(const RunData& run) {
  if (run.reply.empty() && !run.staged.empty()) return step::TakeInput{};
  if (run.reply.empty()) return run.at.final_output ? Step(step::Finish{}) : step::CallModel{};
  const auto unscreened = [](const Call& call) {
    return call.progress.stage == Stage::proposed || call.progress.stage == Stage::rejected;
  };
  if (std::ranges::any_of(run.calls, unscreened)) return step::ScreenCalls{};

  step::RunTools batch;
  bool open = false;
  for (std::size_t i = 0; i < run.calls.size(); ++i) {
    const Call& call = run.calls[i];
    if (call.progress.stage == Stage::done || call.progress.handoff) continue;
    if (open && !call.progress.concurrent) break;
    open = true;
    const bool waits =
        call.progress.stage == Stage::awaiting_approval ||
        (!call.nested.empty() && std::holds_alternative<step::AwaitApproval>(next_step(call.nested.front())));
    if (!waits) batch.calls.push_back(i);
    if (!call.progress.concurrent) break;
  }
  if (!batch.calls.empty()) return batch;
  if (open) return step::AwaitApproval{};
  const auto done = [](const Call& call) { return call.progress.stage == Stage::done; };
  return std::ranges::all_of(run.calls, done) ? Step(step::EndTurn{}) : step::HandOff{};
}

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

// Queries.

/// Returns `before`, followed by the open turn: the model's reply, then the results so far.
inline std::vector<Item> with_open_turn(std::span<const Item> before, const RunData& run) {
  std::vector<Item> items(before.begin(), before.end());
  items.insert(items.end(), run.reply.begin(), run.reply.end());
  for (const Call& call : run.calls) {
    if (call.result) items.push_back(*call.result);
  }
  return items;
}

/// Throws UserError if the server keeps the history.
inline void require_own_history(const RunData& run) {
  if (run.at.server) throw UserError("history cannot be filtered or rewritten while the server keeps it");
}

/// Returns `text`, followed by what the call had printed when it was interrupted.
inline std::string with_output_so_far(std::string_view text, std::string_view output) {
  return concat({text, output.empty() ? "" : "\nOutput before it was cut off:\n", output});
}

/// Returns a key that identifies the call in every attempt, and that no other run uses.
inline std::string idempotency_key_of(const RunData& run, const Call& call) {
  return concat({run.at.trace_id, "-", std::to_string(run.at.turns), "-", std::to_string(call.item)});
}

inline std::int64_t unix_ms() {
  return std::chrono::duration_cast<Duration>(std::chrono::system_clock::now().time_since_epoch()).count();
}

// Transitions of the run as a whole.

inline void set_status(RunData& run, RunStatus status) { run.at.status = status; }

inline void fail_run(RunData& run, Failure kind, std::string message) {
  run.at.status = RunStatus::failed;
  run.at.failure = kind;
  run.at.error = std::move(message);
}

/// A run that had reached its turn limit gets the same number of turns again.
inline void clear_failure(RunData& run) {
  if (std::exchange(run.at.failure, Failure::none) == Failure::max_turns) run.at.allowance_start = run.at.turns;
  run.at.error.clear();
}

inline void record_item(RunData& run, Item item) {
  run.history.push_back(item);
  run.items.push_back(std::move(item));
}

inline void take_input(RunData& run) {
  // Input that never passed its guardrails stays part of what they must check.
  if (std::exchange(run.at.input_checked, false)) run.at.task_begin = run.items.size();
  if (run.at.conversation) run.outbox.insert(run.outbox.end(), run.staged.begin(), run.staged.end());
  for (Item& item : run.staged) record_item(run, std::move(item));
  run.staged.clear();
  run.at.task_end = run.items.size();
  run.at.allowance_start = run.at.turns;
  run.at.tool_users.clear();
  run.at.recent.reset();
  run.at.final_output.reset();
}

inline void pass_input_guardrails(RunData& run) { run.at.input_checked = true; }
inline void clear_outbox(RunData& run) { run.outbox.clear(); }

inline void record_audit(RunData& run, decltype(audit::Entry::what) what) {
  run.audit.push_back({unix_ms(), std::move(what)});
}

/// Takes `decided`, which is a copy of the run in which a person has approved or rejected calls.
inline void take_decisions(RunData& run, RunData decided) { run = std::move(decided); }

/// `unpriced_model` is set if a budget needs a price or a token count that the model call did not have.
inline void add_usage(RunData& run, const Usage& usage, double cost, std::optional<std::string> unpriced_model) {
  run.at.usage += usage;
  run.at.cost += cost;
  if (unpriced_model) run.at.unpriced_model = std::move(unpriced_model);
}

inline std::optional<std::string> take_unpriced_model(RunData& run) { return std::exchange(run.at.unpriced_model, {}); }

// Transitions of a turn.

inline void count_turn(RunData& run, const std::string& model) {
  ++run.at.turns;
  run.at.model = model;
}

/// Servers reject reasoning that is not followed by another item.
inline void drop_trailing_reasoning(std::vector<Item>& items) {
  while (!items.empty() && items.back().as<Reasoning>() != nullptr) items.pop_back();
}

inline void open_turn(RunData& run, const ModelResponse& response) {
  run.reply = response.items;
  drop_trailing_reasoning(run.reply);
  // Only a live model's last reply can hold nothing else.
  if (run.reply.empty()) run.reply.emplace_back(Message{.role = Role::assistant});
  run.at.reported = {response.usage.total_tokens(), run.history.size() + run.reply.size()};
  if (response.usage.requests > 1) run.at.reported = {};  // the sum for several requests is not the history's size
  run.at.reply_id = response.id;
  for (std::size_t i = 0; i < run.reply.size(); ++i) {
    if (run.reply[i].as<ToolCall>() != nullptr) run.calls.push_back({.item = i, .nested = {}});
  }
}

inline void accept_handoff(RunData& run, const std::string& agent) { run.at.handoff = agent; }

/// Queues the finished items of the open turn for the conversation store, each once.
inline void queue_for_conversation(RunData& run) {
  if (!run.at.conversation) return;
  if (!std::exchange(run.at.reply_posted, true))
    run.outbox.insert(run.outbox.end(), run.reply.begin(), run.reply.end());
  for (Call& call : run.calls) {
    if (call.progress.stage == Stage::done && !std::exchange(call.progress.posted, true))
      run.outbox.push_back(*call.result);
  }
}

/// Throws UserError if the server keeps the history.
inline void rewrite_history(RunData& run, const std::vector<Item>& kept) {
  require_own_history(run);
  run.base = without_orphans(kept, run.history.items());
  run.history = History(run.base);
  run.at.tail_begin = run.items.size();
  run.at.reported = {};
  ++run.at.rewrites;
}

inline void clear_turn(RunData& run) {
  run.reply.clear();
  run.calls.clear();
  run.at.reply_posted = false;
}

inline void close_turn(RunData& run) {
  queue_for_conversation(run);
  for (Item& item : run.reply) record_item(run, std::move(item));
  if (auto& server = run.at.server) {
    server->seen = run.history.size();
    if (!server->conversation) server->id = run.at.reply_id;
  }
  for (Call& call : run.calls) record_item(run, std::move(*call.result));
  const auto is_work = [](const Call& call) { return !call.progress.search.has_value(); };
  if (std::ranges::any_of(run.calls, is_work) && std::ranges::count(run.at.tool_users, run.at.agent) == 0) {
    run.at.tool_users.push_back(run.at.agent);
  }
  clear_turn(run);
}

/// Closes the turn, and makes the target of its handoff the active agent. `history` is what a handoff's filter kept.
inline void finish_turn(RunData& run, const std::optional<std::string>& final_output,
                        const std::optional<std::vector<Item>>& history) {
  close_turn(run);
  if (history) rewrite_history(run, *history);
  run.at.final_output = final_output;
  if (run.at.handoff) run.at.agent = *std::exchange(run.at.handoff, {});
}

/// Discards a rejected reply, so that the model is called again.
inline void discard_turn(RunData& run) {
  // A server-side conversation has stored the request even if the reply is discarded. A chain of responses just
  // branches.
  if (run.at.server && run.at.server->conversation) run.at.server->seen = run.history.size();
  run.at.reported = {};
  clear_turn(run);
}

/// Ends a turn whose final output was refused. An answer is dropped; finished tool work is not.
inline void refuse_output(RunData& run) {
  if (!run.calls.empty()) return close_turn(run);
  // The work of the server's own tools is kept. Reasoning stays with the item after it, since servers reject it alone.
  std::vector<Item> kept;
  for (Item& item : run.reply) {
    item.as<Message>() != nullptr ? drop_trailing_reasoning(kept) : kept.push_back(std::move(item));
  }
  drop_trailing_reasoning(kept);
  run.reply = std::move(kept);
  run.at.reported = {};
  run.reply.empty() ? discard_turn(run) : close_turn(run);
}

/// Adds a message of paddock's own between turns. It is not input, so it renews no limit.
inline void tell_model(RunData& run, Message message) {
  record_item(run, std::move(message));
  if (run.at.conversation) run.outbox.push_back(run.items.back());
}

// Transitions of a call.

/// Records the tool or handoff that the call's name refers to.
inline void route_call(RunData& run, Call& call, const Route& route) {
  call.progress.handoff = route.handoff != nullptr;
  call.progress.source = route.source;
  if (route.search) call.progress.search = true;
  if (route.tool == nullptr) return;
  call.progress.concurrent = route.tool->options.concurrent;
  const auto* text = std::get_if<TextInput>(&route.definition->input);
  if (text != nullptr && run.call(call).form == CallForm::function) call.progress.text_key = text->parameter;
}

inline void set_stage(RunData& /*run*/, Call& call, Stage stage) { call.progress.stage = stage; }

inline void start_call(RunData& /*run*/, Call& call, Repeat repeat) {
  call.progress.stage = Stage::started;
  call.progress.repeat = repeat;
}

inline void keep_partial_output(RunData& /*run*/, Call& call, std::string text) {
  call.progress.output = std::move(text);
}
inline void keep_nested_run(RunData& /*run*/, Call& call, const RunData& nested) { call.nested.assign(1, nested); }

inline void finish_call(RunData& run, Call& call, ToolOutput output) {
  const ToolCall& made = run.call(call);
  if (call.progress.edited && (run.at.server || run.at.reply_posted)) {
    // The server's or the conversation's copy of the call cannot be edited.
    output.text = concat({"The approver changed the arguments to: ", made.arguments, "\n", output.text});
  }
  if (output.text.size() > limits::tool_output_bytes) output.text = abridge(output.text, limits::tool_output_bytes);
  call.result = ToolResult{made.id, std::move(output.text), std::move(output.attachments), made.form,
                           made.form == CallForm::approval && !output.failed};
  call.progress.failed = output.failed;
  call.progress.output.reset();
  call.progress.stage = Stage::done;
}

/// Finishes the call, and returns the run that was nested in it, if any. With `refused_hosts`, the result waits until
/// an approver has decided about those.
inline std::vector<RunData> answer_call(RunData& run, Call& call, ToolOutput output,
                                        std::vector<std::string> refused_hosts) {
  finish_call(run, call, std::move(output));
  if (!refused_hosts.empty()) {
    call.progress.hosts = std::move(refused_hosts);
    call.progress.source.reset();  // the question is no longer about the tool
    call.progress.stage = Stage::awaiting_approval;
  }
  return std::exchange(call.nested, {});
}

// Transitions of the sandbox. All but `take_sandbox` need a run that has one.

inline void take_sandbox(RunData& run, const Session& session, SandboxPosition position, bool owned) {
  run.at.sandbox = std::move(position);
  run.at.sandbox->spare.reset();
  run.session = session;
  run.owns_session = owned;
}

/// Forgets an expired sandbox, so that the next one is made from the last checkpoint.
inline void lose_sandbox(RunData& run) {
  run.session.reset();
  run.at.sandbox->id.clear();
  run.at.sandbox->keeper = KeptFor::nobody;
  run.at.sandbox->behind = false;
}

/// When a run's sandbox opens, this decides whether the calls that a crash interrupted in it can run again.
inline void decide_reruns(RunData& run, bool restored_from_checkpoint) {
  for (Call& call : run.calls) {
    if (call.progress.repeat == Repeat::from_checkpoint) {
      call.progress.repeat = restored_from_checkpoint ? Repeat::always : Repeat::never;
    }
    for (RunData& nested : call.nested) {
      if (!nested.at.sandbox || nested.at.sandbox->shared) decide_reruns(nested, restored_from_checkpoint);
    }
  }
}

/// An empty id means that the checkpoint failed.
inline void record_checkpoint(RunData& run, const std::string& snapshot_id) {
  SandboxPosition& position = *run.at.sandbox;
  position.behind = snapshot_id.empty();
  if (position.behind) return;
  position.snapshot = snapshot_id;
  if (position.first_snapshot.empty()) position.first_snapshot = snapshot_id;
}

inline void approve_hosts(RunData& run, const std::vector<std::string>& hosts) {
  auto& approved = run.at.sandbox->hosts;
  if (!approved) approved.emplace();
  for (const auto& host : hosts) {
    if (std::ranges::count(*approved, host) == 0) approved->push_back(host);
  }
}

inline void pin_snapshot(RunData& run, SnapshotStore::Hold pin) { run.pins.push_back(std::move(pin)); }
inline void record_outside(RunData& run, std::optional<OutsideState> files) {
  run.at.sandbox->outside = std::move(files);
}
inline void record_overview(RunData& run, WorkspaceOverview text) { run.bearings.push_back(std::move(text)); }
inline void set_keeper(RunData& run, KeptFor keeper) { run.at.sandbox->keeper = keeper; }
inline void mark_workspace_disposable(RunData& run) { run.at.sandbox->spare = true; }
inline std::string take_restart_notice(RunData& run) { return *std::exchange(run.at.sandbox->news, std::nullopt); }

}  // namespace paddock::detail
