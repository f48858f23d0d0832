#pragma once

#include <string>
#include <utility>

#include <paddock/detail/store/repository.hpp>
#include <paddock/detail/workspace/git/mounted_git.hpp>
#include <paddock/detail/workspace/locked_workspace.hpp>

namespace paddock::detail {

/// Stores what has changed since the workspace's last snapshot in the same store, and makes the result its latest.
/// `writer` is that store's, and may have been given some of the content already.
inline Snapshot take_snapshot(LockedWorkspace& workspace, Repository& repository, const Repository::Use& use,
                              ObjectWriter& writer, const TransferOptions& options) {
  using Among = ChangeTracker::Among;
  const Session& session = workspace.session();
  ChangeTracker& tracker = workspace.tracker();
  LatestSnapshot& latest = workspace.latest_snapshot();
  // The generation is that of one store, and changes whenever objects may have been lost. It stays empty on a failure.
  const bool is_intact = std::exchange(latest.generation, {}) == use.generation;
  if (!is_intact) tracker.forget_stored();
  const auto read_changed_files = [&] {
    workspace.walk(options.stop);
    workspace.capture([](const TreeEntry&) { return true; }, writer, options, &repository.store(), Among::unstored);
  };
  read_changed_files();
  if (has_mounted_git(session)) {
    const Tree changed = tracker.tree(Among::unstored);
    if (disable_new_repositories(session, &changed)) read_changed_files();
  }

  StoredListing root = tracker.store(writer.sink());
  writer.flush();
  const SnapshotRecord record{.root = std::move(root.pages),
                              .reserved = workspace.notes().reserved,
                              .absent = workspace.left_out().add(tracker.unreadable()),
                              .files = root.files,
                              .bytes = root.bytes,
                              .gaps = workspace.gaps(),
                              .withheld = workspace.notes().withheld};
  std::string id = repository.id_of(record);
  if (id != latest.id || !is_intact) {
    repository.save(record);
    latest = {.id = id, .root = record.root, .pin = repository.store().pin(id)};
  }
  latest.generation = use.generation;
  return {std::move(id), writer.stored_bytes(), tracker.skipped(), latest.pin};
}

}  // namespace paddock::detail
