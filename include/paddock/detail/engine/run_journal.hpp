#pragma once

#include <atomic>
#include <exception>
#include <filesystem>
#include <memory>
#include <string_view>

#include <paddock/run/state.hpp>

namespace paddock {
class RunStore;
class Snapshots;
}  // namespace paddock

namespace paddock::detail {

/// Where a driver saves a run. The defaults suit a run that stays in one process.
class RunJournal {
 public:
  virtual ~RunJournal() = default;

  virtual void save(RunData& run) = 0;
  [[nodiscard]] virtual const Snapshots& snapshots() const = 0;

  /// Whether a run that stops leaves its workspace on the backend, for the next process to attach to.
  [[nodiscard]] virtual bool keeps_workspaces() const { return true; }

  /// Whether `Driver::advance` is to return, rather than call the model or the tools that come next.
  [[nodiscard]] virtual bool ends_step(const RunData& /*run*/) const { return false; }

  /// Whether `failure` should leave the run as it was last saved, to be retried, instead of ending it.
  [[nodiscard]] virtual bool retries(const std::exception_ptr& /*failure*/) const { return false; }

  /// The folder in which the run and its forks record what they apply, if the store has one.
  [[nodiscard]] virtual std::filesystem::path apply_record(const RunData& /*run*/) const { return {}; }
};

/// A transition of the machine, since a save counts the run's revision and drops its pins.
inline void save_to_journal(RunData& run, RunJournal& journal) { journal.save(run); }

/// The journal of one run in a RunStore. It owns that run for as long as it lives.
class StoreJournal : public RunJournal {
 public:
  [[nodiscard]] virtual RunState load() = 0;

  /// Finds where `run` stands in the journal. Throws StaleStateError if the journal has moved on from it.
  virtual void resume_from(const RunData& run) = 0;
};

/// Throws RunBusyError. RunStore's constructor sets it, so that a header-only program without a store does not include
/// the code of snapshots. It is visible so that shared libraries have one copy, even if they hide their symbols.
[[gnu::visibility("default")]] inline std::atomic<std::unique_ptr<StoreJournal> (*)(RunStore&, std::string_view run_id)>
    open_store_journal = nullptr;

}  // namespace paddock::detail
