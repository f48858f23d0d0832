#pragma once

#include <array>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <paddock/run/store.hpp>
#include <paddock/sandbox/workspace_cache.hpp>

#include "launch.hpp"

namespace program {

/// All that the program keeps between processes. Nothing is made until it is needed.
class StateFolder {
 public:
  static constexpr std::array parts{"store", "runs", "sandboxes", "memory", "cache"};

  /// Throws UsageError if none is given and the environment names none.
  explicit StateFolder(const std::optional<std::string>& given);

  [[nodiscard]] const std::filesystem::path& path() const { return path_; }
  [[nodiscard]] bool is_default() const { return is_default_; }
  [[nodiscard]] std::filesystem::path sandboxes() const { return path_ / "sandboxes"; }
  [[nodiscard]] pd::WorkspaceCache cache() const { return {.folder = path_ / "cache"}; }
  [[nodiscard]] std::filesystem::path memory_of(const std::filesystem::path& project) const;
  [[nodiscard]] std::filesystem::path trace_file(const std::string& run) const {
    return folder_of(run) / "trace.jsonl";
  }

  /// Whether one who has `host_path` can reach anything here, or change where `path()` leads.
  [[nodiscard]] bool is_reachable_from(const std::filesystem::path& host_path) const;

  const std::shared_ptr<pd::RunStore>& store();
  const pd::Snapshots& snapshots() { return store()->snapshots(); }

  /// Records the flags of a run that is about to begin, and returns its id.
  std::string add_run(const Launch& flags);
  [[nodiscard]] Launch launch_of(const std::string& run) const { return Launch::load(launch_file(run)); }
  /// The same, but empty if the record cannot be used.
  [[nodiscard]] std::optional<Launch> readable_launch_of(const std::string& run) const;

  /// Every run that has a record, with those whose process died before their first step.
  [[nodiscard]] std::vector<std::string> recorded_runs() const;

  /// The whole id for what a user typed. Both throw UsageError unless there is exactly one.
  std::string find_run(const std::string& name);
  std::string find_snapshot(const std::string& name);

  /// Where `apply` and `undo` keep what they wrote and replaced. A run shares it with its forks.
  [[nodiscard]] std::filesystem::path apply_record(const std::string& run) const;
  /// The snapshot that the first release, which kept no such record, last applied. Empty if none.
  [[nodiscard]] std::string last_applied(const std::string& run) const;

  /// The runs that the store's database once had and now lacks, in whole or in part.
  [[nodiscard]] std::vector<std::string> lost_runs();

  /// Deletes the files of a run that the store no longer has.
  void remove_files_of(const std::string& run) const;
  /// The same for runs whose process died before their first step. With `lost_too`, for every run that the store lacks.
  void remove_stray_files(bool lost_too);

 private:
  [[nodiscard]] std::filesystem::path folder_of(const std::string& run) const { return path_ / "runs" / run; }
  [[nodiscard]] std::filesystem::path launch_file(const std::string& run) const {
    return folder_of(run) / "launch.json";
  }
  [[nodiscard]] std::string first_ancestor_of(const std::string& run) const;
  /// Where a forgotten run's record of applied changes stays, for as long as it has forks.
  [[nodiscard]] std::filesystem::path inherited_record(const std::string& run) const {
    return path_ / "runs" / (run + ".undo");
  }
  void remove_unused_records() const;
  /// The newest run that began in the working folder or works on it; else on a part of it; else the newest of all.
  [[nodiscard]] std::string last_of(const std::vector<std::string>& newest_first) const;
  std::vector<std::string> runs_named(const std::string& name);
  /// The runs that have a folder, but are not in the store.
  std::vector<std::string> unknown_runs();
  /// Whether a run's folder shows that it has had a journal.
  [[nodiscard]] bool has_begun(const std::string& run) const;

  std::filesystem::path path_;
  bool is_default_;
  std::shared_ptr<pd::RunStore> store_;
};

/// The run's latest. Throws UsageError if it has none.
std::string snapshot_of(const pd::RunSummary& run);

/// Enough of a snapshot's id to name it.
inline std::string short_id(const std::string& snapshot) { return snapshot.substr(0, 12); }

}  // namespace program
