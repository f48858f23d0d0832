#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <paddock/core/config.hpp>
#include <paddock/detail/store/objects.hpp>
#include <paddock/detail/store/tree_codec.hpp>
#include <paddock/detail/workspace/change_tracker.hpp>
#include <paddock/detail/workspace/session_warnings.hpp>
#include <paddock/sandbox/workspace_cache.hpp>

namespace paddock {
class Session;
}

namespace paddock::detail {

class MountedCredentials;
class MountedGit;

/// What the harness knows about a workspace beyond its manifest. It is kept in the sandbox's private folder.
struct WorkspaceNotes {
  Listing baseline{};
  /// The snapshot that has those of the baseline's objects which the private folder lacks. Empty if it lacks none.
  std::string snapshot{};
  /// The version of each path that `apply` last took. An entry of kind `other` means that it removed the path.
  Tree applied{};
  Subtrees reserved{};
  Subtrees ephemeral{};
  Subtrees added{};  ///< Entries that are not the manifest's.
  std::map<std::string, std::string> revisions{};
  std::vector<Gap> gaps{};  ///< The gaps inherited from the snapshot that the workspace was restored from.
  Subtrees withheld{};      ///< The stubs for credential files. They are reserved too.

  void add_withheld(std::span<const std::string> paths) {
    for (const std::string& path : paths) withheld.add(path);
    reserved.add(withheld);
  }
};

/// A session's latest snapshot, which garbage collection must spare.
struct LatestSnapshot {
  std::string id{};
  Listing root{};
  std::string generation{};  ///< The store's, when it had all that the tracker counts as stored.
  SnapshotStore::Hold pin{};
};

/// The state that a LockedWorkspace guards.
struct BaselineState {
  std::mutex mutex;
  std::shared_ptr<SnapshotStore> blobs;
  std::unique_ptr<ObjectStore> objects;
  WorkspaceNotes notes;
  Contents snapshot_contents;           ///< Reads and pins `notes.snapshot`. Null until that store is known.
  std::optional<WorkspaceCache> cache;  ///< Where the pristine files go when the sandbox closes.
  ChangeTracker tracker;
  LatestSnapshot latest;
};

/// All that the harness keeps in memory about one sandbox's files. The session owns it until it closes.
struct WorkspaceState {
  BaselineState baseline;
  SessionWarnings warnings;
  // These are set while the session opens, and are null unless a host folder is mounted.
  std::shared_ptr<MountedGit> mounted_git;
  std::shared_ptr<MountedCredentials> mounted_credentials;
};

/// Never returns null. The state is shared because another thread may close the session. It is defined with the
/// session's code.
PADDOCK_INLINE std::shared_ptr<WorkspaceState> workspace_of(const Session& session);

/// Does what `Session::persist` does, for a run that will open the sandbox again beside its store. So a baseline that
/// is in that store is not copied. It is defined with the session's code too.
PADDOCK_INLINE void keep_sandbox(const Session& session);

inline void add_warning(const Session& session, std::string message) {
  workspace_of(session)->warnings.add(std::move(message));
}

}  // namespace paddock::detail
