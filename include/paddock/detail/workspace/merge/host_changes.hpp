#pragma once

#include <chrono>
#include <cstddef>
#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include <paddock/core/config.hpp>
#include <paddock/sandbox/snapshots.hpp>

// Handles the changes that the user makes on the host while a run is stopped. They become part of the baseline, so that
// the run's diff shows only the agent's changes.
namespace paddock::detail {

struct HostChanges {
  std::vector<std::string> taken{};      ///< Paths whose changes the workspace has now, other than ignored ones.
  std::vector<std::string> conflicts{};  ///< Paths at which the workspace keeps its own version.
  std::size_t ignored = 0;               ///< How many changes it has taken to files that git ignores.
  bool baseline_moved = false;
  bool history_renewed = false;

  /// Returns the message for the model, which is empty if nothing changed.
  [[nodiscard]] PADDOCK_INLINE std::string describe() const;
};

/// Merges the changes of the copied host folders and files into the workspace. `record` is as for `apply`. A host
/// file that was touched after the time `copied` is read even if its size and mtime are the same.
PADDOCK_INLINE HostChanges merge_host_changes(const Session& session, const std::filesystem::path& record,
                                              std::chrono::system_clock::time_point copied,
                                              const TransferOptions& options);

/// Adds the host's changes to the baseline of a mounted root, where they are the differences from the snapshot `last`.
/// If a command was interrupted since then, they cannot be told apart from its work, so this only warns.
PADDOCK_INLINE HostChanges note_host_changes(const Session& session, const Snapshots& snapshots, std::string_view last,
                                             bool was_cut_off, const TransferOptions& options);

/// Rebuilds the git folders whose host refs have changed, unless that would lose one of the agent's commits. Returns
/// whether any was rebuilt. `name` is the name under which the run's branches are grouped, and `record` is as for
/// `apply`.
PADDOCK_INLINE bool renew_git_folders(const Session& session, const std::string& name,
                                      const std::filesystem::path& record, const TransferOptions& options);

/// Stores the session's baseline as a snapshot, with the git folders of the snapshot `earlier`.
PADDOCK_INLINE Snapshot store_baseline_snapshot(const Session& session, const Snapshots& snapshots,
                                                std::string_view earlier, const std::stop_token& stop);

/// Disables the repositories that have appeared in a mounted root since the snapshot `first`. Returns the warnings.
PADDOCK_INLINE std::vector<std::string> disable_repositories_after_crash(const ManifestSpec& manifest,
                                                                         const Snapshots& snapshots,
                                                                         std::string_view first,
                                                                         const std::stop_token& stop);

}  // namespace paddock::detail

#ifndef PADDOCK_COMPILED
#include <paddock/detail/workspace/merge/host_changes.ipp>
#endif
