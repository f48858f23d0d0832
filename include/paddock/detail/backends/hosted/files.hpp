#pragma once

#include <algorithm>
#include <array>
#include <cerrno>
#include <concepts>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <paddock/detail/backends/hosted/shell.hpp>
#include <paddock/detail/backends/hosted/status.hpp>
#include <paddock/detail/backends/remote/write_plan.hpp>
#include <paddock/detail/io/tar.hpp>
#include <paddock/detail/workspace/host_folder.hpp>
#include <paddock/sandbox/path.hpp>

// The file operations of a hosted sandbox. Each runs a fixed number of scripts, however many files there are: a change
// examines its paths in one, and acts in another. The answers come from the sandbox's own tools, so the names in them
// are not trusted.
namespace paddock::detail::hosted {

using remote::throw_tool_error;

inline std::string path_word(std::string_view path) { return word(path == "." ? "." : concat({"./", path})); }

/// A command that prints the paths, with a NUL after each.
template <class Paths>
std::string print_paths_command(const Paths& paths) {
  std::string command = R"(printf '%s\0')";
  for (const auto& path : paths) command += path_word(path);
  return command;
}

template <class Paths>
std::string find_command(const Paths& paths, std::string_view before, std::string_view after = {}) {
  return concat({print_paths_command(paths), " | xargs -0 sh -c",
                 word(concat({"exec find \"$@\" ", before, find_status_actions, after})), " find"});
}

template <std::invocable<ListingRecord> Visit>
void for_each_status(Shell::Reply& reply, const Visit& visit) {
  StatusReader records;
  for (auto piece = reply.read(); !piece.empty(); piece = reply.read()) records.feed(piece, visit);
  records.finish();
}

/// With `empty_root`, the workspace is known to be empty, and the sandbox is not asked.
inline remote::PathTable examine(Shell& shell, std::span<const std::string> paths, const Status* empty_root = nullptr) {
  for (const auto& path : paths) {
    if (path.starts_with('/')) refuse_path(path, "is outside the workspace");
  }
  remote::PathTable table;
  if (empty_root != nullptr) {
    table.set(*empty_root);
    return table;
  }
  std::set<std::string> asked = remote::with_parent_folders(paths);
  asked.insert(".");
  const auto reply = shell.call(find_command(asked, "-maxdepth 0"), Shell::Effect::repeatable);
  for_each_status(*reply, [&](Status status) {
    if (asked.erase(status.path) == 0) throw SandboxError("the sandbox listed a path that was not asked for");
    table.add(std::move(status));
  });
  if (table.find(".") == nullptr) throw_tool_error("examine", ".", reply->first_error());
  return table;
}

/// Lists the top level, and then, in one request, everything beneath the folders that the visitor enters. `postscript`
/// runs after each listing, and `on_note` gets the notes that it prints.
inline void walk_files(Shell& shell, const std::string& top, const SessionDriver::Visitor& visit,
                       std::string_view postscript = {}, const ByteSink& on_note = {}) {
  if (top != ".") examine(shell, {&top, 1}).require("list", top, FileKind::directory);
  std::set<std::string, std::less<>> entered{top};
  const auto list = [&](const std::vector<std::string>& folders, std::string_view depth) {
    std::string script = find_command(folders, concat({"-ignore_readdir_race -mindepth 1 -maxdepth ", depth}),
                                      R"( -type d ! \( -readable -executable \) -prune)");
    if (!postscript.empty()) {
      script =
          concat({"listed=0; ", script, " || listed=$?\n(set +e\n", postscript, "\n) 2>/dev/null || :; exit $listed"});
    }
    const auto reply = shell.call(script, Shell::Effect::repeatable);
    // An incomplete listing must not look as if files were removed. `find` has one exit status for all failures.
    for (std::string_view errors = reply->errors; reply->status != 0;) {
      const auto line = ascii::take_until(errors, "\n");
      if (!ascii::contains(line, "No such file")) throw_tool_error("list", top, line);
      if (errors.empty()) break;
    }
    for_each_status(*reply, [&](ListingRecord entry) {
      if (entry.is_note) return on_note ? on_note(entry.path) : void();
      const std::string_view name = entry.name();
      if (!remote::is_file_name(name)) return;
      const auto parent = entered.find(parent_path(entry.path));
      if (parent == entered.end() || entry.path != join_path(*parent, name)) return;
      if (std::cmp_greater_equal(std::ranges::count(entry.path, '/'), limits::walk_depth))
        remote::throw_too_deep(entry.path);
      const bool is_folder = entry.kind == FileKind::directory;
      entry.unlistable = is_folder && !(entry.readable && entry.searchable);
      if (visit(entry) && is_folder && !entry.unlistable) entered.insert(std::move(entry.path));
    });
  };
  list({top}, "1");
  std::vector<std::string> inner(entered.begin(), entered.end());
  std::erase(inner, top);
  if (!inner.empty()) list(inner, std::to_string(limits::walk_depth));
}

/// Fetches several files as one archive, and must then be asked for them in order.
struct Download {
  std::unique_ptr<Shell::Reply> reply;
  TarReader archive;

  /// With `sparse`, tar assumes that a file without blocks is one large hole. That is wrong on some file systems, so
  /// the option is used only for large files with holes.
  Download(Shell& shell, std::span<const std::string> paths, bool sparse)
      : reply(shell.call(
            concat({print_paths_command(paths), " | tar -czf - --format=gnu --no-recursion --hard-dereference --null",
                    sparse ? " --sparse" : "", " --no-unquote --ignore-failed-read -T -"}),
            Shell::Effect::repeatable)),
        archive([this] { return reply->read(); }) {}

  void copy(const std::string& path, const ByteSink& sink) {
    const std::string name = "./" + path;
    auto entry = archive.next();
    while (entry && entry->name != name) entry = archive.next();
    if (!entry && reply->status > 1) throw_tool_error("read", path, reply->first_error());
    if (!entry || entry->kind != TarEntry::Kind::file) throw_file_error("read", path, ENOENT);
    if (entry->size > limits::tree_file_bytes) throw_file_error("read", path, EFBIG);
    for (auto piece = archive.read(); !piece.empty(); piece = archive.read()) sink(piece);
  }
};

/// Content is fetched only once the reader wants it, so that refusing a huge file costs nothing.
inline void read_files(Shell& shell, std::span<const std::string> paths, const SessionDriver::Reader& reader) {
  if (paths.empty()) return;
  const auto table = examine(shell, paths);
  std::optional<Download> download;
  std::size_t fetched_to = 0;
  const auto fetch_from = [&](std::size_t first) {
    std::uint64_t bytes = 0;
    const auto is_sparse = [](const Status& file) { return file.hole_bytes >= limits::hosted_read_batch_bytes; };
    const bool sparse = is_sparse(*table.find(paths[first]));
    for (fetched_to = first; fetched_to < paths.size() && bytes < limits::hosted_read_batch_bytes; ++fetched_to) {
      const Status* file = table.find(paths[fetched_to]);
      if (!table.is_readable_file(paths[fetched_to]) || is_sparse(*file) != sparse) break;
      bytes += file->size;
    }
    download.emplace(shell, paths.subspan(first, fetched_to - first), sparse);
  };
  for (std::size_t index = 0; index < paths.size(); ++index) {
    const Status& file = table.require("read", paths[index], FileKind::file);
    reader(index, file, [&](const ByteSink& sink) {
      if (file.size == 0) return;
      try {
        if (index >= fetched_to) fetch_from(index);
        download->copy(paths[index], sink);
      } catch (const TarError& error) {
        throw_tool_error("read", paths[index], error.what());
      }
    });
  }
}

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
    if (item.is_missing_parent) continue;  // `tar` creates it.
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
