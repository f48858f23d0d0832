#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <paddock/core/config.hpp>
#include <paddock/core/text.hpp>
#include <paddock/detail/engine/fork/step_finder.hpp>
#include <paddock/detail/engine/machine.hpp>
#include <paddock/detail/engine/prompt_cache.hpp>
#include <paddock/detail/engine/run_masker.hpp>
#include <paddock/detail/platform/this_process.hpp>
#include <paddock/run/fork.hpp>

namespace paddock::detail::forking {

/// Applies a step's changes to the state after the step before it.
inline void advance_to(RunData& run, const SavedStep& step) {
  apply_saved(run, step.changes);
  if (!calls_agree(run) || (step.call && *step.call >= run.calls.size())) refuse_saved_run("its parts do not agree");
}

inline std::vector<RunStep> describe_steps(std::span<const SavedStep> steps) {
  std::vector<RunStep> described;
  RunData run;
  for (const SavedStep& step : steps) {
    advance_to(run, step);
    RunStep one{.number = static_cast<int>(described.size()), .agent = run.at.agent};
    if (run.at.sandbox && !run.at.sandbox->behind) one.snapshot_id = run.at.sandbox->snapshot;
    if (step.call) {
      const ToolCall& call = run.call(run.calls[*step.call]);
      one.kind = RunStep::Kind::call;
      one.tool = call.name;
      one.call_id = call.id;
      one.text = call.arguments;
    } else if (one.number > 0) {
      one.kind = RunStep::Kind::answer;
      one.text = run.at.final_output.value_or("");
    }
    described.push_back(std::move(one));
  }
  return described;
}

/// A run as it was after one of its steps, with the steps up to there. It becomes a fork, or the rewound run.
class RunBranch {
 public:
  /// `latest` is where the run stands now. Throws StepNotFoundError, or UserError if the step cannot be had.
  RunBranch(std::vector<SavedStep> steps, std::optional<int> step, Position latest)
      : steps_(std::move(steps)),
        latest_(std::move(latest)),
        step_(step.value_or(static_cast<int>(steps_.size()) - 1)) {
    if (step_ < 0 || std::cmp_greater_equal(step_, steps_.size())) {
      throw StepNotFoundError(concat({"the run ", latest_.id, " has no finished step ", std::to_string(step_),
                                      ". Its steps are 0 to ", std::to_string(steps_.size() - 1)}));
    }
    steps_.resize(static_cast<std::size_t>(step_) + 1);
    for (const SavedStep& each : steps_) advance_to(run_, each);
    finish_changes(run_);
    check_can_go_on();
    marks_ = SavedMarks::of(run_);
    if (const auto call = steps_.back().call) end_turn_after(*call);
    marks_.reply.clear();
    leave_the_rest_behind();
  }

  /// Gives the run an identity of its own.
  void become_fork(const std::string& id) {
    constexpr std::size_t trace_digits = 32;
    Position& at = run_.at;
    at.id = id;
    at.trace_id = random_hex(trace_digits);
    at.library_version = std::string(version);
    at.started_unix_ms = unix_ms();
    at.revision = 1;
    at.parent = RunParent{latest_.id, step_};
    at.rewinds.reset();
    at.family = family_of(latest_);
  }

  /// Puts the run in the place of `now`, which keeps what cannot be taken back: what it has spent, and its audit
  /// record. The turns count on too, so that no later call gets the idempotency key or the approval id of an earlier
  /// one.
  void become_rewound(const RunData& now) {
    Position& at = run_.at;
    at.trace_id = latest_.trace_id;
    at.library_version = latest_.library_version;
    at.started_unix_ms = latest_.started_unix_ms;
    at.revision = latest_.revision + 1;
    at.parent = latest_.parent;
    at.rewinds = latest_.rewinds.value_or(0) + 1;
    at.family = latest_.family;
    if (at.turns > latest_.turns || run_.audit.size() > now.audit.size()) refuse_saved_run("its parts do not agree");
    at.allowance_start += latest_.turns - at.turns;
    at.turns = latest_.turns;
    at.usage = latest_.usage;
    at.cost = latest_.cost;
    run_.audit = now.audit;
    if (!at.sandbox || !latest_.sandbox || !latest_.sandbox->is_own()) return;
    // The run stays responsible for its old workspace, until it is resumed or removed.
    const SandboxPosition& old = *latest_.sandbox;
    const bool crashed = latest_.status == RunStatus::running;
    if (old.keeper != KeptFor::run && !crashed) return;
    at.sandbox->backend = old.backend;
    at.sandbox->id = old.id;
    at.sandbox->keeper = old.keeper;
    at.sandbox->spare = old.spare;
    at.sandbox->restart->crashed = crashed;
  }

  void add_input(const Input& input) {
    const RunMasker masker;
    for (const Item& item : input.items()) masker.mask(run_.staged.emplace_back(item));
    if (!run_.staged.empty()) run_.at.status = RunStatus::paused;
  }

  /// Returns the one journal entry that holds all of it. Call it once.
  [[nodiscard]] std::string entry() {
    SavedRun saved = to_saved(run_, marks_);
    for (SavedStep& step : steps_) step.changes.at.id = run_.at.id;
    saved.steps = std::move(steps_);
    return seal_saved(saved);
  }

  [[nodiscard]] RunData release() { return std::move(run_); }

 private:
  void check_can_go_on() const {
    const std::string step = concat({"step ", std::to_string(step_), " of the run ", latest_.id});
    if (run_.at.server && run_.at.server->conversation) {
      throw UserError(concat({"cannot go back to ", step, ", since its history is in a conversation on the server"}));
    }
    if (run_.at.sandbox && run_.at.sandbox->snapshot.empty()) {
      throw UserError(concat({"the files of ", step, " are not kept, since its store keeps no snapshots"}));
    }
    if (run_.at.sandbox && run_.at.sandbox->behind) {
      throw UserError(concat({"no snapshot has the files of ", step, ", since its checkpoint failed. Choose another"}));
    }
  }

  /// The files may hold the work of later calls of the reply: of those that ran beside this one, and of those that a
  /// handoff waited for. History must show these too. A server that keeps the history expects a result for every call.
  [[nodiscard]] std::size_t calls_to_keep(std::size_t last) const {
    if (run_.at.server) return run_.calls.size();
    const bool ran_last = std::ranges::any_of(std::span(run_.calls).first(last + 1),
                                              [](const Call& call) { return call.progress.handoff; });
    std::size_t kept = last + 1;
    for (std::size_t i = kept; i < run_.calls.size(); ++i) {
      const CallProgress& later = run_.calls[i].progress;
      const bool may_have_acted = later.concurrent && later.repeat != Repeat::always;
      if (run_.calls[i].result && (may_have_acted || (ran_last && !later.handoff))) kept = i + 1;
    }
    return kept;
  }

  /// Takes the calls from the index `kept` on out of the reply, with the remarks and the reasoning that lead to them.
  void drop_calls(std::size_t kept) {
    if (kept == run_.calls.size()) return;
    const auto first = run_.reply.begin() + static_cast<std::ptrdiff_t>(run_.calls[kept - 1].item + 1);
    std::vector<Item> reply(run_.reply.begin(), first);
    for (const Item& item : std::span(first, run_.reply.end())) {
      const bool is_dropped = item.as<ToolCall>() != nullptr || item.as<Message>() != nullptr;
      is_dropped ? drop_trailing_reasoning(reply) : reply.push_back(item);
    }
    run_.reply = std::move(reply);
    run_.calls.erase(run_.calls.begin() + static_cast<std::ptrdiff_t>(kept), run_.calls.end());
    run_.at.reported = {};
  }

  void end_turn_after(std::size_t last) {
    const std::size_t kept = calls_to_keep(last);
    for (std::size_t i = last + 1; i < kept; ++i) steps_.push_back({to_saved(run_, marks_), i});
    drop_calls(kept);
    for (Call& call : run_.calls) {
      const auto& hosts = call.progress.hosts;
      if (call.progress.stage == Stage::rejected && hosts && run_.at.sandbox) approve_hosts(run_, *hosts);
      if (!call.result) finish_call(run_, call, {.text = "This call was not run.", .failed = true});
      call.progress.stage = Stage::done;
    }
    // The driver closes a turn that ends in a handoff, since only it has the handoff's filter.
    if (!run_.at.handoff) close_turn(run_);
  }

  /// Drops all that belongs to the run's later course, or to its sandbox.
  void leave_the_rest_behind() {
    Position& at = run_.at;
    if (at.task_end > at.run_begin) run_.staged.clear();
    at.status = at.final_output ? RunStatus::completed : RunStatus::paused;
    at.failure = Failure::none;
    at.error.clear();
    at.cache_key = latest_.cache_key ? *latest_.cache_key : cache_key_for(latest_, {}, nullptr);
    // A conversation cannot be cut short, so the run now keeps its history alone.
    at.conversation.reset();
    run_.outbox.clear();
    if (!at.sandbox) return;
    at.sandbox->id.clear();
    at.sandbox->keeper = KeptFor::nobody;
    at.sandbox->spare.reset();
    at.sandbox->restart = restart();
  }

  [[nodiscard]] Restart restart() const {
    if (!latest_.sandbox) return {};
    const SandboxPosition& old = *latest_.sandbox;
    Restart from =
        old.restart.value_or(Restart{latest_.id, old.first_snapshot, old.snapshot, !is_forked_or_rewound(latest_)});
    from.crashed = false;
    return from;
  }

  std::vector<SavedStep> steps_;
  Position latest_;
  int step_;
  RunData run_;
  SavedMarks marks_;  // of the last step
};

}  // namespace paddock::detail::forking
