#pragma once

#include <paddock/detail/engine/machine.hpp>

#include <algorithm>
#include <chrono>
#include <utility>

#include <paddock/core/limits.hpp>
#include <paddock/core/text.hpp>

namespace paddock::detail {

inline bool waits_for_approval(const Call& call) {
  return call.progress.stage == Stage::awaiting_approval ||
         (!call.nested.empty() && std::holds_alternative<step::AwaitApproval>(next_step(call.nested.front())));
}

/// Calls run in order, so one that waits holds back the later ones, unless both are concurrent. Handoffs come last.
inline Step next_step_of_turn(const RunData& run) {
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
    if (!waits_for_approval(call)) batch.calls.push_back(i);
    if (!call.progress.concurrent) break;
  }
  if (!batch.calls.empty()) return batch;
  if (open) return step::AwaitApproval{};
  const auto done = [](const Call& call) { return call.progress.stage == Stage::done; };
  return std::ranges::all_of(run.calls, done) ? Step(step::EndTurn{}) : step::HandOff{};
}

PADDOCK_INLINE Step next_step(const RunData& run) {
  if (!run.reply.empty()) return next_step_of_turn(run);
  if (!run.staged.empty()) return step::TakeInput{};
  return run.at.final_output ? Step(step::Finish{}) : step::CallModel{};
}

inline void record_item(RunData& run, Item item) {
  run.history.push_back(item);
  run.items.push_back(std::move(item));
}

PADDOCK_INLINE void take_input(RunData& run) {
  // Input that never passed its guardrails stays part of what they must check.
  if (std::exchange(run.at.input_checked, false)) run.at.task_begin = run.items.size();
  if (run.at.conversation) run.outbox.insert(run.outbox.end(), run.staged.begin(), run.staged.end());
  for (Item& item : run.staged) record_item(run, std::move(item));
  run.staged.clear();
  run.at.task_end = run.items.size();
  run.at.allowance_start = run.at.turns;
  run.at.tool_users.clear();
  run.at.final_output.reset();
}

PADDOCK_INLINE void fail_run(RunData& run, Failure kind, std::string message) {
  run.at.status = RunStatus::failed;
  run.at.failure = kind;
  run.at.error = std::move(message);
}

PADDOCK_INLINE void clear_failure(RunData& run) {
  if (std::exchange(run.at.failure, Failure::none) == Failure::max_turns) run.at.allowance_start = run.at.turns;
  run.at.error.clear();
}

PADDOCK_INLINE void record_audit(RunData& run, decltype(audit::Entry::what) what) {
  run.audit.push_back({unix_ms(), std::move(what)});
}

PADDOCK_INLINE void add_usage(RunData& run, const Usage& usage, double cost,
                              std::optional<std::string> unpriced_model) {
  run.at.usage += usage;
  run.at.cost += cost;
  if (unpriced_model) run.at.unpriced_model = std::move(unpriced_model);
}

PADDOCK_INLINE void count_turn(RunData& run, const std::string& model) {
  ++run.at.turns;
  run.at.model = model;
}

PADDOCK_INLINE void open_turn(RunData& run, const ModelResponse& response) {
  run.reply = response.items;
  // Servers refuse reasoning that leads to nothing. Only a live model's last reply can hold nothing else.
  while (!run.reply.empty() && run.reply.back().as<Reasoning>() != nullptr) run.reply.pop_back();
  if (run.reply.empty()) run.reply.emplace_back(Message{.role = Role::assistant});
  run.at.reported = {response.usage.total_tokens(), run.history.size() + run.reply.size()};
  run.at.reply_id = response.id;
  for (std::size_t i = 0; i < run.reply.size(); ++i) {
    if (run.reply[i].as<ToolCall>() != nullptr) run.calls.push_back({.item = i, .nested = {}});
  }
}

PADDOCK_INLINE void route_call(RunData& run, Call& call, const Route& route) {
  call.progress.handoff = route.handoff != nullptr;
  call.progress.source = route.source;
  if (route.tool == nullptr) return;
  call.progress.concurrent = route.tool->options.concurrent;
  const auto* text = std::get_if<TextInput>(&route.definition->input);
  if (text != nullptr && run.call(call).form == CallForm::function) call.progress.text_key = text->parameter;
}

PADDOCK_INLINE void start_call(RunData& /*run*/, Call& call, Repeat repeat) {
  call.progress.stage = Stage::started;
  call.progress.repeat = repeat;
}

PADDOCK_INLINE void finish_call(RunData& run, Call& call, ToolOutput output) {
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

PADDOCK_INLINE std::vector<RunData> answer_call(RunData& run, Call& call, ToolOutput output,
                                                std::vector<std::string> refused_hosts) {
  finish_call(run, call, std::move(output));
  if (!refused_hosts.empty()) {
    call.progress.hosts = std::move(refused_hosts);
    call.progress.source.reset();  // the question is no longer about the tool
    call.progress.stage = Stage::awaiting_approval;
  }
  return std::exchange(call.nested, {});
}

PADDOCK_INLINE void post_turn(RunData& run) {
  if (!run.at.conversation) return;
  if (!std::exchange(run.at.reply_posted, true))
    run.outbox.insert(run.outbox.end(), run.reply.begin(), run.reply.end());
  for (Call& call : run.calls) {
    if (call.progress.stage == Stage::done && !std::exchange(call.progress.posted, true))
      run.outbox.push_back(*call.result);
  }
}

inline void clear_turn(RunData& run) {
  run.reply.clear();
  run.calls.clear();
  run.at.reply_posted = false;
}

inline void close_turn(RunData& run) {
  post_turn(run);
  for (Item& item : run.reply) record_item(run, std::move(item));
  if (auto& server = run.at.server) {
    server->seen = run.history.size();
    if (!server->conversation) server->id = run.at.reply_id;
  }
  for (Call& call : run.calls) record_item(run, std::move(*call.result));
  if (!run.calls.empty() && std::ranges::count(run.at.tool_users, run.at.agent) == 0) {
    run.at.tool_users.push_back(run.at.agent);
  }
  clear_turn(run);
}

PADDOCK_INLINE void finish_turn(RunData& run, const std::optional<std::string>& final_output,
                                const std::optional<std::vector<Item>>& history) {
  close_turn(run);
  if (history) rewrite_history(run, *history);
  run.at.final_output = final_output;
  if (run.at.handoff) run.at.agent = *std::exchange(run.at.handoff, {});
}

PADDOCK_INLINE void discard_turn(RunData& run) {
  // A conversation has taken the request whatever became of the reply. A chain of responses just branches.
  if (run.at.server && run.at.server->conversation) run.at.server->seen = run.history.size();
  run.at.reported = {};
  clear_turn(run);
}

PADDOCK_INLINE void refuse_output(RunData& run) {
  if (!run.calls.empty()) return close_turn(run);
  // What the server's own tools did stands. Reasoning goes with the item after it, since servers refuse it alone.
  std::vector<Item> kept;
  std::size_t settled = 0;
  for (Item& item : run.reply) {
    if (item.as<Message>() != nullptr) {
      while (kept.size() > settled) kept.pop_back();
      continue;
    }
    kept.push_back(std::move(item));
    if (kept.back().as<Reasoning>() == nullptr) settled = kept.size();
  }
  while (kept.size() > settled) kept.pop_back();
  run.reply = std::move(kept);
  run.at.reported = {};
  run.reply.empty() ? discard_turn(run) : close_turn(run);
}

PADDOCK_INLINE void tell_model(RunData& run, Message message) {
  record_item(run, std::move(message));
  if (run.at.conversation) run.outbox.push_back(run.items.back());
}

PADDOCK_INLINE void take_sandbox(RunData& run, const Session& session, SandboxPosition position, bool owned) {
  run.at.sandbox = std::move(position);
  run.at.sandbox->spare.reset();
  run.session = session;
  run.owns_session = owned;
}

PADDOCK_INLINE void lose_sandbox(RunData& run) {
  run.session.reset();
  run.at.sandbox->id.clear();
  run.at.sandbox->keeper = KeptFor::nobody;
  run.at.sandbox->behind = false;
}

PADDOCK_INLINE void record_checkpoint(RunData& run, const std::string& snapshot_id) {
  SandboxPosition& position = *run.at.sandbox;
  position.behind = snapshot_id.empty();
  if (position.behind) return;
  position.snapshot = snapshot_id;
  if (position.first_snapshot.empty()) position.first_snapshot = snapshot_id;
}

PADDOCK_INLINE void approve_hosts(RunData& run, const std::vector<std::string>& hosts) {
  auto& approved = run.at.sandbox->hosts;
  if (!approved) approved.emplace();
  for (const auto& host : hosts) {
    if (std::ranges::count(*approved, host) == 0) approved->push_back(host);
  }
}

PADDOCK_INLINE void settle_repeats(RunData& run, bool restored_from_checkpoint) {
  for (Call& call : run.calls) {
    if (call.progress.repeat == Repeat::from_checkpoint) {
      call.progress.repeat = restored_from_checkpoint ? Repeat::always : Repeat::never;
    }
    for (RunData& nested : call.nested) {
      if (!nested.at.sandbox || nested.at.sandbox->shared) settle_repeats(nested, restored_from_checkpoint);
    }
  }
}

PADDOCK_INLINE std::vector<Item> with_open_turn(std::span<const Item> before, const RunData& run) {
  std::vector<Item> items(before.begin(), before.end());
  items.insert(items.end(), run.reply.begin(), run.reply.end());
  for (const Call& call : run.calls) {
    if (call.result) items.push_back(*call.result);
  }
  return items;
}

PADDOCK_INLINE std::string with_output_so_far(std::string_view text, std::string_view output) {
  return concat({text, output.empty() ? "" : "\nOutput before it was cut off:\n", output});
}

PADDOCK_INLINE void require_own_history(const RunData& run) {
  if (run.at.server) throw UserError("history cannot be filtered or rewritten while the server keeps it");
}

PADDOCK_INLINE void rewrite_history(RunData& run, const std::vector<Item>& kept) {
  require_own_history(run);
  run.base = without_orphans(kept, run.history.items());
  run.history = History(run.base);
  run.at.tail_begin = run.items.size();
  run.at.reported = {};
  ++run.at.rewrites;
}

PADDOCK_INLINE std::string idempotency_key_of(const RunData& run, const Call& call) {
  return concat({run.at.trace_id, "-", std::to_string(run.at.turns), "-", std::to_string(call.item)});
}

PADDOCK_INLINE std::int64_t unix_ms() {
  using std::chrono::system_clock;
  return std::chrono::duration_cast<Duration>(system_clock::now().time_since_epoch()).count();
}

}  // namespace paddock::detail
