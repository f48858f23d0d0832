#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include <paddock/core/config.hpp>
#include <paddock/detail/store/objects.hpp>
#include <paddock/detail/store/tree_codec.hpp>
#include <paddock/detail/workspace/workspace_state.hpp>
#include <paddock/sandbox/session.hpp>

namespace paddock::detail {

/// The paths of a manifest that no tree holds: mounts other than the root, and ephemeral and denied subtrees.
PADDOCK_INLINE Subtrees left_out_by(const ManifestSpec& manifest);

/// Those, and what the manifest makes read-only. No diff shows them.
PADDOCK_INLINE Subtrees unchangeable_by(const ManifestSpec& manifest);

/// Null unless the workspace is a mounted folder.
PADDOCK_INLINE const source::Mount* root_mount(const ManifestSpec& manifest);

/// Whether a diff may need the entry's content.
PADDOCK_INLINE bool belongs_in_baseline(const TreeEntry& entry);

/// Locks one sandbox's baseline and change tracker for as long as it lives, and gives access to them.
class LockedWorkspace {
 public:
  PADDOCK_INLINE explicit LockedWorkspace(const Session& session);

  [[nodiscard]] const Session& session() const { return session_; }
  [[nodiscard]] const std::filesystem::path& private_folder() const {
    return session_.driver().identity().private_folder;
  }
  /// The folder of the ApplyLog: `given`, unless that is empty.
  [[nodiscard]] std::filesystem::path apply_record(const std::filesystem::path& given) const {
    return given.empty() ? private_folder() / "applied" : given;
  }
  [[nodiscard]] ChangeTracker& tracker() const { return state_->tracker; }
  [[nodiscard]] LatestSnapshot& latest_snapshot() const { return state_->latest; }

  [[nodiscard]] const WorkspaceNotes& notes() const { return state_->notes; }
  PADDOCK_INLINE void save(WorkspaceNotes notes);

  [[nodiscard]] PADDOCK_INLINE Subtrees left_out() const;

  /// Brings the tracker up to date.
  PADDOCK_INLINE void walk(const std::stop_token& stop);

  /// Makes sure that `writer`'s store has all of each selected file. With `store`, which is that store, it skips the
  /// files that there is no room for.
  PADDOCK_INLINE void capture(const ChangeTracker::Selector& selected, ObjectWriter& writer,
                              const TransferOptions& options, const SnapshotStore* store = nullptr);

  /// Finds the digests of the selected files, and stores nothing.
  PADDOCK_INLINE void hash(const ChangeTracker::Selector& selected, const TransferOptions& options);

  /// Those of the tracker, and those that the workspace has inherited.
  [[nodiscard]] PADDOCK_INLINE std::vector<Gap> gaps() const;

  /// What it has had to open stays open for as long as the ledger lives.
  [[nodiscard]] PathUnlocker& unlocker() { return unlocker_; }

  [[nodiscard]] ObjectStore& baseline_objects() const { return *state_->objects; }
  [[nodiscard]] PADDOCK_INLINE Tree baseline() const;

  /// Stores `tree` beside the content that `writer` has been given, and returns the listing to save in the notes.
  [[nodiscard]] static PADDOCK_INLINE Listing store_baseline(Tree tree, ObjectWriter& writer);

 private:
  const Session& session_;
  std::shared_ptr<WorkspaceState> shared_;  // keeps `state_` alive
  BaselineState* state_;
  std::lock_guard<std::mutex> lock_;
  PathUnlocker unlocker_;
};

}  // namespace paddock::detail

#ifndef PADDOCK_COMPILED
#include <paddock/detail/workspace/locked_workspace.ipp>
#endif
