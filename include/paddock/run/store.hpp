#pragma once

#include <chrono>
#include <cstddef>
#include <filesystem>
#include <limits>
#include <memory>
#include <optional>
#include <set>
#include <stop_token>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <paddock/run/error.hpp>
#include <paddock/run/fork.hpp>
#include <paddock/run/state.hpp>
#include <paddock/sandbox/snapshots.hpp>

namespace paddock {

/// A summary of a stored run. Its members mean the same as those of RunState.
struct RunSummary {
  std::string id{};
  std::string task_id{};
  std::string title{};  ///< The start of its first input.
  std::chrono::system_clock::time_point started{};
  RunStatus status = RunStatus::failed;
  bool live = false;     ///< Whether a process is driving it now.
  bool readable = true;  ///< If not, `error` says why, and only `id` and `live` are known.
  Failure failure = Failure::none;
  std::string error{};
  std::string agent{};
  int turns = 0;
  Usage usage{};
  std::optional<std::string> final_output{};
  std::string first_snapshot_id{};
  std::string snapshot_id{};
  std::vector<PendingApproval> pending{};  ///< Empty while it is `running`.
  std::optional<RunParent> parent{};
  int rewinds = 0;

  [[nodiscard]] bool crashed() const { return status == RunStatus::running && !live; }
};

struct GarbageOptions {
  std::set<std::string> keep{};  ///< Whole ids of snapshots to keep although no run names them.
  std::stop_token stop{};
  bool forget_lost_runs = false;  ///< Abandons the runs of `RunStore::lost_runs`, and their snapshots.
};

/// Exclusive write access to one run's journal. It ends when this object is destroyed or its process dies.
class Journal {
 public:
  virtual ~Journal() = default;

  /// Returns once `entry` would survive a crash.
  virtual void append(std::string_view entry) = 0;

  /// Removes every entry, in one step.
  virtual void erase() = 0;
};

/// Keeps runs as journals of opaque entries, and their workspaces as snapshots. `local_run_store` makes one.
/// Methods may be called from many threads, and throw StoreError.
class RunStore {
 public:
  static constexpr std::size_t all = std::numeric_limits<std::size_t>::max();

  /// Without snapshots, a run's workspace stays on disk until the run completes.
  PADDOCK_INLINE explicit RunStore(Snapshots snapshots = {});
  virtual ~RunStore() = default;

  /// The run as last journalled. Both throw RunNotFoundError.
  [[nodiscard]] PADDOCK_INLINE RunState load(std::string_view run_id);
  [[nodiscard]] PADDOCK_INLINE RunSummary summary(std::string_view run_id);

  /// Lists the runs, newest first. It reads one journal entry for each.
  [[nodiscard]] PADDOCK_INLINE std::vector<RunSummary> runs(std::size_t limit = all);

  /// Lists the steps that a run has finished, from 0 on. `before_rewind` is as in ForkOptions.
  [[nodiscard]] PADDOCK_INLINE std::vector<RunStep> steps(std::string_view run_id,
                                                          std::optional<int> before_rewind = {});

  /// Stores a new run with the history, files and home folder that `run_id` had after one of its steps. Go on with
  /// `add_input` and `Runner::resume`, which opens a sandbox of its own. The parent is only read, and may be live.
  /// Throws RunNotFoundError, StepNotFoundError, or UserError if the new id is taken or the step's files are not kept.
  [[nodiscard]] PADDOCK_INLINE RunState fork(std::string_view run_id, const ForkOptions& options = {});

  /// Takes the run itself back to one of its steps. It keeps its usage and its audit record, and the later steps stay
  /// within reach of `before_rewind`. It changes no file on the host. Throws as `fork` does, or RunBusyError.
  PADDOCK_INLINE RunState rewind(std::string_view run_id, int step, const RewindOptions& options = {});

  /// Removes a run, and deletes the workspaces that it keeps on `backends`. Returns those that it keeps on any other.
  /// Its snapshots wait for `collect_garbage`. Throws RunNotFoundError, RunBusyError or SandboxBusyError.
  PADDOCK_INLINE std::vector<SessionState> remove(std::string_view run_id,
                                                  const std::vector<AnySandboxClient>& backends = {});

  /// Removes each snapshot that no stored run names and no process uses. It is safe beside live runs. While a run
  /// cannot be read, or is lost, it throws and removes nothing.
  PADDOCK_INLINE GarbageReport collect_garbage(const GarbageOptions& options = {});

  [[nodiscard]] const Snapshots& snapshots() const { return snapshots_; }

  // Each kind of store implements the functions below.

  /// Throws RunBusyError while anyone else, in any process, owns the run. The run need not exist yet.
  [[nodiscard]] virtual std::unique_ptr<Journal> own(std::string_view run_id) = 0;

  /// Whether the run has an owner. Calling this never makes another caller's `own` fail.
  [[nodiscard]] virtual bool owned(std::string_view run_id) = 0;

  /// A run's newest `limit` entries, oldest first; none if there is no such run.
  [[nodiscard]] virtual std::vector<std::string> entries(std::string_view run_id, std::size_t limit) = 0;

  /// The ids of the `limit` runs that began last, newest first.
  [[nodiscard]] virtual std::vector<std::string> run_ids(std::size_t limit) = 0;

  /// Returns the runs that have lost journal entries, although nobody removed them.
  [[nodiscard]] virtual std::vector<std::string> lost_runs() { return {}; }
  virtual void forget_lost_runs() {}

  /// Frees the store's reserved disk space for as long as the result is held, for use on a nearly full disk. `remove`
  /// and `collect_garbage` call it themselves.
  [[nodiscard]] virtual SnapshotStore::Hold use_reserve() { return nullptr; }

  /// A folder on this machine for the records of `apply`, each of which a run shares with its forks. Records are not
  /// encrypted. Without a folder, each sandbox keeps its own.
  [[nodiscard]] virtual std::filesystem::path apply_records() const { return {}; }

 private:
  [[nodiscard]] PADDOCK_INLINE std::vector<std::string> existing_entries(std::string_view run_id, std::size_t limit);

  Snapshots snapshots_;
};

}  // namespace paddock

#ifndef PADDOCK_COMPILED
#include <paddock/detail/engine/store.ipp>
#endif
