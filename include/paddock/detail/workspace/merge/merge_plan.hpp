#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <ranges>
#include <string>
#include <vector>

#include <paddock/detail/platform/files.hpp>
#include <paddock/detail/workspace/host_places.hpp>
#include <paddock/detail/workspace/merge/apply_log.hpp>
#include <paddock/detail/workspace/merge/line_merge.hpp>

namespace paddock::detail {

/// A host entry, with its content's digests. `keep` gets the content, and may be null.
inline TreeEntry read_host_entry(const HostPlace& place, const FileInfo& info, const ObjectSink& keep) {
  TreeEntry entry = to_tree_entry(info);
  if (!entry.is_file()) return entry;
  PartHasher hasher(keep);
  read_file_into(*place.folder, place.path, [&](std::string_view bytes) { hasher.update(bytes); });
  hasher.finish(entry);
  return entry;
}

/// A change from `base` to `target` that should be applied to the host. Either may be null.
struct WantedChange {
  std::string path{};
  HostPlace place{};
  const TreeEntry* base = nullptr;
  const TreeEntry* target = nullptr;
  /// An older state that the user may have restored, for example with `git checkout`. The change is then applied again.
  std::optional<const TreeEntry*> original{};
  std::string moved_to{};  ///< The file is removed only if this path can be written.
};

/// A HostEdit, with what it takes to carry it out.
struct PlannedEdit : HostEdit {
  HostPlace place{};
  std::optional<FileInfo> host{};
  std::string nearest_folder = ".";  ///< The deepest ancestor that exists on the host.
  std::optional<std::string> merged{};
  bool has_markers = false;
  std::string moved_to{};
  bool is_implied = false;  ///< Whether it is a folder that is created or removed only because another edit needs that.

  /// Returns whether the edit removes a host folder. An edit that keeps the folder only changes its mode.
  [[nodiscard]] bool removes_folder() const {
    return host && host->kind == FileKind::directory && !(after && after->is_folder());
  }
};

/// Plans a three-way merge into the host's files. It does not modify them.
class MergePlan {
 public:
  /// Whether modes come from a sandbox, and so are not trusted, or from the host's own past.
  enum class Modes : std::uint8_t { from_sandbox, exact };

  MergePlan(Contents contents, Modes modes, Overlaps overlaps = Overlaps::fail)
      : contents_(std::move(contents)), modes_(modes), overlaps_(overlaps) {}

  std::map<std::string, PlannedEdit, PathOrder> edits;
  std::vector<std::string> satisfied;  ///< Paths that need no edit.
  std::vector<Conflict> conflicts;
  std::set<HostPlace> locked;  ///< Folders that an undo changes, and whose modes keep their owner from writing in them.
  std::vector<LeftOut> kept;   ///< Folders that are not removed because they contain host-only files.

  /// Changes must be added in PathOrder.
  void add(const WantedChange& change) {
    if (const auto other = claimed_.find(change.place); other != claimed_.end()) {
      if (same_content(other->second, change.target)) return;
      return conflicts.push_back({change.path, "another copy of it in the workspace was changed too"});
    }
    PlannedEdit edit{{.path = change.path, .base = state_of(change.base), .next_base = state_of(change.target)},
                     change.place};
    edit.moved_to = change.moved_to;
    if (change.original) edit.origin.emplace(state_of(*change.original));
    std::optional<std::string> conflict = examine(edit);
    if (!conflict) conflict = decide(change, edit);
    const bool is_unchanged = same_content(change.base, change.target) && same_mode(change.base, change.target);
    if (conflict && is_unchanged)
      return satisfied.push_back(change.path);  // a person may go on editing what was applied
    const bool needs_edit = !same_content(entry_of(edit.before), entry_of(edit.after)) ||
                            !same_mode(entry_of(edit.before), entry_of(edit.after));
    if (!conflict && needs_edit && !may_write(edit)) conflict = "its folder on the host cannot be written";
    if (conflict) return conflicts.push_back({change.path, std::move(*conflict)});
    claimed_.emplace(change.place, change.target);
    if (!needs_edit) return satisfied.push_back(change.path);
    if (modes_ == Modes::exact && edit.before && edit.before->is_folder() && (edit.before->mode & 0700U) != 0700U) {
      locked.insert(change.place);
    }
    edits.emplace(change.path, std::move(edit));
  }

  /// Resolves the dependencies between edits.
  void finish() {
    drop_where([&](const PlannedEdit& edit) { return lacks_folder(edit); });
    drop_where([&](const PlannedEdit& edit) { return blocked_folder(edit); });
    // If the target of a move cannot be written, removing its source would lose the file.
    std::set<std::string> refused;
    for (const Conflict& conflict : conflicts) refused.insert(conflict.path);
    drop_where([&](const PlannedEdit& edit) -> std::optional<std::string> {
      if (!refused.contains(edit.moved_to)) return std::nullopt;
      return concat({"it was moved to '", printable(edit.moved_to), "', which cannot be written"});
    });
    drop_where([&](const PlannedEdit& edit) { return blocked_folder(edit); });
    keep_folders_with_content();
    add_implied_folders();
    std::ranges::sort(conflicts, PathOrder{}, &Conflict::path);
  }

 private:
  /// A sandbox cannot change the mode of a folder that exists on the host.
  [[nodiscard]] bool same_mode(const TreeEntry* a, const TreeEntry* b) const {
    return a == nullptr || b == nullptr || a->mode == b->mode || (a->is_folder() && modes_ == Modes::from_sandbox);
  }

  /// Reads the host's state into `edit`. Returns a conflict if a file or a symlink blocks the path.
  [[nodiscard]] std::optional<std::string> examine(PlannedEdit& edit) const {
    const auto& [folder, path] = edit.place;
    try {
      for (auto slash = path.find('/'); slash != std::string::npos; slash = path.find('/', slash + 1)) {
        const HostPlace outer{folder, path.substr(0, slash)};
        const auto info = folder->stat(outer.path);
        if (!info || (info->kind != FileKind::directory && claimed_.contains(outer))) return std::nullopt;
        if (info->kind != FileKind::directory) {
          const auto* kind = info->kind == FileKind::symlink ? "a symbolic link" : "a file";
          return concat({"on the host, '", printable(outer.path), "' is ", kind, ", not a folder"});
        }
        edit.nearest_folder = outer.path;
      }
      edit.host = folder->stat(path);
      if (edit.host) edit.before = read_host_entry(edit.place, *edit.host, {});
      return std::nullopt;
    } catch (const SandboxError& error) {
      return concat({"on the host, paddock ", error.what()});
    }
  }

  /// The host's mode, with the bits that the change altered.
  [[nodiscard]] std::uint32_t mode_for(const TreeEntry* base, const TreeEntry* host, const TreeEntry& target) const {
    const std::uint32_t wanted = modes_ == Modes::exact ? target.mode : target.mode & 0775U;
    if (target.is_folder() && modes_ == Modes::from_sandbox) return wanted | 0700U;
    if (host == nullptr || host->kind != target.kind) return wanted;
    if (base == nullptr || base->kind != target.kind) return host->mode;
    // A file that a command recreates loses these bits to the sandbox's umask, which is not an intended change.
    constexpr std::uint32_t masked = 0022;
    if (modes_ == Modes::from_sandbox && (base->mode & ~masked) == target.mode) return host->mode;
    const std::uint32_t altered = base->mode ^ target.mode;
    return (host->mode & ~altered) | (wanted & altered);
  }

  [[nodiscard]] static std::string host_text(const PlannedEdit& edit) {
    std::string text;
    read_file_into(*edit.place.folder, edit.place.path, [&](std::string_view bytes) { text += bytes; });
    return text;
  }

  /// Returns whether the user has reverted everything that was applied to this path.
  [[nodiscard]] bool was_reverted(const WantedChange& change, const PlannedEdit& edit) const {
    const TreeEntry* original = *change.original;
    if (same_content(entry_of(edit.before), original)) return true;
    if (same_content(change.base, original)) return false;
    std::string on_host;
    MergeResult result = MergeFailure{};
    ignoring_errors([&] {
      result = merge_files(
          {change.base, entry_of(edit.before), original}, [&] { return read_entry(*change.base, contents_); },
          [&] { return std::string_view(on_host = host_text(edit)); },
          [&] { return read_entry(*original, contents_); });
    });
    const auto* text = std::get_if<std::string>(&result);
    return text != nullptr && *text == on_host;
  }

  /// Sets `edit.after`, or says why there is a conflict.
  [[nodiscard]] std::optional<std::string> decide(const WantedChange& change, PlannedEdit& edit) const {
    const TreeEntry* host = entry_of(edit.before);
    const TreeEntry* base = change.base;
    if (!same_content(host, base) && change.original && was_reverted(change, edit)) base = *change.original;
    edit.base = state_of(base);
    edit.after = state_of(change.target);
    // An interrupted call may have removed a folder that a file was about to replace, or the reverse.
    const bool is_halfway =
        host == nullptr && base != nullptr && edit.after && base->is_folder() != edit.after->is_folder();
    if (!same_content(host, base) && !same_content(host, change.target) && !is_halfway) {
      if (auto conflict = merge(base, change.target, edit)) return conflict;
    }
    if (!edit.after) return std::nullopt;
    edit.after->mode = mode_for(base, host, *change.target);
    edit.after->target = edit.after->kind == FileKind::symlink ? portable_target(*edit.after) : "";
    edit.after->rooted = false;
    return std::nullopt;
  }

  [[nodiscard]] std::optional<std::string> merge(const TreeEntry* base, const TreeEntry* target,
                                                 PlannedEdit& edit) const {
    const TreeEntry* host = entry_of(edit.before);
    if (host == nullptr) return "it was removed on the host";
    if (host->kind == FileKind::symlink) return "it is a symbolic link on the host";
    if (base == nullptr) return "it exists on the host too";
    if (same_content(base, target) && same_mode(base, target)) return "it was changed on the host";
    const auto read_host = [&] { return host_text(edit); };
    MergeResult result;
    try {
      const auto read_base = [&] { return read_entry(*base, contents_); };
      const auto read_target = [&] { return read_entry(*target, contents_); };
      result = merge_files({base, host, target}, read_base, read_host, read_target);
      edit.has_markers = overlaps_ == Overlaps::mark && std::holds_alternative<MergeFailure>(result);
      if (edit.has_markers) result = merge_files({base, host, target}, read_base, read_host, read_target, overlaps_);
    } catch (const DamagedStoreError&) {
      result = MergeFailure{"the version that was applied before is no longer available"};
    }
    if (const auto* failure = std::get_if<MergeFailure>(&result)) {
      return concat({"it was changed on the host", failure->reason.empty() ? "" : ", and ", failure->reason});
    }
    edit.merged = std::get<std::string>(std::move(result));
    edit.after = entry_with_content(*target, *edit.merged, {});
    return std::nullopt;
  }

  /// This is checked in advance, because a failure midway could remove the source of a move without writing its target.
  [[nodiscard]] bool may_write(const PlannedEdit& edit) const {
    if (locked.contains({edit.place.folder, edit.nearest_folder})) return true;
    const Fd folder = edit.place.folder->open(edit.nearest_folder, Open::path | Open::directory);
    return folder && os::can_change_folder(folder);
  }

  template <std::invocable<const PlannedEdit&> ConflictOf>
  void drop_where(ConflictOf conflict_of) {
    std::erase_if(edits, [&](const auto& entry) {
      auto conflict = conflict_of(entry.second);
      if (!conflict) return false;
      claimed_.erase(entry.second.place);
      conflicts.push_back({entry.first, std::move(*conflict)});
      return true;
    });
  }

  /// Two copies of one host folder may disagree about what is a folder.
  [[nodiscard]] std::optional<std::string> lacks_folder(const PlannedEdit& edit) const {
    for (auto outer = parent_path(edit.place.path); edit.after && outer != "."; outer = parent_path(outer)) {
      const auto claim = claimed_.find({edit.place.folder, std::string(outer)});
      if (claim == claimed_.end() || claim->second == nullptr || claim->second->is_folder()) continue;
      return concat({"another copy makes '", printable(outer), "' a file or a symbolic link"});
    }
    return std::nullopt;
  }

  /// A file can replace a folder only if all the folder's files are being removed.
  [[nodiscard]] std::optional<std::string> blocked_folder(const PlannedEdit& edit) const {
    if (!edit.removes_folder() || !edit.after) return std::nullopt;
    std::optional<std::string> conflict;
    edit.place.folder->walk(edit.place.path, [&](const FileInfo& info) {
      const bool is_plain_folder = info.kind == FileKind::directory && !info.unlistable && !is_in_git_folder(info.path);
      if (!conflict && !is_plain_folder && !claimed_.contains({edit.place.folder, info.path})) {
        conflict = concat({"on the host it is a folder that holds '", printable(info.path), "'"});
      }
      return !conflict;
    });
    return conflict;
  }

  /// Inner folders come first, so each looks only at its own entries.
  void keep_folders_with_content() {
    std::set<HostPlace> staying;
    std::vector<std::string> dropped;
    for (const auto& [path, edit] : std::views::reverse(edits)) {
      if (!edit.removes_folder() || edit.after) continue;
      const auto* folder = edit.place.folder;
      std::string own;
      bool stays = false;
      folder->walk(edit.place.path, [&](const FileInfo& info) {
        const HostPlace inner{folder, info.path};
        if (!claimed_.contains(inner)) own = info.name();
        stays = stays || !own.empty() || staying.contains(inner);
        return false;
      });
      if (!stays) continue;
      staying.insert(edit.place);
      dropped.push_back(path);
      if (!own.empty()) {
        kept.push_back(
            {path, LeftOut::Reason::kept, concat({"the folder stays, since it holds '", printable(own), "'"})});
      }
    }
    for (const std::string& path : dropped) edits.erase(path);
  }

  /// Adds an edit for every folder that is created or removed, so that `undo` can revert it.
  void add_implied_folders() {
    std::vector<PlannedEdit> implied;
    for (const auto& entry : edits) {
      const PlannedEdit& edit = entry.second;
      const auto add = [&](const std::string& path, std::string_view inner) -> PlannedEdit* {
        const HostPlace place{edit.place.folder, std::string(inner)};
        if (!claimed_.emplace(place, nullptr).second) return nullptr;
        PlannedEdit& made = implied.emplace_back(PlannedEdit{{.path = path}, place});
        made.is_implied = true;
        return &made;
      };
      if (!edit.after) continue;
      auto path = parent_path(edit.path);
      for (auto outer = parent_path(edit.place.path); outer != edit.nearest_folder && path != ".";) {
        if (PlannedEdit* made = add(std::string(path), outer)) {
          made->after = made->next_base = TreeEntry{.path = made->path, .kind = FileKind::directory, .mode = 0755};
          made->nearest_folder = edit.nearest_folder;
        }
        outer = parent_path(outer);
        path = parent_path(path);
      }
      if (!edit.removes_folder()) continue;
      edit.place.folder->walk(edit.place.path, [&](const FileInfo& info) {
        if (PlannedEdit* made = add(join_path(edit.path, relative_path(info.path, edit.place.path)), info.path)) {
          made->host = info;
          made->before = to_tree_entry(info);
          made->nearest_folder = parent_path(info.path);
        }
        return true;
      });
    }
    for (PlannedEdit& edit : implied) edits.emplace(edit.path, edit);
  }

  Contents contents_;
  Modes modes_;
  Overlaps overlaps_;
  std::map<HostPlace, const TreeEntry*> claimed_;  ///< What each place will hold, or holds already.
};

}  // namespace paddock::detail
