#pragma once

#include <algorithm>
#include <chrono>
#include <exception>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <utility>

#include <paddock/durable/detail/entry_chain.hpp>
#include <paddock/durable/detail/records.hpp>
#include <paddock/durable/error.hpp>
#include <paddock/models/fallback.hpp>
#include <paddock/run/machine.hpp>
#include <paddock/run/run_journal.hpp>

namespace paddock::detail {

/// What the run does next, for people. It holds no word of the model's: a call that is ready has a known tool.
/// No two successive model calls or batches of tool calls have one name.
inline std::string step_name(const RunData& run) {
  const std::string turn = "turn " + std::to_string(run.at.turns);
  const Step next = next_step(run);
  if (const auto* batch = std::get_if<step::RunTools>(&next)) {
    const std::size_t first = batch->calls.front();
    const std::size_t others = batch->calls.size() - 1;
    return concat({turn, run.calls.size() > 1 ? "." + std::to_string(first + 1) : "", ": ",
                   run.call(run.calls[first]).name, others > 0 ? " and " + std::to_string(others) + " more" : ""});
  }
  if (std::holds_alternative<step::AwaitApproval>(next)) return turn + ": decision";
  if (std::holds_alternative<step::ScreenCalls>(next)) return turn + ": after the decision";
  return concat({"turn ", std::to_string(run.at.turns + 1), ": model (", run.at.agent, ")"});
}

inline bool has_started_call(const RunData& run) {
  return std::ranges::any_of(run.calls, [](const Call& call) {
    return call.progress.stage == Stage::started || std::ranges::any_of(call.nested, has_started_call);
  });
}

/// Keeps a durable run in the store, a step at a time. A step ends as one entry of the journal, which its result names.
/// Until then, what it has done is in its mark.
class StepJournal final : public RunJournal {
 public:
  StepJournal(const durable::Store& store, const std::string& run_id, std::stop_token stop, int attempts)
      : blobs_(std::make_shared<RunBlobs>(store, run_id, std::move(stop))), chain_(*blobs_), attempts_(attempts) {}

  [[nodiscard]] RunBlobs& blobs() const { return *blobs_; }
  [[nodiscard]] const durable::Ticket& ticket() const { return chain_.ticket(); }

  /// Begins an attempt at the step after `from`. Gives its result, if an earlier attempt had one.
  std::optional<durable::Cursor> open(const durable::Cursor& from) {
    seen_ = blobs_->read(mark_name(from.step));
    seen_at_ = Clock::now();
    auto earlier = parse_mark(seen_);
    mark_ = earlier && earlier->from == from ? std::move(*earlier) : StepMark{.from = from, .entry = from.entry};
    return mark_.result;
  }

  /// Whether the run as this worker last stored it is where the step goes on from.
  [[nodiscard]] bool is_current() const { return mark_.entry == chain_.newest() && mark_.changes.empty(); }

  void catch_up(RunData& run) {
    chain_.move_to(mark_.entry, run);
    if (!mark_.changes.empty()) {
      apply_changes(run, mark_.changes);
      finish_changes(run);
    }
    if (run.at.id != mark_.from.run) throw UnreadableRunError("the store holds the journal of another run");
    rewrites_ = run.at.rewrites;
    if (!snapshots_) snapshots_ = blobs_->snapshots();
  }

  /// Counts a failed attempt. Returns whether there may be another.
  bool note_failure() {
    if (!may_try_again()) return false;
    ++mark_.failures;
    write_mark();
    return true;
  }

  durable::Cursor commit(const RunData& run) {
    chain_.append(run);
    durable::Cursor result = after(mark_.from);
    result.entry = chain_.newest();
    result.snapshot = run.at.sandbox ? run.at.sandbox->snapshot : "";
    result.failure = run.at.failure;
    if (run.at.status == RunStatus::running || run.at.status == RunStatus::paused) {
      result.next = run.at.status == RunStatus::paused ? durable::Next::decision : durable::Next::step;
      result.name = step_name(run);
    }
    mark_ = {.from = mark_.from, .result = result};
    write_mark();
    rewrites_ = run.at.rewrites;
    return result;
  }

  /// The result of a step that ends the run and changes nothing else.
  static durable::Cursor after(durable::Cursor cursor) {
    ++cursor.step;
    if (std::exchange(cursor.next, durable::Next::nothing) == durable::Next::decision) ++cursor.decisions;
    cursor.name.clear();
    return cursor;
  }

  /// Other saves wait for the step's end, which is then a moment away.
  void save(RunData& run) override {
    run.pins.clear();
    if (broken()) throw durable::StepError("the step was stopped, or the store failed during it");
    const bool answers = run.calls.empty() && (!run.reply.empty() || run.at.final_output);
    const bool matters = has_started_call(run) || answers || !run.outbox.empty() || run.at.rewrites != rewrites_;
    if (!matters || run.at.status != RunStatus::running) return;
    constexpr std::size_t largest_changes = 64 * limits::kib;  // or a long nested run would be rewritten at each save
    mark_.changes = chain_.changes(run);
    if (mark_.changes.size() > largest_changes) {
      chain_.append(run);
      mark_.changes.clear();
    }
    mark_.entry = chain_.newest();
    write_mark();
    rewrites_ = run.at.rewrites;
  }

  [[nodiscard]] const Snapshots& snapshots() const override { return *snapshots_; }
  [[nodiscard]] bool keeps_workspaces() const override { return false; }
  [[nodiscard]] bool ends_step(const RunData& run) const override { return step_name(run) != mark_.from.name; }

  [[nodiscard]] bool retries(const std::exception_ptr& failure) const override {
    if (broken()) return true;
    try {
      std::rethrow_exception(failure);
    } catch (const ModelError& error) {
      return is_outage(error) && may_try_again();
    } catch (const SandboxUnavailableError&) {
      return may_try_again();
    } catch (const StoreError&) {
      return may_try_again();
    } catch (...) {
      return false;
    }
  }

  /// Whether this attempt can store nothing more.
  [[nodiscard]] bool broken() const { return overtaken_ || blobs_->broken(); }

 private:
  using Clock = std::chrono::steady_clock;

  [[nodiscard]] bool may_try_again() const { return mark_.failures + 1 < attempts_; }

  /// An engine gives a step to a second worker once the first has been silent for a while. Whichever of the two then
  /// finds that the other has written gives up.
  void write_mark() {
    const std::string name = mark_name(mark_.from.step);
    constexpr auto trusted = std::chrono::milliseconds(500);
    if (overtaken_ || (Clock::now() - seen_at_ > trusted && blobs_->read(name) != seen_)) {
      overtaken_ = true;
      throw durable::StepError("another worker has taken the step");
    }
    seen_ = to_versioned(mark_);
    seen_at_ = Clock::now();
    blobs_->write(name, *seen_);
  }

  std::shared_ptr<RunBlobs> blobs_;
  EntryChain chain_;
  std::optional<Snapshots> snapshots_;
  int attempts_;

  StepMark mark_;
  std::optional<std::string> seen_;  // the mark in the store
  Clock::time_point seen_at_;
  bool overtaken_ = false;
  std::int64_t rewrites_ = 0;  // of the history that the store has
};

}  // namespace paddock::detail
