#pragma once

#include <paddock/detail/workspace/locked_workspace.hpp>

#include <paddock/detail/sandbox/session_paths.hpp>
#include <paddock/detail/store/folder_store.hpp>
#include <paddock/detail/store/record_format.hpp>
#include <paddock/detail/workspace/credentials/mounted_credentials.hpp>
#include <paddock/detail/workspace/ignore.hpp>
#include <paddock/detail/workspace/overlay/workspace_overlay.hpp>
#include <paddock/detail/workspace/tracking/tracker_record.hpp>

namespace paddock::detail {
namespace stored_notes {

inline constexpr RecordFormat record_format{"PDKNOTE"};

enum Field : std::uint8_t { baseline = 1, applied, reserved, ephemeral, added, revisions, gaps, withheld, snapshot };

inline std::string encode(const WorkspaceNotes& notes) {
  protobuf::Writer message;
  message.bytes(baseline, join_digests(notes.baseline));
  for (const auto& entry : notes.applied) message.message(applied, encode_entry(entry, entry.path));
  encode_subtrees(message, reserved, notes.reserved);
  encode_subtrees(message, ephemeral, notes.ephemeral);
  encode_subtrees(message, added, notes.added);
  encode_subtrees(message, withheld, notes.withheld);
  for (const auto& [path, commit] : notes.revisions) {
    message.message(revisions, protobuf::Writer().bytes(1, path).bytes(2, commit));
  }
  encode_gaps(message, gaps, notes.gaps);
  if (!notes.snapshot.empty()) message.bytes(snapshot, notes.snapshot);
  return record_format.wrap(message.str());
}

inline WorkspaceNotes decode(std::string_view bytes) {
  const std::string body = record_format.unwrap(bytes, "the record of the sandbox's baseline");
  const protobuf::Reader message(body);
  WorkspaceNotes notes;
  notes.baseline = split_digests(message.bytes(baseline));
  for (const auto& entry : message.messages(applied)) notes.applied.push_back(decode_entry(entry));
  notes.reserved = decode_subtrees(message, reserved);
  notes.ephemeral = decode_subtrees(message, ephemeral);
  notes.added = decode_subtrees(message, added);
  notes.withheld = decode_subtrees(message, withheld);
  for (const auto& row : message.messages(revisions)) notes.revisions.emplace(row.bytes(1), row.bytes(2));
  notes.gaps = decode_gaps(message, gaps);
  notes.snapshot = message.bytes(snapshot);
  return notes;
}

}  // namespace stored_notes

PADDOCK_INLINE Subtrees left_out_by(const ManifestSpec& manifest) {
  Subtrees left_out;
  for (const auto& entry : manifest.entries) {
    const bool is_inner_mount = std::holds_alternative<source::Mount>(entry.source) && entry.path != ".";
    if (entry.options.ephemeral || is_inner_mount) left_out.add(entry.path);
  }
  for (const auto& subtree : manifest.policy.denied) left_out.add(subtree);
  return left_out;
}

PADDOCK_INLINE Subtrees unchangeable_by(const ManifestSpec& manifest) {
  Subtrees unchangeable = left_out_by(manifest);
  for (const auto& subtree : manifest.policy.read_only) unchangeable.add(subtree);
  if (const auto* mount = root_mount(manifest); mount != nullptr && !mount->writable) unchangeable.add(".");
  return unchangeable;
}

PADDOCK_INLINE const source::Mount* root_mount(const ManifestSpec& manifest) {
  const bool has_root = !manifest.entries.empty() && manifest.entries.front().path == ".";
  return has_root ? std::get_if<source::Mount>(&manifest.entries.front().source) : nullptr;
}

PADDOCK_INLINE bool belongs_in_baseline(const TreeEntry& entry) {
  return !is_in_git_folder(parent_path(entry.path)) || GitIgnores::reads(entry);
}

PADDOCK_INLINE LockedWorkspace::LockedWorkspace(const Session& session)
    : session_(session), shared_(workspace_of(session)), state_(&shared_->baseline), lock_(state_->mutex) {
  if (state_->objects) return;
  state_->blobs = std::make_shared<FolderStore>(private_folder() / "baseline", FolderStore::Sync::never);
  auto objects = std::make_unique<ObjectStore>(state_->blobs);
  if (const auto stored = state_->blobs->get("notes", 0, SnapshotStore::to_the_end)) {
    state_->notes = stored_notes::decode(*stored);
    objects->reload();
  }
  state_->objects = std::move(objects);
}

PADDOCK_INLINE void LockedWorkspace::save(WorkspaceNotes notes) {
  state_->blobs->put("notes", stored_notes::encode(notes));
  state_->notes = std::move(notes);
}

PADDOCK_INLINE Subtrees LockedWorkspace::left_out() const {
  Subtrees left_out = left_out_by(session_.manifest()).add(notes().ephemeral);
  for (std::string& path : withheld_in_mounts(session_)) left_out.add(std::move(path));
  // The target of a denied symlink is not copied, but it is present in a mounted folder.
  if (root_mount(session_.manifest()) != nullptr && !session_.manifest().policy.denied.empty()) {
    Protection protection = SessionPaths(session_.driver(), session_.manifest()).protection();
    for (std::string& path : protection.targets.denied) left_out.add(std::move(path));
  }
  return left_out;
}

/// The record only saves reads, so one that is missing or damaged does no harm.
PADDOCK_INLINE void LockedWorkspace::recall_entries() {
  const auto mounted = overlay_of(session_.driver());
  const auto files = mounted ? std::filesystem::path(mounted->path()) : session_.driver().identity().host_path;
  const auto& holder = mounted ? mounted->base()->path() : private_folder();
  const Fd record = files ? os::open(holder / tracker_record::file_name, Open::no_block) : Fd();
  const auto stored = os::status(record);
  const auto root =
      stored && stored->is_file() && stored->size <= limits::tree_listing_bytes ? os::status(*files) : std::nullopt;
  if (!root) return;
  std::string bytes(stored->size, '\0');
  bytes.resize(os::read(record, bytes).value_or(0));
  ignoring_errors([&] {
    tracker_record::recall(std::move(bytes), root->device, tracker());
    if (mounted) tracker().scanner().start_from_base(left_out());
  });
}

PADDOCK_INLINE void LockedWorkspace::walk(const std::stop_token& stop) {
  if (tracker().entries().size() == 0 && tracker().scanner().walks() == 0) recall_entries();
  // The user may put a credential file into a mounted folder during the walk.
  for (Subtrees unseen = left_out();;) {
    tracker().refresh(session_.driver(), unseen, unlocker_, stop);
    const auto is_unseen = [&](const std::string& path) { return unseen.hold(path); };
    if (std::ranges::all_of(withheld_in_mounts(session_), is_unseen)) break;
    unseen = left_out();
  }
  const auto is_filled = [&](const Gap& gap) { return tracker().has_leaf(gap.path); };
  if (std::ranges::none_of(notes().gaps, is_filled)) return;
  WorkspaceNotes updated = notes();
  std::erase_if(updated.gaps, is_filled);
  save(std::move(updated));
}

PADDOCK_INLINE std::vector<Gap> LockedWorkspace::gaps() const {
  std::vector<Gap> gaps = tracker().gaps();
  gaps.insert(gaps.end(), notes().gaps.begin(), notes().gaps.end());
  return gaps;
}

PADDOCK_INLINE void LockedWorkspace::hash(const ChangeTracker::Selector& selected, const TransferOptions& options) {
  tracker().read(session_.driver(), selected, {}, unlocker_, options);
}

PADDOCK_INLINE void LockedWorkspace::capture(const ChangeTracker::Selector& selected, ObjectWriter& writer,
                                             const TransferOptions& options, const SnapshotStore* store,
                                             ChangeTracker::Among among) {
  // What the harness uploaded to a remote sandbox need not be downloaded again.
  const bool is_remote = !session_.driver().identity().host_path;
  const std::function obtain = [&](const Digest& part) {
    if (writer.has(part)) return true;
    if (!is_remote || !baseline_objects().has(part)) return false;
    throw_if_stopped(options.stop);
    writer.add(part, baseline_objects().get(part));
    return true;
  };
  const auto must_read = [&](const TreeEntry& file) {
    return selected(file) && (file.is_unread() || !all_parts(file, obtain));
  };
  const ChangeTracker::Destination destination{writer.sink(),
                                               [&] { return store != nullptr ? store->free_bytes() : std::nullopt; },
                                               [&](const Digest& part) { return writer.has(part); }};
  tracker().read(session_.driver(), must_read, destination, unlocker_, options, among);
}

PADDOCK_INLINE Contents LockedWorkspace::baseline_contents() const {
  return [state = state_](const Digest& digest) {
    if (state->notes.snapshot.empty() || state->objects->has(digest)) return state->objects->get(digest);
    if (state->snapshot_contents) return state->snapshot_contents(digest);
    throw UserError(concat({"the sandbox's baseline is the snapshot ", printable(state->notes.snapshot),
                            " in its run's store. Resume the run, or give that id to Snapshots::set_baseline"}));
  };
}

/// Drops what no diff needs.
inline Tree as_baseline(Tree tree) {
  std::erase_if(tree, [](const TreeEntry& entry) { return !entry.is_folder() && !belongs_in_baseline(entry); });
  for (auto& entry : tree) {
    if (entry.is_hard_link()) entry.target.clear();
  }
  return tree;
}

PADDOCK_INLINE Tree LockedWorkspace::baseline() const {
  return as_baseline(load_tree(notes().baseline, baseline_contents()));
}

PADDOCK_INLINE Listing LockedWorkspace::store_baseline(Tree tree, ObjectWriter& writer) {
  Listing listing = store_tree(as_baseline(std::move(tree)), writer.sink());
  writer.flush();
  return listing;
}

}  // namespace paddock::detail
