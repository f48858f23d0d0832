#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <utility>
#include <vector>

#include <paddock/core/config.hpp>
#include <paddock/detail/sandbox/session_class.hpp>
#include <paddock/detail/store/objects.hpp>
#include <paddock/detail/store/tree_loader.hpp>
#include <paddock/detail/workspace/workspace_state.hpp>

namespace paddock::detail {

/// Returns the paths that are never part of a tree: mounts other than the root, and ephemeral and denied subtrees.
PADDOCK_INLINE Subtrees left_out_by(const ManifestSpec& manifest);

/// Returns the paths of `left_out_by` and the read-only ones. Diffs omit them all.
PADDOCK_INLINE Subtrees unchangeable_by(const ManifestSpec& manifest);

/// Returns the mount at the workspace's root, or null.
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
  /// Returns the folder of the ApplyLog, which is `given` if that is not empty.
  [[nodiscard]] std::filesystem::path apply_record(const std::filesystem::path& given) const {
    if (!given.empty()) return given;
    const auto shared = session_.local<SharedRecord>();
    return shared->folder.empty() ? private_folder() / "applied" : shared->folder;
  }
  /// Makes `folder` the default in place of the sandbox's own, for as long as this process has the session open.
  void use_apply_record(const std::filesystem::path& folder) const { session_.local<SharedRecord>()->folder = folder; }
  [[nodiscard]] ChangeTracker& tracker() const { return state_->tracker; }
  [[nodiscard]] LatestSnapshot& latest_snapshot() const { return state_->latest; }
  [[nodiscard]] std::optional<WorkspaceCache>& cache() const { return state_->cache; }

  [[nodiscard]] const WorkspaceNotes& notes() const { return state_->notes; }
  PADDOCK_INLINE void save(WorkspaceNotes notes);

  [[nodiscard]] PADDOCK_INLINE Subtrees left_out() const;

  /// Brings the tracker up to date.
  PADDOCK_INLINE void walk(const std::stop_token& stop);

  /// Stores the content of the selected files through `writer`. If the writer's `store` is given, files that it has no
  /// space for are skipped.
  PADDOCK_INLINE void capture(const ChangeTracker::Selector& selected, ObjectWriter& writer,
                              const TransferOptions& options, const SnapshotStore* store = nullptr,
                              ChangeTracker::Among among = ChangeTracker::Among::all);

  /// Finds the digests of the selected files, and stores nothing.
  PADDOCK_INLINE void hash(const ChangeTracker::Selector& selected, const TransferOptions& options);

  /// Returns the tracker's gaps and those inherited from the snapshot that the workspace was restored from.
  [[nodiscard]] PADDOCK_INLINE std::vector<Gap> gaps() const;

  /// Paths that it unlocks stay unlocked until this object is destroyed.
  [[nodiscard]] PathUnlocker& unlocker() { return unlocker_; }

  /// The sandbox's own objects, to which a new baseline's are added.
  [[nodiscard]] ObjectStore& baseline_objects() const { return *state_->objects; }
  /// Gives the pages of `notes().baseline`, and the content of its files. It is valid for as long as this object.
  [[nodiscard]] PADDOCK_INLINE Contents baseline_contents() const;
  /// The way to the objects of `notes().snapshot`, or null.
  [[nodiscard]] const Contents& linked_baseline() const { return state_->snapshot_contents; }
  void link_baseline(Contents contents) { state_->snapshot_contents = std::move(contents); }
  [[nodiscard]] PADDOCK_INLINE Tree baseline() const;

  /// Stores `tree` beside the content that `writer` has been given, and returns the listing to save in the notes.
  [[nodiscard]] static PADDOCK_INLINE Listing store_baseline(Tree tree, ObjectWriter& writer);

 private:
  struct SharedRecord {
    static constexpr bool outlives_stop = true;

    std::filesystem::path folder;
  };

  PADDOCK_INLINE void recall_entries();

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
