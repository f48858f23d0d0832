#pragma once

#include <paddock/sandbox/snapshots.hpp>

#include <paddock/detail/store/no_snapshot_store.hpp>
#include <paddock/detail/store/repository.hpp>
#include <paddock/detail/workspace/copy_entries.hpp>
#include <paddock/detail/workspace/credentials/credential_search.hpp>
#include <paddock/detail/workspace/credentials/mounted_credentials.hpp>
#include <paddock/detail/workspace/credentials/stubs.hpp>
#include <paddock/detail/workspace/git/git_refs.hpp>
#include <paddock/detail/workspace/git/mounted_git.hpp>
#include <paddock/detail/workspace/git/stored_git_folders.hpp>
#include <paddock/detail/workspace/host_folder.hpp>
#include <paddock/detail/workspace/merge/git_patch.hpp>
#include <paddock/detail/workspace/merge/write_back.hpp>
#include <paddock/detail/workspace/roll_back.hpp>
#include <paddock/detail/workspace/snapshot_reader.hpp>
#include <paddock/detail/workspace/tree_writer.hpp>
#include <paddock/sandbox/workspace.hpp>

namespace paddock {
namespace detail {

/// Copies a tree's missing content into the baseline, so that the baseline does not depend on the snapshot store.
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

/// Fills a new workspace. If `baseline` is not null, it receives the content too.
inline void restore(LockedWorkspace& workspace, Tree& tree, const Contents& contents, ObjectWriter* baseline,
                    const TransferOptions& options) {
  const ManifestSpec& manifest = workspace.session().manifest();
  const Subtrees left_out = workspace.left_out();
  std::vector<Entry> not_in_snapshot;
  std::ranges::copy_if(manifest.entries, std::back_inserter(not_in_snapshot),
                       [&](const Entry& entry) { return left_out.hold(entry.path); });
  ObjectWriter unused(workspace.baseline_objects());
  if (const auto withheld = copy_entries(workspace, not_in_snapshot, unused, options).withheld; !withheld.empty()) {
    WorkspaceNotes notes = workspace.notes();
    notes.add_withheld(withheld);
    workspace.save(std::move(notes));
  }

  prune(tree, left_out);
  const ObjectSink keep = baseline != nullptr ? baseline->sink() : nullptr;
  const ObjectSink drop;
  const auto stream = [&](std::size_t index, const ByteSink& sink) {
    stream_file(tree[index], contents, sink, belongs_in_baseline(tree[index]) ? keep : drop);
  };
  write_tree(destination_in(workspace.session()), tree, stream, Progress::Step::restoring, options);
  workspace.walk(options.stop);
  workspace.tracker().trust(tree);
}

/// The notes of a workspace whose baseline is `start`, and whose files are those of `snapshot`.
inline WorkspaceNotes notes_for(const LockedWorkspace& workspace, const LoadedSnapshot& snapshot,
                                const LoadedSnapshot& start) {
  WorkspaceNotes notes = workspace.notes();
  notes.reserved.add(snapshot.record.reserved).add(start.record.reserved);
  notes.withheld.add(snapshot.record.withheld);
  for (const auto& path : snapshot.left_out()) {
    if (find_entry(start.tree, path) != nullptr) notes.reserved.add(path);  // it was not removed, only not stored
  }
  // No gaps are inherited by a mounted folder, which still has its files, or from a snapshot that is its own baseline.
  if (&snapshot == &start || root_mount(workspace.session().manifest()) != nullptr) return notes;
  Subtrees noted;
  for (const Gap& gap : snapshot.record.gaps) {
    if (gap.kind == Gap::Kind::special && find_entry(start.tree, gap.path) == nullptr) continue;
    if (!noted.hold(gap.path)) notes.gaps.push_back({gap.path, gap.reason, Gap::Kind::partial});
    noted.add(gap.path);
  }
  return notes;
}

PADDOCK_INLINE Repository& repository_in(const Snapshots& snapshots) { return *snapshots.repository_; }

}  // namespace detail

PADDOCK_INLINE Snapshots::Snapshots() : Snapshots(std::make_shared<detail::NoSnapshotStore>()) {}

PADDOCK_INLINE Snapshots::Snapshots(std::shared_ptr<SnapshotStore> store, const SnapshotOptions& options)
    : repository_(std::make_shared<detail::Repository>(std::move(store), options)) {}

PADDOCK_INLINE bool Snapshots::discards() const { return repository_->store().discards(); }

PADDOCK_INLINE Snapshot Snapshots::take(const Session& session, const TransferOptions& options) const {
  if (discards()) return {};
  session.flush(options.stop);  // whoever restores this sees the cloud, not this machine
  // The session's lock is always taken before the store's, to avoid deadlock.
  detail::LockedWorkspace workspace(session);
  if (workspace.latest_snapshot().id.empty()) repository_->store().refresh();  // for damage that others have reported
  const auto use = repository_->use(detail::Repository::Purpose::write, options.stop);
  detail::ObjectWriter writer(repository_->objects());
  const auto read_all_files = [&] {
    workspace.walk(options.stop);
    workspace.capture([](const detail::TreeEntry&) { return true; }, writer, options, &repository_->store());
    return workspace.tracker().tree();
  };
  detail::Tree tree = read_all_files();
  if (detail::disable_new_repositories(session, &tree)) tree = read_all_files();
  const auto absent = workspace.left_out().add(workspace.tracker().unreadable());
  auto record = detail::store_snapshot(tree, workspace.notes().reserved, absent, writer, workspace.gaps());
  record.withheld = workspace.notes().withheld;

  std::string id = repository_->id_of(record);
  auto& latest = workspace.latest_snapshot();
  if (id != latest.id || use.generation != latest.generation) {
    repository_->save(record);
    latest = {id, use.generation, repository_->store().pin(id)};
  }
  return {std::move(id), writer.stored_bytes(), workspace.tracker().skipped(), latest.pin};
}

PADDOCK_INLINE Session Snapshots::start(const AnySandboxClient& client, const ManifestSpec& manifest,
                                        const StartOptions& options) const {
  Session session = open_sandbox(client, manifest, {options.stop, options.progress});
  take(session, {options.stop, options.progress});
  return session;
}

PADDOCK_INLINE std::uint64_t clear_cache(const WorkspaceCache& cache) {
  std::error_code missing;
  std::filesystem::remove_all(cache.folder, missing);
  return 0;
}

PADDOCK_INLINE Session Snapshots::open(const AnySandboxClient& client, std::string_view id,
                                       const ManifestSpec& manifest, const RestoreOptions& options) const {
  const TransferOptions transfer{options.stop, options.progress};
  const detail::SnapshotReader reader(*repository_, options.stop);
  detail::LoadedSnapshot snapshot = reader.load(id);
  const auto other = options.baseline.empty() ? std::nullopt : std::optional(reader.load(options.baseline));

  // No other thread has this session yet, so its lock can safely be taken after the store's.
  Session session = Session::create(client, manifest, options.stop);
  detail::adopt_own_credentials(session, snapshot.tree);
  detail::LockedWorkspace workspace(session);
  detail::ObjectWriter writer(workspace.baseline_objects());
  if (detail::root_mount(session.manifest()) == nullptr) {
    detail::restore(workspace, snapshot.tree, reader.contents, other ? nullptr : &writer, transfer);
  } else if (options.roll_back_mount) {
    detail::roll_back_to(workspace, snapshot, reader.contents, transfer);
  } else {
    detail::restore_git_folders(workspace, snapshot.tree, reader.contents, transfer);
  }
  const detail::LoadedSnapshot& start = other ? *other : snapshot;
  detail::WorkspaceNotes notes = detail::notes_for(workspace, snapshot, start);
  notes.baseline = detail::copy_baseline(start.tree, reader.contents, writer, transfer);
  workspace.save(std::move(notes));
  const std::vector<std::string> stubs(workspace.notes().withheld.begin(), workspace.notes().withheld.end());
  detail::keep_stubs_out_of_commits(session, stubs);
  return session;
}

PADDOCK_INLINE Session Snapshots::fork(const Session& session, const AnySandboxClient& client,
                                       const TransferOptions& options) const {
  if (const auto* mount = detail::root_mount(session.manifest()); mount != nullptr && mount->writable) {
    throw UserError("a workspace that is a mounted folder cannot be forked; open its snapshot with another manifest");
  }
  if (discards()) throw UserError("a fork needs a snapshot store that keeps what it is given");
  const Snapshot snapshot = take(session, options);
  Session child = open(client, snapshot.id, session.manifest(), {.stop = options.stop, .progress = options.progress});

  const detail::LockedWorkspace from(session);
  detail::LockedWorkspace to(child);
  detail::ObjectWriter writer(to.baseline_objects());
  detail::WorkspaceNotes notes = from.notes();
  notes.reserved.add(to.notes().reserved);
  notes.gaps = from.gaps();
  for (detail::Gap& gap : notes.gaps) {
    if (gap.kind == detail::Gap::Kind::whole) gap.kind = detail::Gap::Kind::partial;
  }
  notes.baseline = detail::copy_baseline(from.baseline(), from.baseline_contents(), writer, options);
  to.save(std::move(notes));
  return child;
}

PADDOCK_INLINE void Snapshots::roll_back(const Session& session, std::string_view id,
                                         const RestoreOptions& options) const {
  if (detail::root_mount(session.manifest()) != nullptr && !options.roll_back_mount) {
    throw UserError("the workspace is a mounted host folder; to overwrite that, set .roll_back_mount = true");
  }
  detail::LockedWorkspace workspace(session);
  const detail::SnapshotReader reader(*repository_, options.stop);
  detail::roll_back_to(workspace, reader.load(id), reader.contents, {options.stop, options.progress});
}

PADDOCK_INLINE void Snapshots::set_baseline(const Session& session, std::string_view id,
                                            const TransferOptions& options) const {
  detail::LockedWorkspace workspace(session);
  const detail::SnapshotReader reader(*repository_, options.stop);
  detail::LoadedSnapshot start = reader.load(id);
  detail::ObjectWriter writer(workspace.baseline_objects());
  detail::WorkspaceNotes notes = workspace.notes();
  notes.reserved.add(start.record.reserved);
  notes.baseline = detail::copy_baseline(std::move(start.tree), reader.contents, writer, options);
  workspace.save(std::move(notes));
}

PADDOCK_INLINE std::vector<Change> Snapshots::changes(std::string_view from, std::string_view to,
                                                      const DiffOptions& options) const {
  const detail::SnapshotReader reader(*repository_, options.stop);
  return reader.compare(from, to, detail::filter_for(options)).changes();
}

PADDOCK_INLINE std::string Snapshots::diff(std::string_view from, std::string_view to,
                                           const DiffOptions& options) const {
  const detail::SnapshotReader reader(*repository_, options.stop);
  return detail::git_patch(reader.compare(from, to, detail::filter_for(options)), options);
}

PADDOCK_INLINE std::vector<ChangeSize> Snapshots::change_sizes(std::string_view from, std::string_view to,
                                                               const DiffOptions& options) const {
  const detail::SnapshotReader reader(*repository_, options.stop);
  return detail::change_sizes(reader.compare(from, to, detail::filter_for(options)), options.stop);
}

PADDOCK_INLINE ChangeSummary Snapshots::summarize(std::string_view from, std::string_view to,
                                                  const ManifestSpec& manifest, const ApplyOptions& options) const {
  const ManifestSpec checked = manifest.checked();
  const detail::SnapshotReader reader(*repository_, options.stop);
  const detail::Comparison comparison = reader.compare(from, to, detail::filter_for(options, checked));
  const detail::StoredGitFolders git_folders(comparison, checked);
  ChangeSummary summary =
      detail::deliver_commits(git_folders.files(), comparison.in_before(), checked,
                              {detail::branch_group(options.name, to), true, comparison.folder(), {}, options.stop});
  summary.changes = detail::with_reverted_changes(comparison, options.record);
  summary.credentials = detail::find_credentials(comparison, checked, options.stop);
  summary.left_out.insert(summary.left_out.begin(), comparison.left_out().begin(), comparison.left_out().end());
  return summary;
}

PADDOCK_INLINE ApplyReport Snapshots::apply(std::string_view from, std::string_view to, const ManifestSpec& manifest,
                                            const ApplyOptions& options, std::string_view applied) const {
  const ManifestSpec checked = manifest.checked();
  detail::ChangeFilter filter = detail::filter_for(options, checked);
  // After an `undo` of a mounted folder, its ignored files come back too.
  if (detail::root_mount(checked) != nullptr) filter.include_ignored = true;
  const detail::SnapshotReader reader(*repository_, options.stop);
  detail::Tree on_host;
  if (!applied.empty()) {
    const detail::Comparison earlier = reader.compare(from, applied, filter);
    for (const auto& done : earlier.differences()) on_host.push_back(detail::applied_entry(done.path(), done.after));
  }
  const detail::Comparison comparison = reader.compare(from, to, filter);
  const detail::StoredGitFolders git_folders(comparison, checked);
  ApplyOptions named = options;
  named.name = detail::branch_group(options.name, to);
  const std::string id = repository_->id_of(repository_->load(to));
  const auto scratch = options.dry_run ? std::filesystem::path() : options.record;
  return detail::WriteBack({comparison, git_folders.files(), {}, id, scratch}, checked, on_host, named).run();
}

PADDOCK_INLINE ApplyReport Snapshots::undo(std::string_view from, std::string_view to, const ManifestSpec& manifest,
                                           const UndoOptions& options) const {
  const ManifestSpec checked = manifest.checked();
  detail::Tree on_host;
  if (detail::root_mount(checked) == nullptr) {
    if (options.record.empty()) throw UserError("undo needs the folder that apply was given as its `record`");
    return detail::undo_write_back(nullptr, checked, on_host, options);
  }
  const detail::SnapshotReader reader(*repository_, options.stop);
  const detail::Comparison comparison =
      reader.compare(from, to, detail::filter_for(DiffOptions{.include_ignored = true}, checked));
  const auto files = detail::WorkspaceFiles::stored(comparison.after(), reader.contents);
  const detail::WriteBackSource mounted{comparison, files, {}, repository_->id_of(repository_->load(to))};
  return detail::undo_write_back(&mounted, checked, on_host, options);
}

PADDOCK_INLINE void Snapshots::export_to(std::string_view id, const std::filesystem::path& folder,
                                         const TransferOptions& options) const {
  const detail::SnapshotReader reader(*repository_, options.stop);
  const detail::Tree tree = reader.load(id).tree;
  std::error_code error;
  const bool is_new = std::filesystem::create_directories(folder, error);
  if (error) detail::throw_file_error("make the folder", folder.native(), error.value());
  const detail::HostFolder host(folder);
  host.walk(".", [&](const FileInfo&) -> bool {
    throw UserError(detail::concat({"cannot export to '", printable(folder.native()), "': it is not empty"}));
  });
  try {
    const auto write = [&](std::span<const NewEntry> entries) { host.write(entries); };
    detail::restore_tree({write, std::filesystem::canonical(folder)}, tree, reader.contents, options);
  } catch (...) {
    for (const auto& entry : tree) {
      if (detail::parent_path(entry.path) == ".") detail::ignoring_errors([&] { host.remove(entry.path, true); });
    }
    if (is_new) std::filesystem::remove(folder, error);
    throw;
  }
}

PADDOCK_INLINE void Snapshots::verify(std::string_view id, const TransferOptions& options) const {
  const detail::SnapshotReader reader(*repository_, options.stop);
  detail::read_files(reader.load(id).tree, reader.contents, {}, options);
}

PADDOCK_INLINE Snapshot Snapshots::put_blob(std::string_view bytes, const std::stop_token& stop) const {
  return discards() ? Snapshot{} : repository_->put_blob(bytes, stop);
}

PADDOCK_INLINE std::string Snapshots::get_blob(std::string_view id) const { return repository_->get_blob(id); }

PADDOCK_INLINE std::vector<SnapshotInfo> Snapshots::list() const { return repository_->list(); }

PADDOCK_INLINE GarbageReport Snapshots::collect_garbage(const std::function<std::set<std::string>()>& keep,
                                                        const std::stop_token& stop) const {
  return repository_->collect_garbage(keep, stop);
}

}  // namespace paddock
