#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include <paddock/detail/store/folder_store.hpp>
#include <paddock/detail/store/objects.hpp>
#include <paddock/detail/store/record_format.hpp>
#include <paddock/detail/store/tree_codec.hpp>
#include <paddock/detail/workspace/ignore.hpp>
#include <paddock/sandbox/change.hpp>
#include <paddock/sandbox/path.hpp>

namespace paddock::detail {

/// The entry at a path, or nothing if the path does not exist.
using PathState = std::optional<TreeEntry>;

inline const TreeEntry* entry_of(const PathState& state) { return state ? &*state : nullptr; }
inline PathState state_of(const TreeEntry* entry) { return entry != nullptr ? PathState(*entry) : std::nullopt; }

/// A stored entry of kind `other` means that nothing is at the path.
inline PathState stored_state(const TreeEntry& entry) {
  return state_of(entry.kind == FileKind::other ? nullptr : &entry);
}

/// Gives `writer` the parts of a file that its store lacks.
inline void add_missing_parts(ObjectWriter& writer, const TreeEntry& file, const Contents& contents) {
  for (const Digest& part : file.parts) {
    if (!writer.has(part)) writer.add(part, contents(part));
  }
}

/// One change to the host, at a path of the workspace.
struct HostEdit {
  std::string path{};
  PathState before{};
  PathState after{};
  PathState base{};                   ///< The base of the next merge before the edit.
  PathState next_base{};              ///< The base of the next merge after the edit.
  std::optional<PathState> origin{};  ///< The baseline from which `base` was made, if that is known.
};

/// Records what `apply` and `undo` have done to the host for one workspace and its forks, with all the content that
/// they replaced or wrote. It contains no host paths. See docs/formats.md.
class ApplyLog {
 public:
  enum class Phase : std::uint8_t { idle, applying, undoing };
  enum class Access : std::uint8_t { read, write };

  /// The edits of one call of `apply` that have not been undone.
  struct Operation {
    std::map<std::string, HostEdit, PathOrder> edits{};
    std::vector<Branch> branches{};
    std::string name{};  ///< From ApplyOptions. It may be empty.

    /// An empty name, on either side, matches any.
    [[nodiscard]] bool belongs_to(std::string_view run) const { return run.empty() || name.empty() || name == run; }
  };

  /// For each path, the workspace's version that was last applied to the host. It is the base of the next merge.
  std::map<std::string, PathState, PathOrder> applied;
  /// For each path, the baseline from which the version in `applied` was made, if that is known.
  std::map<std::string, PathState, PathOrder> origins;
  std::vector<Operation> operations;
  Phase phase = Phase::idle;      ///< The phase in which the last call was interrupted.
  std::vector<HostEdit> pending;  ///< Edits that the interrupted call may have made.
  std::string mounted_snapshot;   ///< For a mounted folder, the snapshot that the log refers to.

  /// Nothing is stored if `folder` is empty or `access` is `read`. Write access waits for any other writer.
  ApplyLog(const std::filesystem::path& folder, Access access, const std::stop_token& stop) {
    if (folder.empty()) return;
    blobs_ = std::make_shared<FolderStore>(folder, FolderStore::Sync::always);
    objects_ = std::make_unique<ObjectStore>(blobs_);
    if (access == Access::write) {
      lock_ = blobs_->lock(SnapshotStore::Sharing::exclusive, stop);
      blobs_->remove_drafts();
      writer_ = std::make_unique<ObjectWriter>(*objects_);
    }
    stored_ = blobs_->get("log", 0, SnapshotStore::to_the_end).value_or("");
    if (stored_.empty()) return;
    decode(record_format.unwrap(stored_, concat({"the record of applied changes in ", blobs_->location()})));
    objects_->reload();
  }

  /// Fills `applied` from the list in WorkspaceNotes, unless the log has been stored before.
  void seed(const Tree& earlier) {
    if (!stored_.empty()) return;
    for (const TreeEntry& entry : earlier) applied.emplace(entry.path, stored_state(entry));
  }

  /// Null if it stores nothing.
  [[nodiscard]] ObjectSink sink() const { return writer_ ? writer_->sink() : nullptr; }

  /// Stores the parts of a file that it lacks.
  void keep(const PathState& state, const Contents& contents) const {
    if (writer_ && state) add_missing_parts(*writer_, *state, contents);
  }

  /// Null unless the path has been applied, and its origin is known.
  [[nodiscard]] const PathState* origin_of(const std::string& path) const {
    const auto found = origins.find(path);
    return found != origins.end() && applied.contains(path) ? &found->second : nullptr;
  }

  /// An origin's content is needed only for a merge, which fails safely without it.
  void set_origin(const std::string& path, PathState origin, const Contents& contents) {
    ignoring_errors([&] { keep(origin, contents); });
    origins[path] = std::move(origin);
  }

  /// Returns a lookup that tries the log's own content first, and then `others`, which may be null.
  [[nodiscard]] Contents contents_before(Contents others) const {
    return [this, others = std::move(others)](const Digest& part) {
      if (objects_ && objects_->has(part)) return objects_->get(part);
      if (!others) throw DamagedStoreError("the record of applied changes lacks a file's content");
      return others(part);
    };
  }

  /// Writes the log and syncs it to disk.
  void save() {
    if (!writer_) return;
    writer_->flush();
    std::string bytes = record_format.wrap(encode());
    if (bytes != stored_) blobs_->put("log", bytes);
    stored_ = std::move(bytes);
  }

  /// Records that a pending edit has left `result` on the host. `result` is the edit's `after`, or nothing if the edit
  /// stopped halfway.
  void note_done(const HostEdit& edit, const PathState& result) {
    const bool is_whole = result.has_value() == edit.after.has_value();
    applied[edit.path] = is_whole ? edit.next_base : result;
    auto& edits = operations.back().edits;
    if (phase == Phase::undoing && is_whole) {
      note_undone(edit.path);
    } else {
      edits.try_emplace(edit.path, edit).first->second.after = result;
    }
  }

  /// Drops the last operation's edit of `path`, if any. The base that it had replaced is back, and so is that origin.
  void note_undone(const std::string& path) {
    const auto undone = operations.back().edits.extract(path);
    if (undone && undone.mapped().origin) origins[path] = *undone.mapped().origin;
  }

 private:
  static constexpr RecordFormat record_format{"PDKAPLY"};

  enum Field : std::uint8_t {
    applied_field = 1,
    operations_field,
    phase_field,
    pending_field,
    snapshot_field,
    origins_field
  };

  static constexpr std::uint32_t edit_origin_field = 5;

  static protobuf::Writer encode_state(const PathState& state, std::string_view path) {
    return encode_entry(state.value_or(TreeEntry{.kind = FileKind::other}), path);
  }

  /// The log could have been tampered with, so its paths are validated like any other untrusted input.
  static std::pair<std::string, PathState> decode_state(const protobuf::Reader& message) {
    TreeEntry entry = decode_entry(message);
    if (path_fault(entry.path) != PathFault::none || normal_path(entry.path) != entry.path || entry.path == "." ||
        is_in_git_folder(entry.path)) {
      throw DamagedStoreError("the record of applied changes has a path that is not in the workspace");
    }
    return {entry.path, stored_state(entry)};
  }

  static protobuf::Writer encode_edit(const HostEdit& edit) {
    protobuf::Writer message;
    for (std::uint32_t field = 0; const PathState* state : {&edit.before, &edit.after, &edit.base, &edit.next_base}) {
      message.message(++field, encode_state(*state, edit.path));
    }
    if (edit.origin) message.message(edit_origin_field, encode_state(*edit.origin, edit.path));
    return message;
  }

  static HostEdit decode_edit(const protobuf::Reader& message) {
    HostEdit edit;
    for (std::uint32_t field = 0; PathState * state : {&edit.before, &edit.after, &edit.base, &edit.next_base}) {
      std::tie(edit.path, *state) = decode_state(message.message(++field));
    }
    for (const auto& origin : message.messages(edit_origin_field)) edit.origin.emplace(decode_state(origin).second);
    return edit;
  }

  [[nodiscard]] std::string encode() const {
    protobuf::Writer message;
    for (const auto& [path, state] : applied) message.message(applied_field, encode_state(state, path));
    for (const Operation& operation : operations) {
      protobuf::Writer one;
      for (const auto& edit : operation.edits) one.message(1, encode_edit(edit.second));
      for (const Branch& branch : operation.branches) {
        one.message(2, protobuf::Writer()
                           .bytes(1, branch.repository)
                           .bytes(2, branch.name)
                           .bytes(3, branch.commit)
                           .bytes(4, branch.previous_commit));
      }
      if (!operation.name.empty()) one.bytes(3, operation.name);
      message.message(operations_field, one);
    }
    for (const auto& [path, state] : origins) message.message(origins_field, encode_state(state, path));
    message.varint(phase_field, static_cast<std::uint64_t>(phase));
    for (const HostEdit& edit : pending) message.message(pending_field, encode_edit(edit));
    return message.bytes(snapshot_field, mounted_snapshot).str();
  }

  void decode(const std::string& body) {
    const protobuf::Reader message(body);
    for (const auto& state : message.messages(applied_field)) applied.insert(decode_state(state));
    for (const auto& state : message.messages(origins_field)) origins.insert(decode_state(state));
    for (const auto& one : message.messages(operations_field)) {
      Operation& operation = operations.emplace_back();
      operation.name = one.bytes(3);
      for (const auto& stored : one.messages(1)) {
        const HostEdit edit = decode_edit(stored);
        operation.edits.emplace(edit.path, edit);
      }
      for (const auto& branch : one.messages(2)) {
        operation.branches.push_back({.repository = std::string(branch.bytes(1)),
                                      .name = std::string(branch.bytes(2)),
                                      .commit = std::string(branch.bytes(3)),
                                      .previous_commit = std::string(branch.bytes(4))});
      }
    }
    for (const auto& edit : message.messages(pending_field)) pending.push_back(decode_edit(edit));
    const auto number = message.number(phase_field);
    if (number > static_cast<std::uint64_t>(Phase::undoing) ||
        (operations.empty() && (number != 0 || !pending.empty()))) {
      throw DamagedStoreError("the record of applied changes is inconsistent");
    }
    phase = static_cast<Phase>(number);
    mounted_snapshot = message.bytes(snapshot_field);
    if (origins.empty()) infer_origins();
  }

  /// An older record has no origins. Edits that each begin where the last one ended were made from the first one's
  /// base. What no such chain explains may be the user's, and so counts as part of the origin.
  void infer_origins() {
    std::map<std::string_view, const HostEdit*> latest;
    const auto origin_behind = [&](const std::string& path, const PathState& version) {
      const auto last = latest.find(path);
      const bool follows = last != latest.end() && same_content(entry_of(last->second->next_base), entry_of(version));
      return follows ? last->second->origin.value_or(version) : version;
    };
    for (Operation& operation : operations) {
      for (auto& [path, edit] : operation.edits) {
        if (!edit.origin) edit.origin.emplace(origin_behind(path, edit.base));
        latest[path] = &edit;
      }
    }
    for (const auto& [path, state] : applied) origins.emplace(path, origin_behind(path, state));
  }

  std::shared_ptr<FolderStore> blobs_;
  SnapshotStore::Hold lock_;
  std::unique_ptr<ObjectStore> objects_;
  std::unique_ptr<ObjectWriter> writer_;
  std::string stored_;
};

}  // namespace paddock::detail
