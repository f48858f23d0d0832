#pragma once

#include <paddock/run/state.hpp>

#include <paddock/core/text.hpp>
#include <paddock/detail/engine/answers.hpp>
#include <paddock/detail/engine/approvals.hpp>
#include <paddock/detail/engine/machine.hpp>
#include <paddock/detail/engine/saved.hpp>
#include <paddock/detail/engine/workspaces.hpp>

namespace paddock {
namespace detail {

/// Calls `visit(run, call, id)` for each call that waits for a decision, in `run` and the runs nested in it.
template <class Data, class Visit>
void for_each_pending(Data& run, const Visit& visit) {
  for (auto& call : run.calls) {
    if (call.progress.stage == Stage::awaiting_approval) {
      visit(run, call, concat({run.at.id, "-", std::to_string(run.at.turns), "-", std::to_string(call.item)}));
    }
    for (auto& nested : call.nested) for_each_pending(nested, visit);
  }
}

inline void decide_pending(RunData& root, std::string_view id, StandingDecision decision, bool always,
                           const std::optional<std::string>& arguments) {
  for_each_pending(root, [&](RunData& run, Call& call, const std::string& pending) {
    if (pending != id) return;
    decision.agent = run.at.agent;
    decision.tool = StandingDecision::subject(run.call(call), call.progress);
    decision.source = call.progress.source;
    root.audit.push_back(decide(run, call, decision, arguments));
  });
  if (decision.tool.empty()) throw UserError(concat({"no approval '", id, "' is pending in the run ", root.at.id}));
  if (!always) return;
  for_each_pending(root, [&](RunData& run, Call& call, const std::string&) {
    if (settles(decision, run, call)) root.audit.push_back(decide(run, call, decision));
  });
  root.at.standing.push_back(std::move(decision));
}

}  // namespace detail

PADDOCK_INLINE RunState::RunState() = default;
PADDOCK_INLINE RunState::RunState(detail::RunData data) : data_(std::move(data)) {}
PADDOCK_INLINE RunState::RunState(detail::RunData data, Trace trace, std::vector<std::string> warnings)
    : data_(std::move(data)), trace_(std::move(trace)), warnings_(std::move(warnings)) {}
PADDOCK_DEFINE_VALUE(RunState);

PADDOCK_INLINE AuditRecord RunState::audit() const {
  return {id(), data_.at.task_id, data_.at.library_version, data_.audit};
}

PADDOCK_INLINE std::span<const Citation> RunState::citations() const {
  if (status() != RunStatus::completed) return {};
  const std::span<const Item> all = items();
  std::size_t reply = all.size();
  while (reply > 0 && detail::is_model_output(all[reply - 1])) --reply;
  const Message* answer = detail::find_answer(all.subspan(reply));
  return answer != nullptr ? std::span<const Citation>(answer->citations) : std::span<const Citation>();
}

PADDOCK_INLINE void RunState::add_input(const Input& input) {
  for (const Item& item : input.items()) data_.staged.push_back(item);
}

PADDOCK_INLINE std::vector<Item> RunState::open_turn() const { return detail::with_open_turn({}, data_); }

PADDOCK_INLINE std::vector<PendingApproval> RunState::pending() const {
  std::vector<PendingApproval> found;
  detail::for_each_pending(data_, [&](const detail::RunData& run, const detail::Call& call, const std::string& id) {
    ToolCall made = detail::call_for_tool(run, call);
    found.push_back({id, run.at.agent, std::move(made.name), std::move(made.id), std::move(made.arguments),
                     call.progress.hosts.value_or(std::vector<std::string>())});
  });
  return found;
}

PADDOCK_INLINE void RunState::approve(std::string_view id, const ApproveOptions& options) {
  detail::decide_pending(data_, id, {.approved = true, .by = options.by}, options.always, options.arguments);
}

PADDOCK_INLINE void RunState::reject(std::string_view id, const RejectOptions& options) {
  detail::decide_pending(data_, id, {.by = options.by, .message = options.message}, options.always, std::nullopt);
}

PADDOCK_INLINE Session RunState::sandbox() const {
  if (data_.session) return *data_.session;
  throw UserError(data_.at.sandbox ? "a loaded run has no live sandbox: resume it first"
                                   : "the run has no sandbox: no sandbox agent was active in it");
}

PADDOCK_INLINE ApplyReport RunState::apply(const ApplyOptions& options) const {
  ApplyOptions named = options;
  if (named.name.empty()) named.name = id();
  const Session session = sandbox();
  return detail::sandbox_support().apply(session, named);
}

PADDOCK_INLINE ApplyReport RunState::undo(const UndoOptions& options) const {
  const Session session = sandbox();
  return detail::sandbox_support().undo(session, options);
}

PADDOCK_INLINE std::string RunState::diff(const DiffOptions& options) const {
  const Session session = sandbox();
  return detail::sandbox_support().diff(session, options);
}

PADDOCK_INLINE std::string RunState::to_json() const {
  detail::RunData run = data_;
  if (status() != RunStatus::completed || !run.staged.empty()) {
    detail::for_each_run(run, [](detail::RunData& each) {
      if (detail::persist_workspace(each)) detail::set_keeper(each, detail::KeptFor::run);
    });
  }
  return detail::save_changes(run, {});
}

PADDOCK_INLINE RunState RunState::from_json(std::string_view text) {
  const std::string whole(text);
  return RunState(detail::load_journal({&whole, 1}));
}

}  // namespace paddock
