#pragma once

#include <cstddef>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include <paddock/core/config.hpp>
#include <paddock/sandbox/snapshots.hpp>

// What a person changes on the host while a run is stopped. It becomes part of the baseline, so that the run's changes
// stay the agent's own.
namespace paddock::detail {

struct HostChanges {
  std::vector<std::string> taken{};      ///< Paths whose changes the workspace has now, other than ignored ones.
  std::vector<std::string> conflicts{};  ///< Paths at which the workspace keeps its own version.
  std::size_t ignored = 0;               ///< How many changes it has taken to files that git ignores.
  bool baseline_moved = false;
  bool history_renewed = false;

  /// What to tell the model. Empty if there is nothing.
  [[nodiscard]] PADDOCK_INLINE std::string describe() const;
};

/// Merges the changes of the copied host folders and files into the workspace. `record` is as for `apply`.
PADDOCK_INLINE HostChanges merge_host_changes(const Session& session, const std::filesystem::path& record,
                                              const TransferOptions& options);

/// A mounted root has them already: they are what differs from the snapshot `last`. If a command was cut off since,
/// they cannot be told from its work, and it only warns.
PADDOCK_INLINE HostChanges note_host_changes(const Session& session, const Snapshots& snapshots, std::string_view last,
                                             bool was_cut_off, const TransferOptions& options);

/// Makes git folders afresh where the host's refs have changed, and none of the agent's commits would be lost. Returns
/// whether there was any. `name` is that of the run's branches, and `record` is as for `apply`.
PADDOCK_INLINE bool renew_git_folders(const Session& session, const std::string& name,
                                      const std::filesystem::path& record, const TransferOptions& options);

/// Stores the session's baseline as a snapshot, with the git folders of the snapshot `earlier`.
PADDOCK_INLINE Snapshot store_baseline_snapshot(const Session& session, const Snapshots& snapshots,
                                                std::string_view earlier, const std::stop_token& stop);

/// Disarms the repositories that a mounted root has gained since the snapshot `first`. Returns the warnings.
PADDOCK_INLINE std::vector<std::string> disable_repositories_after_crash(const ManifestSpec& manifest,
                                                                         const Snapshots& snapshots,
                                                                         std::string_view first,
                                                                         const std::stop_token& stop);

}  // namespace paddock::detail

#ifndef PADDOCK_COMPILED
#include <paddock/detail/workspace/merge/host_changes.ipp>
#endif
