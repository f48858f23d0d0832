#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <exception>
#include <future>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <utility>

#include <paddock/detail/durable/entry_chain.hpp>
#include <paddock/detail/durable/records.hpp>
#include <paddock/detail/engine/machine.hpp>
#include <paddock/detail/engine/run_journal.hpp>
#include <paddock/durable/error.hpp>
#include <paddock/durable/worker_options.hpp>
#include <paddock/models/fallback.hpp>

namespace paddock::detail {

/// Returns a display name for the run's next step. It contains no text from the model, since a call that is ready to
/// run names a known tool. Two successive model calls or batches of tool calls never have the same name.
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

/// Saves a durable run in the store, one step at a time. A finished step is one entry of the journal, which the step's
/// result names. Until then, its progress is kept in its StepMark.
class StepJournal final : public RunJournal {
 public:
  /// Whether a failure is worth another attempt: never, a few times, or for as long as an outage may last.
  enum class RetryKind : std::uint8_t { none, few_times, during_outage };

  StepJournal(const durable::Store& store, const std::string& run_id, std::stop_token stop,
              const durable::WorkerOptions& options)
      : blobs_(std::make_shared<RunBlobs>(store, run_id, std::move(stop))),
        chain_(*blobs_),
        attempts_(options.attempts),
        outage_time_(options.outage_time) {}

  [[nodiscard]] RunBlobs& blobs() const { return *blobs_; }
  [[nodiscard]] const durable::Ticket& ticket() const { return chain_.ticket(); }

  /// Begins an attempt at the step after `from`. Returns the step's result if an earlier attempt finished it.
  std::optional<durable::Cursor> open(const durable::Cursor& from) {
    seen_at_ = Clock::now();
    seen_ = read_records(from.step);
    mark_ = {.from = from, .entry = from.entry};
    if (auto finished = parse_result(seen_.result); finished && finished->from == from)
      return std::move(finished->result);
    if (seen_.mark) {
      if (auto mark = from_versioned<StepMark>(*seen_.mark, "the record of a step"); mark.from == from) {
        mark_ = std::move(mark);
      }
    }
    return std::nullopt;
  }

  /// Returns whether the step continues from the state that this worker last stored.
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
  bool record_failure(RetryKind kind) {
    if (!may_try_again(kind)) return false;
    if (mark_.failures++ == 0) mark_.first_failure_unix_ms = unix_ms();
    write_mark();
    return true;
  }

  static RetryKind retry_kind_of(const std::exception_ptr& failure) {
    try {
      std::rethrow_exception(failure);
    } catch (const MalformedReplyError&) {
      return RetryKind::few_times;  // Each attempt costs money.
    } catch (const ModelServerError& error) {
      return is_outage(error) && error.code() != "insufficient_quota" ? RetryKind::during_outage : RetryKind::none;
    } catch (const ModelConnectionError&) {
      return RetryKind::during_outage;
    } catch (const SandboxUnavailableError&) {
      return RetryKind::during_outage;
    } catch (const StoreError&) {
      return RetryKind::during_outage;
    } catch (...) {
      return RetryKind::none;
    }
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
    write(result_name(mark_.from.step), to_versioned(StepResult{mark_.from, result}), seen_.result);
    rewrites_ = run.at.rewrites;
    return result;
  }

  /// Returns the result of a step that ends the run and changes nothing else.
  static durable::Cursor after(durable::Cursor cursor) {
    ++cursor.step;
    if (std::exchange(cursor.next, durable::Next::nothing) == durable::Next::decision) ++cursor.decisions;
    cursor.name.clear();
    return cursor;
  }

  /// Writes only the progress that must survive a crash. Other changes are stored when the step ends, which is soon.
  void save(RunData& run) override {
    run.pins.clear();
    if (broken()) throw durable::StepError("the step was stopped, or the store failed during it");
    const bool answers = run.calls.empty() && (!run.reply.empty() || run.at.final_output);
    const bool must_save = has_started_call(run) || answers || !run.outbox.empty() || run.at.rewrites != rewrites_;
    if (!must_save || run.at.status != RunStatus::running) return;
    constexpr std::size_t largest_changes = 64 * limits::kib;  // Or each save would rewrite a long nested run.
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
    return broken() || may_try_again(retry_kind_of(failure));
  }

  /// Returns whether this attempt can no longer write to the store.
  [[nodiscard]] bool broken() const { return blobs_->broken(); }

 private:
  using Clock = std::chrono::steady_clock;

  /// The records of a step that were found in the store.
  struct StoredRecords {
    std::optional<std::string> mark;
    std::optional<std::string> result;
    bool operator==(const StoredRecords&) const = default;
  };

  [[nodiscard]] StoredRecords read_records(std::int64_t step) const {
    auto mark = std::async(std::launch::async, [&] { return blobs_->read(mark_name(step)); });
    auto result = blobs_->read(result_name(step));
    return {mark.get(), std::move(result)};
  }

  [[nodiscard]] bool may_try_again(RetryKind kind) const {
    if (kind == RetryKind::none) return false;
    const Duration failing(mark_.failures == 0 ? 0 : unix_ms() - mark_.first_failure_unix_ms);
    return mark_.failures + 1 < attempts_ || (kind == RetryKind::during_outage && failing < outage_time_);
  }

  void write_mark() { write(mark_name(mark_.from.step), to_versioned(mark_), seen_.mark); }

  /// An engine gives a step to a second worker once the first has been silent for a while. Whichever worker then finds
  /// that the other has written a record gives up. `seen` is the member of `seen_` that this record replaces.
  void write(const std::string& name, const std::string& record, std::optional<std::string>& seen) {
    const StoredRecords before = seen_;
    seen = record;
    blobs_->write(name, record, [&] {
      constexpr auto recheck_interval = std::chrono::milliseconds(500);
      if (Clock::now() - seen_at_ <= recheck_interval) return;
      seen_at_ = Clock::now();
      // An attempt that seemed to fail may have been stored.
      const StoredRecords found = read_records(mark_.from.step);
      if (found != before && found != seen_) throw durable::StepError("another worker has taken the step");
    });
  }

  std::shared_ptr<RunBlobs> blobs_;
  EntryChain chain_;
  std::optional<Snapshots> snapshots_;
  int attempts_;
  Duration outage_time_;

  StepMark mark_;
  StoredRecords seen_;
  Clock::time_point seen_at_;
  std::int64_t rewrites_ = 0;  // The number of times that the stored history has been rewritten.
};

}  // namespace paddock::detail
