#pragma once

#include <paddock/sandbox/snapshots.hpp>

#include <paddock/detail/store/no_snapshot_store.hpp>
#include <paddock/detail/store/repository.hpp>
#include <paddock/detail/workspace/cache/kept_tree.hpp>
#include <paddock/detail/workspace/credentials/credential_search.hpp>
#include <paddock/detail/workspace/credentials/mounted_credentials.hpp>
#include <paddock/detail/workspace/credentials/stubs.hpp>
#include <paddock/detail/workspace/git/git_refs.hpp>
#include <paddock/detail/workspace/git/mounted_git.hpp>
#include <paddock/detail/workspace/git/stored_git_folders.hpp>
#include <paddock/detail/workspace/host_folder.hpp>
#include <paddock/detail/workspace/merge/git_patch.hpp>
#include <paddock/detail/workspace/merge/write_back.hpp>
#include <paddock/detail/workspace/open_for_run.hpp>
#include <paddock/detail/workspace/overlay/open_snapshot.hpp>
#include <paddock/detail/workspace/restore_workspace.hpp>
#include <paddock/detail/workspace/snapshot_reader.hpp>
#include <paddock/detail/workspace/start_workspace.hpp>
#include <paddock/detail/workspace/tree_writer.hpp>
#include <paddock/sandbox/workspace.hpp>

namespace paddock {
namespace detail {

PADDOCK_INLINE Repository& repository_in(const Snapshots& snapshots) { return *snapshots.repository_; }

/// A cache holds files in clear, so an encrypted store does without one.
inline std::optional<WorkspaceCache> cache_beside(Repository& repository, const std::optional<WorkspaceCache>& cache) {
  return can_hold_baselines(repository) && !repository.is_encrypted() ? cache : std::nullopt;
}

PADDOCK_INLINE void rejoin_store(const Session& session, const Snapshots& snapshots,
                                 const std::optional<WorkspaceCache>& cache, const std::stop_token& stop) {
  LockedWorkspace workspace(session);
  const std::shared_ptr<Repository>& repository = snapshots.repository_;
  if (const auto usable = cache_beside(*repository, cache)) use_cache(workspace, *usable);
  if (workspace.notes().snapshot.empty() || workspace.linked_baseline() || snapshots.discards()) return;
  const auto use = repository->use(Repository::Purpose::read, stop);
  link_baseline(workspace, repository, workspace.notes().snapshot);
}

inline Session open_snapshot(SnapshotOpening opening, bool may_write_base) {
  opening.options.cache = cache_beside(*opening.repository, opening.options.cache);
  return opening.open(may_write_base);
}

PADDOCK_INLINE Session open_for_run(const Snapshots& snapshots, const AnySandboxClient& client, std::string_view id,
                                    const ManifestSpec& manifest, const RestoreOptions& options, bool is_fork) {
  const std::shared_ptr<Repository> repository(std::make_shared<Snapshots>(snapshots), &repository_in(snapshots));
  return open_snapshot({repository, client, id, manifest, options}, is_fork);
}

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
  return detail::take_snapshot(workspace, *repository_, use, writer, options);
}

PADDOCK_INLINE Session Snapshots::start(const AnySandboxClient& client, const ManifestSpec& manifest,
                                        const StartOptions& options) const {
  const TransferOptions transfer{options.stop, options.progress};
  if (!detail::can_hold_baselines(*repository_) || manifest.entries.empty()) {
    Session session = open_sandbox(client, manifest, transfer);
    take(session, transfer);
    return session;
  }
  const auto cache = detail::cache_beside(*repository_, options.cache);
  return detail::create_with_cache(client, manifest, cache, options.stop, [&](auto& workspace, bool has_tree) {
    detail::start_workspace(workspace, repository_, has_tree, cache.has_value(), transfer);
  });
}

PADDOCK_INLINE Session Snapshots::open(const AnySandboxClient& client, std::string_view id,
                                       const ManifestSpec& manifest, const RestoreOptions& options) const {
  const auto place = options.cache ? detail::BaselinePlace::store : detail::BaselinePlace::sandbox;
  return detail::open_snapshot({repository_, client, id, manifest, options, place}, true);
}

PADDOCK_INLINE Session Snapshots::fork(const Session& session, const AnySandboxClient& client,
                                       const TransferOptions& options) const {
  if (const auto* mount = detail::root_mount(session.manifest()); mount != nullptr && mount->writable) {
    throw UserError("a workspace that is a mounted folder cannot be forked; open its snapshot with another manifest");
  }
  if (discards()) throw UserError("a fork needs a snapshot store that keeps what it is given");
  const Snapshot snapshot = take(session, options);
  const auto cache = detail::cache_beside(*repository_, detail::LockedWorkspace(session).cache());
  const RestoreOptions how{.stop = options.stop, .progress = options.progress, .cache = cache};
  Session child = detail::SnapshotOpening{repository_, client, snapshot.id, session.manifest(), how}.fork(session);

  const detail::LockedWorkspace from(session);
  detail::LockedWorkspace to(child);
  detail::WorkspaceNotes notes = from.notes();
  notes.reserved.add(to.notes().reserved);
  notes.gaps = from.gaps();
  for (detail::Gap& gap : notes.gaps) {
    if (gap.kind == detail::Gap::Kind::whole) gap.kind = detail::Gap::Kind::partial;
  }
  detail::inherit_baseline(from, to, std::move(notes), options);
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
  const detail::SnapshotRecord start = repository_->load(id);
  detail::ObjectWriter writer(workspace.baseline_objects());
  detail::WorkspaceNotes notes = workspace.notes();
  notes.reserved.add(start.reserved);
  detail::save_with_baseline(workspace, std::move(notes), repository_, start, detail::BaselinePlace::sandbox, writer,
                             options);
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
  summary.changes = detail::with_reverted_changes(comparison, options.record, options.name);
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

PADDOCK_INLINE std::uint64_t clear_cache(const WorkspaceCache& cache) {
  return detail::os::exists(cache.folder) ? detail::CacheFolder(cache).clear() : 0;
}

}  // namespace paddock
