#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <ranges>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <paddock/core/text.hpp>
#include <paddock/detail/engine/saved.hpp>
#include <paddock/run/data.hpp>
#include <paddock/run/error.hpp>

// Steps are found in the journal when they are asked for, so a run pays nothing for them while it goes.

namespace paddock::detail::forking {

inline bool is_answered(const Call& call) {
  return call.progress.stage == Stage::done || call.progress.stage == Stage::rejected;
}

/// Whether the call is running beside others, and may be changing something.
inline bool is_at_work(const Call& call) {
  const CallProgress& progress = call.progress;
  return progress.concurrent && progress.stage == Stage::started && progress.repeat != Repeat::always;
}

/// Reads a journal's entries in order, and keeps the state after each step.
class StepFinder {
 public:
  void read(SavedRun entry) {
    // A nested run is part of its call's step, and has ended by the time that the call has.
    for (SavedCall& call : entry.calls) call.nested.clear();
    if (entry.steps) return inherit(std::move(entry));
    const bool closes_turn = !run_.reply.empty() && entry.reply && entry.reply->empty();
    if (closes_turn) answer_remaining_calls(entry);
    apply(std::move(entry));
    has_replied_ = has_replied_ || !run_.reply.empty();
    if (!has_replied_) {
      steps_.clear();
      marks_ = {};
      return add_step(std::nullopt);
    }
    if (steps_.empty()) refuse_gap_in_journal();
    if (closes_turn) counted_ = 0;
    if (closes_turn && run_.at.final_output) add_step(std::nullopt);
    add_finished_calls();
    complete_last_step();
  }

  [[nodiscard]] std::size_t count() const { return steps_.size(); }
  [[nodiscard]] std::vector<SavedStep> take() { return std::move(steps_); }

 private:
  void apply(SavedRun changes) {
    apply_saved(run_, std::move(changes));
    if (!calls_agree(run_)) refuse_saved_run("its parts do not agree");
  }

  /// The entry that a fork or a rewind wrote has all the steps before it.
  void inherit(SavedRun entry) {
    steps_ = *std::exchange(entry.steps, std::nullopt);
    run_ = {};
    for (const SavedStep& step : steps_) apply(step.changes);
    marks_ = SavedMarks::of(run_);
    apply(std::move(entry));
    counted_ = run_.calls.size();
    has_replied_ = true;
    is_at_last_step_ = false;
  }

  void add_step(std::optional<std::size_t> call) {
    if (marks_.items > run_.items.size() || marks_.audit > run_.audit.size() ||
        marks_.bearings > run_.bearings.size()) {
      refuse_saved_run("its parts do not agree");
    }
    steps_.push_back({to_saved(run_, marks_), call});
    marks_ = SavedMarks::of(run_);
    is_at_last_step_ = true;
  }

  /// A call's step waits for the calls before it, and for those that run beside it, since no checkpoint has the work of
  /// just one of these.
  void add_finished_calls() {
    if (std::ranges::any_of(run_.calls, is_at_work)) return;
    while (counted_ < run_.calls.size() && is_answered(run_.calls[counted_])) add_step(counted_++);
  }

  /// A result that a standing decision gives is first saved with the end of its turn.
  void answer_remaining_calls(const SavedRun& closing) {
    for (std::size_t i = counted_; i < run_.calls.size(); ++i) {
      const std::size_t index = run_.items.size() + run_.reply.size() + i - closing.items_before;
      if (index >= closing.items.size()) refuse_saved_run("its parts do not agree");
      run_.calls[i].result = load_item(closing.items[index]);
      run_.calls[i].progress.stage = Stage::done;
    }
    if (run_.at.sandbox && closing.at.sandbox) run_.at.sandbox->hosts = closing.at.sandbox->hosts;
    add_finished_calls();
  }

  /// Some of a step's files are stored only when the run stops: what capabilities write after an answer, a home folder
  /// that is slow to read, and the work of a call whose own checkpoint failed.
  void complete_last_step() {
    const auto has_started = [](const Call& call) { return call.progress.stage == Stage::started; };
    Position& step = steps_.back().changes.at;
    if (std::ranges::any_of(run_.calls, has_started)) is_at_last_step_ = false;
    if (!is_at_last_step_ || !step.sandbox || !run_.at.sandbox) return;
    SandboxPosition& own = *step.sandbox;
    const SandboxPosition& now = *run_.at.sandbox;
    const bool stops = run_.at.status != RunStatus::running;
    if (!now.behind && (own.behind ? own.id == now.id : stops && step.final_output)) {
      own = now;
    } else if (stops && own.outside && !own.outside->whole) {
      own.outside = now.outside;
    }
    if (!own.behind && (stops || !run_.staged.empty())) is_at_last_step_ = false;
  }

  RunData run_;
  std::vector<SavedStep> steps_;
  SavedMarks marks_;         // of the last step
  std::size_t counted_ = 0;  // how many calls of the open turn have their steps
  bool has_replied_ = false;
  bool is_at_last_step_ = false;  // whether neither a call nor the user has had the workspace since
};

/// Returns a run's steps from 0 on: all of them, or at least those up to `last`.
inline std::vector<SavedStep> find_steps(std::span<const std::string> entries, std::optional<int> before_rewind,
                                         std::optional<int> last) {
  StepFinder finder;
  std::vector<SavedRun> line;  // the entries since the last rewind
  bool is_found = !before_rewind;
  for (const std::string& text : std::views::reverse(entries)) {
    SavedRun entry = open_saved(text);
    const bool begins_line = entry.steps.has_value();
    if (!is_found) {
      is_found = begins_line && entry.at.rewinds == before_rewind;
      continue;
    }
    if (!line.empty()) check_follows(entry.at.revision, line.back().at.revision);
    line.push_back(std::move(entry));
    if (begins_line) break;
  }
  if (line.empty()) {
    throw StepNotFoundError(concat({"the run has had no rewind number ", std::to_string(before_rewind.value_or(0))}));
  }
  for (SavedRun& entry : std::views::reverse(line)) {
    finder.read(std::move(entry));
    if (last && *last >= 0 && finder.count() > static_cast<std::size_t>(*last) + 1) break;
  }
  return finder.take();
}

}  // namespace paddock::detail::forking
