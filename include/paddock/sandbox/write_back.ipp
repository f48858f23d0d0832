#pragma once

#include <paddock/sandbox/write_back.hpp>

#include <fcntl.h>
#include <unistd.h>

#include <ranges>

#include <paddock/sandbox/host_places.hpp>
#include <paddock/sandbox/ignore.hpp>

namespace paddock::detail {

/// One call of `write_back`. It checks everything, then writes drafts, and only then touches the user's files.
class WriteBack {
 public:
  WriteBack(const Comparison& comparison, const ManifestSpec& manifest, const Tree& applied, ApplyOptions options)
      : comparison_(comparison), places_(manifest), options_(std::move(options)) {
    for (const auto& entry : applied) applied_.emplace(entry.path, entry);
    report_.ignored = comparison.ignored();
  }
  WriteBack(const WriteBack&) = delete;
  WriteBack& operator=(const WriteBack&) = delete;

  ~WriteBack() {
    for (const auto& step : steps_) {
      if (!step.draft.empty()) ignoring_errors([&] { step.place.folder->remove(step.draft, false); });
    }
  }

  ApplyReport run(const Subtrees& added) {
    for (const auto& [path, difference] : candidates()) {
      throw_if_stopped(options_.stop);
      const auto place = added.hold(path) ? std::nullopt : places_.find(path, difference.after);
      if (place) {
        plan({.path = path, .difference = difference, .place = *place});
      } else {
        note(places_.is_mounted(path) ? report_.already_there : report_.unplaced, path, difference);
      }
    }
    std::erase_if(steps_,
                  [&](Step& step) { return !has_its_folders(step) || !can_replace_folder(step) || !may_write(step); });
    refuse_conflicts();
    for (auto& step : steps_) write_draft(step);
    for (const auto& step : steps_) check_untouched(step);
    commit();
    return std::move(report_);
  }

  [[nodiscard]] Tree applied() const {
    Tree tree;
    for (const auto& [path, entry] : applied_) tree.push_back(entry);
    return tree;
  }

 private:
  struct Step {
    std::string path;
    Difference difference;
    HostPlace place;
    std::optional<FileInfo> host{};
    std::string nearest_folder = ".";  ///< Of those on the way that exist on the host.
    std::uint32_t mode = 0;
    std::string draft{};
    std::vector<std::string> inner_folders{};  ///< Of a folder that gives way to a file.

    [[nodiscard]] bool host_is_folder() const { return host && host->kind == FileKind::directory; }
  };

  /// The differences, and what was applied earlier but has since gone back to the baseline.
  [[nodiscard]] std::map<std::string, Difference, PathOrder> candidates() const {
    std::map<std::string, Difference, PathOrder> all;
    for (const auto& difference : comparison_.differences()) all.emplace(difference.path(), difference);
    for (const auto& [path, entry] : applied_) {
      const Difference difference{find_entry(comparison_.before(), path), find_entry(comparison_.after(), path)};
      if (comparison_.covers(path) && same_content(difference.before, difference.after)) all.emplace(path, difference);
    }
    return all;
  }

  void note(std::vector<Change>& list, const std::string& path, const Difference& difference) const {
    const bool differs = std::ranges::binary_search(comparison_.differences(), path, PathOrder{}, &Difference::path);
    if (differs && comparison_.is_listed(difference)) list.push_back(difference.change());
  }

  void conflict(const Step& step, std::string reason) { report_.conflicts.push_back({step.path, std::move(reason)}); }

  /// Fills in what the host has. If a file or a link is in the way, says so.
  [[nodiscard]] std::optional<std::string> examine(Step& step) const {
    const auto& [folder, path] = step.place;
    for (auto slash = path.find('/'); slash != std::string::npos; slash = path.find('/', slash + 1)) {
      const HostPlace outer{folder, path.substr(0, slash)};
      const auto info = folder->stat(outer.path);
      if (!info || (info->kind != FileKind::directory && claimed_.contains(outer))) return std::nullopt;
      if (info->kind != FileKind::directory) {
        const auto* kind = info->kind == FileKind::symlink ? "a symbolic link" : "a file";
        return concat({"on the host, '", printable(outer.path), "' is ", kind, ", not a folder"});
      }
      step.nearest_folder = outer.path;
    }
    step.host = folder->stat(path);
    return std::nullopt;
  }

  [[nodiscard]] static std::optional<TreeEntry> read_host(const Step& step) {
    if (!step.host) return std::nullopt;
    TreeEntry entry = to_tree_entry(*step.host);
    if (!entry.is_file()) return entry;
    const ObjectSink drop;
    PartHasher hasher(drop);
    step.place.folder->read({&step.place.path, 1}, [&](std::size_t, const FileInfo&, const ByteSource& content) {
      content([&](std::string_view bytes) { hasher.update(bytes); });
    });
    hasher.finish(entry);
    return entry;
  }

  void plan(Step step) {
    const auto [base, now] = step.difference;
    if (const auto other = claimed_.find(step.place); other != claimed_.end()) {
      if (!same_content(other->second, now)) conflict(step, "another copy of it in the workspace was changed too");
      return;
    }
    const auto obstacle = examine(step);
    const auto host = read_host(step);
    const auto host_has = [&](const TreeEntry* entry) { return same_content(host ? &*host : nullptr, entry); };
    const auto record = applied_.find(step.path);
    const bool was_applied = record != applied_.end();
    const TreeEntry* last = was_applied && record->second.kind != FileKind::other ? &record->second : nullptr;

    const bool host_has_last = was_applied && host_has(last);
    const bool is_expected = host_has_last || host_has(base);
    if (obstacle || (!is_expected && !host_has(now))) {
      // A person may go on editing what was applied.
      if (was_applied && same_content(last, now)) return note(report_.already_there, step.path, step.difference);
      return conflict(step, obstacle                          ? *obstacle
                            : !host                           ? "it was removed on the host"
                            : host->kind == FileKind::symlink ? "it is a symbolic link on the host"
                            : base == nullptr && !was_applied ? "it exists on the host too"
                                                              : "it was changed on the host");
    }

    claimed_.emplace(step.place, now);
    const TreeEntry* expected = host_has_last ? last : base;
    const bool is_file = now != nullptr && now->is_file();
    // A file that a command writes anew loses these bits to the sandbox's umask, which nobody meant.
    constexpr std::uint32_t masked = 0022;
    const bool keeps_mode = is_file && host && host->is_file() &&
                            (!is_expected || expected->mode == now->mode || (expected->mode & ~masked) == now->mode);
    if (now != nullptr) step.mode = keeps_mode ? host->mode : now->mode & 0775U;
    if (host_has(now) && (!is_file || host->mode == step.mode)) {
      applied_[step.path] = applied_entry(step.path, now);
      return note(report_.already_there, step.path, step.difference);
    }
    steps_.push_back(std::move(step));
  }

  /// Two copies of one host folder may disagree about what is a folder.
  bool has_its_folders(const Step& step) {
    if (step.difference.after == nullptr) return true;
    for (auto outer = parent_path(step.place.path); outer != "."; outer = parent_path(outer)) {
      const auto claim = claimed_.find({step.place.folder, std::string(outer)});
      if (claim == claimed_.end() || claim->second == nullptr || claim->second->is_folder()) continue;
      conflict(step, concat({"another copy makes '", printable(outer), "' a file or a symbolic link"}));
      return false;
    }
    return true;
  }

  /// A folder gives way to a file only if all its files are being removed.
  bool can_replace_folder(Step& step) {
    if (!step.host_is_folder() || step.difference.after == nullptr) return true;
    std::string obstacle;
    step.place.folder->walk(step.place.path, [&](const FileInfo& info) {
      if (info.kind == FileKind::directory && !is_in_git_folder(info.path)) {
        step.inner_folders.push_back(info.path);
      } else if (!claimed_.contains({step.place.folder, info.path})) {
        obstacle = info.path;
      }
      return obstacle.empty();
    });
    if (!obstacle.empty())
      conflict(step, concat({"on the host it is a folder that holds '", printable(obstacle), "'"}));
    return obstacle.empty();
  }

  /// Found out midway, it would leave a move with its source removed and its target unwritten.
  bool may_write(const Step& step) {
    const Fd folder = step.place.folder->open(step.nearest_folder, O_PATH | O_DIRECTORY);
    if (folder && ::faccessat(folder.get(), ".", W_OK | X_OK, AT_EACCESS) == 0) return true;
    conflict(step, "its folder on the host cannot be written");
    return false;
  }

  void refuse_conflicts() const {
    if (!report_.conflicts.empty() && !options_.skip_conflicts) refuse(report_.conflicts);
  }

  [[noreturn]] static void refuse(const std::vector<Conflict>& conflicts) {
    constexpr std::size_t most_shown = 10;
    std::string message = "nothing was applied, since these changes conflict with the host's files:";
    for (const auto& [path, reason] : std::span(conflicts).first(std::min(conflicts.size(), most_shown))) {
      message += concat({"\n  ", printable(path), ": ", reason});
    }
    if (conflicts.size() > most_shown)
      message += concat({"\n  and ", std::to_string(conflicts.size() - most_shown), " more"});
    throw ConflictError(message, conflicts);
  }

  void write_draft(Step& step) const {
    throw_if_stopped(options_.stop);
    const TreeEntry* now = step.difference.after;
    if (now == nullptr || now->is_folder()) return;
    step.draft = join_path(step.nearest_folder, ".paddock-" + random_hex(16));
    NewEntry draft{.path = step.draft, .mode = step.mode, .size = now->size};
    if (now->is_file()) {
      draft.content = [&](const ByteSink& sink) { stream_file(*now, comparison_.contents(), sink); };
    } else {
      draft.kind = NewEntry::Kind::symlink;
      draft.target = portable_target(*now);
    }
    step.place.folder->write({&draft, 1});
  }

  /// Drafts may have taken a while.
  static void check_untouched(const Step& step) {
    if (step.host_is_folder() || parent_path(step.place.path) != step.nearest_folder) return;
    const auto stamp = [](const std::optional<FileInfo>& info) {
      return info ? std::tuple(info->inode, info->ctime_ns, info->size) : std::tuple(0UL, 0L, 0UL);
    };
    if (stamp(step.place.folder->stat(step.place.path)) != stamp(step.host)) {
      refuse({{step.path, "it was changed on the host"}});
    }
  }

  /// A folder that holds files of the host's own stays.
  static void remove_from_host(const Step& step) {
    const auto& [folder, path] = step.place;
    for (const auto& inner : std::views::reverse(step.inner_folders)) folder->remove(inner, false);
    bool empty = true;
    if (step.host_is_folder()) folder->walk(path, [&](const FileInfo&) { return empty = false; });
    if (empty) folder->remove(path, false);
  }

  void commit() {
    for (auto& step : std::views::reverse(steps_)) {
      if (step.difference.after == nullptr || step.host_is_folder()) remove_from_host(step);
    }
    for (auto& step : steps_) {
      const TreeEntry* now = step.difference.after;
      if (!step.draft.empty()) {
        step.place.folder->rename(step.draft, step.place.path);
        step.draft.clear();
      } else if (now != nullptr) {
        const NewEntry folder{.path = step.place.path, .kind = NewEntry::Kind::directory, .mode = step.mode | 0700U};
        step.place.folder->write({&folder, 1});
      }
      report_written(step);
      applied_[step.path] = applied_entry(step.path, now);
    }
  }

  void report_written(const Step& step) {
    const auto host = step.host ? std::optional(to_tree_entry(*step.host)) : std::nullopt;
    const Difference done{host ? &*host : nullptr, step.difference.after};
    const bool is_implied = done.entry().is_folder() && (step.difference.before != nullptr || done.after != nullptr) &&
                            !comparison_.is_listed(step.difference);
    if (is_implied) return;
    report_.written.push_back(done.change());
    report_.written.back().path = step.path;
  }

  const Comparison& comparison_;
  HostPlaces places_;
  ApplyOptions options_;
  std::map<std::string, TreeEntry, PathOrder> applied_;
  std::map<HostPlace, const TreeEntry*> claimed_;  ///< What each place will hold, or holds already.
  std::vector<Step> steps_;
  ApplyReport report_;
};

PADDOCK_INLINE TreeEntry applied_entry(const std::string& path, const TreeEntry* entry) {
  return entry != nullptr ? *entry : TreeEntry{.path = path, .kind = FileKind::other};
}

PADDOCK_INLINE ApplyReport write_back(const Comparison& comparison, const ManifestSpec& manifest, const Subtrees& added,
                                      Tree& applied, const ApplyOptions& options) {
  WriteBack call(comparison, manifest, applied, options);
  ApplyReport report = call.run(added);
  applied = call.applied();
  return report;
}

}  // namespace paddock::detail
