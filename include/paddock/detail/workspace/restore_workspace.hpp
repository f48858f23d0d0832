#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <paddock/detail/workspace/baseline.hpp>
#include <paddock/detail/workspace/cache/tree_update.hpp>
#include <paddock/detail/workspace/copy_entries.hpp>
#include <paddock/detail/workspace/git/git_refs.hpp>
#include <paddock/detail/workspace/git/mounted_git.hpp>
#include <paddock/detail/workspace/overlay/file_cloner.hpp>
#include <paddock/detail/workspace/roll_back.hpp>
#include <paddock/detail/workspace/snapshot_reader.hpp>
#include <paddock/detail/workspace/tree_writer.hpp>

// Gives a workspace the files of a snapshot.
namespace paddock::detail {

inline void roll_back_to(LockedWorkspace& workspace, LoadedSnapshot snapshot, const Contents& contents,
                         const TransferOptions& options) {
  const Subtrees untouched = workspace.left_out().add(snapshot.record.absent);
  prune(snapshot.tree, untouched);
  // An entry that the snapshot had no space to list may have existed all along.
  Subtrees incomplete;
  for (const Gap& gap : snapshot.record.gaps) {
    if (gap.kind == Gap::Kind::partial) incomplete.add(gap.path);
  }
  change_as_agent(workspace.session(),
                  [&] { roll_back(workspace, snapshot.tree, untouched, incomplete, contents, options); });
}

/// Restores only the git folders of a mounted workspace. They belong to the sandbox and hold the agent's commits.
inline void restore_git_folders(LockedWorkspace& workspace, const Tree& snapshot, const Contents& contents,
                                const TransferOptions& options) {
  const Session& session = workspace.session();
  Subtrees folders;
  for (const std::string& path : session.manifest().git_folders) {
    if (find_entry(snapshot, join_path(path, git_start_file)) != nullptr) folders.add(path);
  }
  if (!session.driver().identity().has_git_folders || folders == Subtrees()) return;
  for (const TreeEntry& entry : list_mounted_git_folders(session)) {
    if (folders.hold(parent_path(entry.path)) && base_name(parent_path(entry.path)) == ".git") {
      session.driver().remove(entry.path, true);
    }
  }
  Tree tree;
  std::ranges::copy_if(snapshot, std::back_inserter(tree), [&](const auto& entry) { return folders.hold(entry.path); });
  for (TreeEntry& entry : tree) {
    if (entry.is_hard_link()) entry.target.clear();
  }
  restore_tree(destination_in(session), tree, contents, options);
}

/// Drops from `tree` what the examined kept tree has already, and removes from that tree what `tree` lacks. Returns the
/// sources of what is left, for `ChangeTracker::expect`. Only the kept folders among it are pristine, since a snapshot
/// does not say where its files came from.
inline std::vector<std::optional<FileStamp>> reuse_kept_tree(LockedWorkspace& workspace, Tree& tree) {
  std::vector<const TreeEntry*> wanted(tree.size());
  std::ranges::transform(tree, wanted.begin(), [](const TreeEntry& entry) { return &entry; });
  TreeUpdate update(workspace, wanted);
  const auto candidates = update.candidates();
  for (std::size_t index = 0; index < tree.size(); ++index) {
    if (candidates[index] != nullptr && candidates[index]->entry.parts != tree[index].parts)
      candidates[index] = nullptr;
  }
  const std::vector<bool> must_write = update.clear_the_way();
  Tree rest;
  std::vector<std::optional<FileStamp>> sources;
  for (std::size_t index = 0; index < tree.size(); ++index) {
    if (!must_write[index]) continue;
    rest.push_back(std::move(tree[index]));
    sources.push_back(candidates[index] != nullptr ? std::optional(FileStamp()) : std::nullopt);
  }
  tree = std::move(rest);
  return sources;
}

/// Writes those of the manifest's entries that no snapshot holds.
inline void copy_left_out_entries(LockedWorkspace& workspace, const TransferOptions& options) {
  const Subtrees left_out = workspace.left_out();
  std::vector<Entry> not_in_snapshot;
  std::ranges::copy_if(workspace.session().manifest().entries, std::back_inserter(not_in_snapshot),
                       [&](const Entry& entry) { return left_out.hold(entry.path); });
  ObjectWriter unused(workspace.baseline_objects());
  if (const auto withheld = copy_entries(workspace, not_in_snapshot, unused, options).withheld; !withheld.empty()) {
    WorkspaceNotes notes = workspace.notes();
    notes.add_withheld(withheld);
    workspace.save(std::move(notes));
  }
}

/// Fills a workspace of the sandbox's own. If `baseline` is not null, it receives the content too.
inline void restore(LockedWorkspace& workspace, Tree tree, const Contents& contents, bool has_tree,
                    ObjectWriter* baseline, const FileCloner* cloner, const TransferOptions& options) {
  prune(tree, workspace.left_out());
  const auto sources = has_tree ? reuse_kept_tree(workspace, tree) : std::vector<std::optional<FileStamp>>();
  copy_left_out_entries(workspace, options);

  const ObjectSink keep = baseline != nullptr ? baseline->sink() : nullptr;
  const ObjectSink drop;
  const Tree uncloned = cloner != nullptr ? cloner->clone_into(workspace.session(), tree, options.stop) : Tree();
  const Tree& rest = cloner != nullptr ? uncloned : tree;
  const auto stream = [&](std::size_t index, const ByteSink& sink) {
    stream_file(rest[index], contents, sink, belongs_in_baseline(rest[index]) ? keep : drop);
  };
  write_tree(destination_in(workspace.session()), rest, stream, Progress::Step::restoring, options);
  workspace.tracker().expect(std::move(tree), sources);
  workspace.walk(options.stop);
}

/// The notes of a workspace whose baseline is `start`, and whose files are those of `snapshot`.
inline WorkspaceNotes notes_for(const LockedWorkspace& workspace, const LoadedSnapshot& snapshot,
                                const SnapshotRecord& start, const Contents& contents) {
  StoredTree at_start(start.root, contents);
  WorkspaceNotes notes = workspace.notes();
  notes.reserved.add(snapshot.record.reserved).add(start.reserved);
  notes.withheld.add(snapshot.record.withheld);
  for (const auto& path : snapshot.left_out()) {
    if (at_start.find(path) != nullptr) notes.reserved.add(path);  // it was not removed, only not stored
  }
  // No gaps are inherited by a mounted folder, which still has its files, or from a snapshot that is its own baseline.
  if (&snapshot.record == &start || root_mount(workspace.session().manifest()) != nullptr) return notes;
  Subtrees noted;
  for (const Gap& gap : snapshot.record.gaps) {
    if (gap.kind == Gap::Kind::special && at_start.find(gap.path) == nullptr) continue;
    if (!noted.hold(gap.path)) notes.gaps.push_back({gap.path, gap.reason, Gap::Kind::partial});
    noted.add(gap.path);
  }
  return notes;
}

enum class BaselinePlace : std::uint8_t {
  sandbox,  ///< So that the sandbox outlives the store.
  store,    ///< Where the store can hold it.
};

inline bool shares_baseline(BaselinePlace place, Repository& repository) {
  return place == BaselinePlace::store && can_hold_baselines(repository);
}

/// Makes a snapshot the baseline, and saves the notes.
inline void save_with_baseline(LockedWorkspace& workspace, WorkspaceNotes notes,
                               const std::shared_ptr<Repository>& repository, const SnapshotRecord& start,
                               BaselinePlace place, ObjectWriter& writer, const TransferOptions& options) {
  if (shares_baseline(place, *repository)) {
    notes.baseline = start.root;
    notes.snapshot = repository->id_of(start);
    link_baseline(workspace, repository, notes.snapshot);
  } else {
    const Contents contents = repository->objects().contents();
    notes.baseline = copy_baseline(load_tree(start.root, contents), contents, writer, options);
    notes.snapshot.clear();
  }
  workspace.save(std::move(notes));
}

/// Fills a new sandbox. With `has_tree`, its workspace holds a kept tree.
inline void restore_workspace(LockedWorkspace& workspace, const std::shared_ptr<Repository>& repository,
                              std::string_view id, bool has_tree, const RestoreOptions& options, BaselinePlace place,
                              const FileCloner* cloner) {
  const Session& session = workspace.session();
  const TransferOptions transfer{options.stop, options.progress};
  auto examined = examine_kept_tree_meanwhile(workspace, has_tree, options.stop);
  const SnapshotReader reader(*repository, options.stop);
  LoadedSnapshot snapshot = reader.load(id);
  const auto other = options.baseline.empty() ? std::nullopt : std::optional(repository->load(options.baseline));
  examined.get();

  adopt_own_credentials(session, snapshot.tree);
  ObjectWriter writer(workspace.baseline_objects());
  if (root_mount(session.manifest()) == nullptr) {
    const bool copies_baseline = !other && !shares_baseline(place, *repository);
    restore(workspace, std::move(snapshot.tree), reader.contents, has_tree, copies_baseline ? &writer : nullptr, cloner,
            transfer);
  } else if (options.roll_back_mount) {
    roll_back_to(workspace, snapshot, reader.contents, transfer);
  } else {
    restore_git_folders(workspace, snapshot.tree, reader.contents, transfer);
  }
  const SnapshotRecord& start = other ? *other : snapshot.record;
  save_with_baseline(workspace, notes_for(workspace, snapshot, start, reader.contents), repository, start, place,
                     writer, transfer);
  const std::vector<std::string> stubs(workspace.notes().withheld.begin(), workspace.notes().withheld.end());
  keep_stubs_out_of_commits(session, stubs);
}

}  // namespace paddock::detail
