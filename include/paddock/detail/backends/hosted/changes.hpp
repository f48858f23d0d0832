#pragma once

#include <array>
#include <cerrno>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <paddock/detail/backends/hosted/listing.hpp>
#include <paddock/detail/backends/remote/write_plan.hpp>

// The operations that change a hosted sandbox's files. Each examines the paths, and then acts in one script.
namespace paddock::detail::hosted {

/// Runs a script that must not be repeated. The verb and the path are for the error if it fails.
inline void run_change(Shell& shell, std::string_view script, std::string_view verb, std::string_view path) {
  const auto reply = shell.call(script, Shell::Effect::once);
  if (reply->status != 0) throw_tool_error(verb, path, reply->first_error());
}

/// Uploads an archive, and returns the command that unpacks it.
inline std::string stage_archive(Shell& shell, std::span<const remote::ArchiveItem> items) {
  // Without -P, tar would put off making some symlinks. The planner has checked every name.
  return shell.stage([&](const ByteSink& sink) { remote::write_archive(items, TarCompression::gzip, sink); }) +
         " | tar -xzpPf - --no-same-owner --delay-directory-restore --warning=none\n";
}

/// Nothing is unpacked until everything has arrived. Folders come last, in an archive of their own, because their modes
/// may forbid writing in them. `table` must cover `paths_in(entries)`.
inline void write_entries(Shell& shell, remote::PathTable table, std::span<const NewEntry> entries) {
  const auto archive_name = [](const std::string& path, bool is_temporary) {
    return is_temporary ? remote::temporary_path_beside(path) : path;
  };
  std::vector<remote::ArchiveItem> files;
  std::vector<remote::ArchiveItem> folders;
  std::set<std::string> file_names;
  std::string script;
  std::string moves;
  for (auto& item : remote::WritePlanner::plan(std::move(table), entries, {archive_name})) {
    if (item.is_missing_parent) continue;  // tar creates it
    const std::string place = item.old_kind ? path_word(item.entry->path) : "";
    if (item.is_folder()) {
      if (file_names.contains(item.header.name)) throw_file_error("write", item.entry->path, EEXIST);
      const bool gains_access = (item.header.mode & ~item.old_mode & 0700U) != 0;
      if (item.old_kind && item.old_kind != FileKind::directory) script += concat({"rm -f", place, "\n"});
      if (item.old_kind == FileKind::directory && gains_access) script += concat({"chmod u+rwx", place, "\n"});
      folders.push_back(std::move(item));
      continue;
    }
    // `mv` refuses to move a file onto another name for itself.
    if (item.old_kind && item.header.kind == TarEntry::Kind::hard_link) moves += concat({"rm -f", place, "\n"});
    if (item.old_kind) moves += concat({"mv -fT", path_word(item.header.name), place, "\n"});
    file_names.insert(item.header.name);
    files.push_back(std::move(item));
  }
  if (!files.empty()) {
    script += concat({"undo() { ", print_paths_command(file_names), " | xargs -0 rm -f; }; trap undo EXIT\n",
                      stage_archive(shell, files), moves, "trap - EXIT\n"});
  }
  if (!folders.empty()) script += stage_archive(shell, folders);
  if (!script.empty()) run_change(shell, script, "write", entries.size() == 1 ? entries.front().path : ".");
}

inline bool remove_entry(Shell& shell, const std::string& path, bool recursive) {
  const auto table = examine(shell, {&path, 1});
  const Status* entry = table.find_checked("remove", path);
  if (entry == nullptr) return false;
  const std::string place = path_word(path);
  std::string script = (entry->kind == FileKind::directory ? "rmdir" : "rm -f") + place;
  if (entry->kind == FileKind::directory && recursive) {
    script = concat({"rm -rf", place, " 2>/dev/null || { find", place,
                     R"( -type d ! -perm -700 -exec chmod u+rwx {} \; || :; rm -rf)", place, "; }"});
  }
  run_change(shell, script, "remove", path);
  return true;
}

inline void rename_entry(Shell& shell, const std::string& from, const std::string& to) {
  const auto plan = remote::plan_rename(examine(shell, std::array{from, to}), from, to);
  if (!plan) return;
  run_change(shell, concat({"mkdir -p", path_word(parent_path(to)), "\nmv -fT", path_word(from), path_word(to)}),
             plan->verb, to);
}

inline bool change_modes(Shell& shell, std::span<const ModeChange> changes) {
  std::string script =
      R"(change() { find "$1" -maxdepth 0 ! -type l -perm "$2" -exec chmod "$3" {} \; -printf x || :; })";
  for (const auto& [path, from, to] : changes) {
    script += concat({"\nchange", path_word(path), " ", remote::octal_mode(from), " ", remote::octal_mode(to)});
  }
  return !shell.call(script, Shell::Effect::repeatable)->read().empty();
}

}  // namespace paddock::detail::hosted
