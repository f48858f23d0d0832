#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <vector>

#include <paddock/detail/platform/files.hpp>
#include <paddock/detail/store/progress.hpp>
#include <paddock/detail/workspace/merge/merge_plan.hpp>

// Changes the user's files in a crash-safe way. The log stores their content before any is touched, and records every
// temporary file before it is created.
namespace paddock::detail {

/// The name is deterministic, so a retry replaces the file that a killed process left behind.
inline std::string temp_name(const HostPlace& place) { return ".paddock-" + sha256(place.path).hex().substr(0, 16); }

[[noreturn]] inline void refuse_conflicts(const std::vector<Conflict>& conflicts) {
  constexpr std::size_t most_shown = 10;
  std::string message = "nothing was written, since these changes conflict with the host's files:";
  for (const auto& [path, reason] : std::span(conflicts).first(std::min(conflicts.size(), most_shown))) {
    message += concat({"\n  ", printable(path), ": ", reason});
  }
  if (conflicts.size() > most_shown) {
    message += concat({"\n  and ", std::to_string(conflicts.size() - most_shown), " more"});
  }
  throw ConflictError(message, conflicts);
}

/// Determines which edits an interrupted call completed, and records them in the log. It removes temporary files unless
/// `dry_run` is set.
inline void recover_pending_edits(ApplyLog& log, HostPlaces& places, bool dry_run) {
  for (const HostEdit& edit : std::exchange(log.pending, {})) {
    const auto place = places.find(edit.path, entry_of(edit.after));
    if (!place) continue;
    for (std::string_view folder = place->path; folder != "." && !dry_run;) {
      folder = parent_path(folder);
      ignoring_errors([&] { place->folder->remove(join_path(folder, temp_name(*place)), false); });
    }
    PathState now;
    ignoring_errors([&] {
      if (const auto info = place->folder->stat(place->path)) now = read_host_entry(*place, *info, {});
    });
    const bool is_done =
        same_content(entry_of(now), entry_of(edit.after)) &&
        (!now || (now->is_folder() && !(edit.before && edit.before->is_folder())) || now->mode == edit.after->mode);
    const bool is_halfway = !now && edit.before && edit.after && edit.before->is_folder() != edit.after->is_folder();
    if (is_done || is_halfway) log.note_done(edit, is_done ? edit.after : now);
  }
}

class HostWriter {
 public:
  HostWriter(MergePlan& plan, ApplyLog& log, Contents contents, std::stop_token stop)
      : locked_(plan.locked), log_(log), contents_(std::move(contents)), stop_(std::move(stop)) {
    for (auto& entry : plan.edits) edits_.push_back(&entry.second);
  }

  /// The log's last operation gets the edits. If this throws, `recover_pending_edits` tidies up.
  void write() {
    for (PlannedEdit* edit : edits_) record(*edit);
    log_.save();
    for (const HostPlace& folder : locked_) make_folder(folder, folder.folder->stat(folder.path).value().mode | 0700U);
    for (const PlannedEdit* edit : edits_) write_temp_file(*edit);
    std::vector<HostPlace> temp_files;
    for (const PlannedEdit* edit : edits_) {
      if (edit->after && edit->after->is_file()) temp_files.push_back({edit->place.folder, temp_path(*edit)});
    }
    sync(temp_files);
    for (const PlannedEdit* edit : edits_) check_untouched(*edit);
    commit();
    for (const HostEdit& edit : std::exchange(log_.pending, {})) log_.note_done(edit, edit.after);
  }

 private:
  static std::string temp_path(const PlannedEdit& edit) {
    return join_path(edit.nearest_folder, temp_name(edit.place));
  }

  static void make_folder(const HostPlace& place, std::uint32_t mode) {
    const NewEntry folder{.path = place.path, .kind = NewEntry::Kind::directory, .mode = mode};
    place.folder->write({&folder, 1});
  }

  /// Syncs files and folders to disk. Any that cannot be opened for reading are skipped.
  static void sync(const std::vector<HostPlace>& places) {
    parallel_for(places.size(), [&](std::size_t index) {
      const auto& [folder, path] = places[index];
      const Fd opened = folder->open(path, Open::no_block);
      if (opened && !os::sync(opened) && errno != EINVAL) throw_file_error("sync", path, errno);
    });
  }

  void record(PlannedEdit& edit) {
    throw_if_stopped(stop_);
    if (const ObjectSink keep = log_.sink()) {
      if (edit.host && read_host_entry(edit.place, *edit.host, keep).parts != edit.before->parts) {
        refuse_conflicts({{edit.path, "it was changed on the host"}});
      }
      if (edit.merged) entry_with_content({}, *edit.merged, keep);
      for (const PathState* state : {&edit.after, &edit.next_base}) log_.keep(*state, contents_);
      ignoring_errors(
          [&] { log_.keep(edit.base, contents_); });  // the first release kept no content of what it applied
    }
    log_.pending.push_back(edit);
  }

  void write_temp_file(const PlannedEdit& edit) const {
    throw_if_stopped(stop_);
    if (!edit.after || edit.after->is_folder()) return;
    NewEntry temp{.path = temp_path(edit), .mode = edit.after->mode, .size = edit.after->size};
    if (edit.after->is_file()) {
      temp.content = [&](const ByteSink& sink) {
        edit.merged ? sink(*edit.merged) : stream_file(*edit.after, contents_, sink);
      };
    } else {
      temp.kind = NewEntry::Kind::symlink;
      temp.target = edit.after->target;
    }
    edit.place.folder->remove(temp.path, false);
    edit.place.folder->write({&temp, 1});
  }

  /// Checks that the host file did not change while the temporary files were being written.
  static void check_untouched(const PlannedEdit& edit) {
    if ((edit.before && edit.before->is_folder()) || edit.is_implied ||
        parent_path(edit.place.path) != edit.nearest_folder)
      return;
    const auto stamp = [](const std::optional<FileInfo>& info) {
      return info ? std::tuple(info->inode, info->ctime_ns, info->size) : std::tuple(0UL, 0L, 0UL);
    };
    if (stamp(edit.place.folder->stat(edit.place.path)) != stamp(edit.host)) {
      refuse_conflicts({{edit.path, "it was changed on the host"}});
    }
  }

  /// New files are put in place before old ones are removed, so that a moved file exists somewhere at all times.
  void commit() const {
    Subtrees replaced;
    for (const PlannedEdit* edit : edits_) {
      if (edit->removes_folder() && edit->after) replaced.add(edit->path);
    }
    const auto remove = [&](bool is_replaced) {
      for (const PlannedEdit* edit : std::views::reverse(edits_)) {
        if ((!edit->after || edit->removes_folder()) && replaced.hold(edit->path) == is_replaced) {
          edit->place.folder->remove(edit->place.path, false);
        }
      }
    };
    remove(true);
    std::set<HostPlace> folders;
    for (const PlannedEdit* edit : edits_) {
      const auto& [folder, path] = edit->place;
      folders.insert({folder, std::string(parent_path(path))});
      if (!edit->after) continue;
      edit->after->is_folder() ? make_folder(edit->place, edit->after->mode | 0700U)
                               : folder->rename(temp_path(*edit), path);
    }
    remove(false);
    for (const PlannedEdit* edit : std::views::reverse(edits_)) {
      const bool is_locked = edit->after && edit->after->is_folder() && (edit->after->mode & 0700U) != 0700U;
      if (is_locked) make_folder(edit->place, edit->after->mode);
    }
    sync({folders.begin(), folders.end()});
  }

  const std::set<HostPlace>& locked_;
  ApplyLog& log_;
  Contents contents_;
  std::stop_token stop_;
  std::vector<PlannedEdit*> edits_;
};

}  // namespace paddock::detail
