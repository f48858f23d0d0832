#pragma once

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <iterator>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include <paddock/detail/platform/files.hpp>
#include <paddock/detail/store/folder_store.hpp>
#include <paddock/detail/store/repository.hpp>
#include <paddock/detail/workspace/locked_workspace.hpp>
#include <paddock/detail/workspace/roll_back.hpp>

// A baseline is in the sandbox's private folder, or else is a snapshot that the session pins.
namespace paddock::detail {

/// A store that is on this machine is as quick to read as the private folder, and as certain to be there.
inline bool can_hold_baselines(Repository& repository) {
  return dynamic_cast<FolderStore*>(&repository.store()) != nullptr;
}

/// Lets the workspace read its baseline from a snapshot, whose whole id the notes must name too. The caller must hold
/// the store's lock.
inline void link_baseline(LockedWorkspace& workspace, const std::shared_ptr<Repository>& repository,
                          const std::string& id) {
  workspace.link_baseline([repository, pin = repository->store().pin(id)](const Digest& digest) {
    return repository->objects().get(digest);
  });
}

/// Copies a tree's missing content into the private folder. Returns the listing for the notes.
inline Listing copy_baseline(Tree tree, const Contents& contents, ObjectWriter& writer,
                             const TransferOptions& options) {
  Tree missing;
  std::ranges::copy_if(tree, std::back_inserter(missing), [&](const TreeEntry& entry) {
    return !std::ranges::all_of(entry.parts, [&](const Digest& part) { return writer.has(part); }) &&
           belongs_in_baseline(entry);
  });
  read_files(missing, contents, writer.sink(), options);
  return LockedWorkspace::store_baseline(std::move(tree), writer);
}

/// Makes the workspace's files its baseline, in the private folder. Returns the listing for the notes.
inline Listing capture_baseline(LockedWorkspace& workspace, ObjectWriter& writer, const TransferOptions& options) {
  workspace.walk(options.stop);
  workspace.capture(belongs_in_baseline, writer, options);
  return LockedWorkspace::store_baseline(workspace.tracker().tree(), writer);
}

/// Lets a fork read its parent's own packs, which never change, without a copy. Returns false if it cannot.
inline bool share_packs(const LockedWorkspace& parent, const LockedWorkspace& fork) {
  const Fd from = os::open(parent.private_folder() / "baseline", Open::directory);
  os::make_folder(fork.private_folder() / "baseline", perms::owner_all);
  const Fd to = os::open(fork.private_folder() / "baseline", Open::directory);
  bool has_all = from && to;
  const auto link = [&](const char* name) {
    if (!has_all || !std::string_view(name).starts_with(pack::prefix)) return;
    has_all = os::make_hard_link({from, name}, {to, name}) || errno == EEXIST;
  };
  return has_all && for_each_name(from, link) && has_all;
}

/// Gives a fork the baseline of its parent, and saves `notes`, which are a copy of the parent's.
inline void inherit_baseline(const LockedWorkspace& parent, LockedWorkspace& fork, WorkspaceNotes notes,
                             const TransferOptions& options) {
  const auto is_private = [&](const Digest& page) { return parent.baseline_objects().has(page); };
  if (parent.linked_baseline() && !notes.snapshot.empty() && std::ranges::none_of(notes.baseline, is_private)) {
    fork.link_baseline(parent.linked_baseline());
  } else if (!notes.snapshot.empty() || !share_packs(parent, fork)) {
    ObjectWriter writer(fork.baseline_objects());
    notes.baseline = copy_baseline(parent.baseline(), parent.baseline_contents(), writer, options);
    notes.snapshot.clear();
  }
  fork.save(std::move(notes));
}

/// Makes the baseline independent of any store, for a sandbox that may be opened without one.
inline void make_baseline_private(const Session& session) {
  LockedWorkspace workspace(session);
  if (workspace.notes().snapshot.empty()) return;
  ObjectWriter writer(workspace.baseline_objects());
  WorkspaceNotes notes = workspace.notes();
  notes.baseline = copy_baseline(workspace.baseline(), workspace.baseline_contents(), writer, {});
  notes.snapshot.clear();
  workspace.save(std::move(notes));
}

}  // namespace paddock::detail
