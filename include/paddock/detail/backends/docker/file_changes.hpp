#pragma once

#include <algorithm>
#include <array>
#include <cerrno>
#include <exception>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <paddock/detail/backends/docker/accounts.hpp>
#include <paddock/detail/backends/docker/file_view.hpp>
#include <paddock/detail/backends/remote/write_plan.hpp>

// The operations that change a sandbox's files. Each examines the paths and then acts, so nothing else may change the
// files in between.
namespace paddock::detail::docker {

/// Has the engine unpack the items in the container.
inline void put_archive(const Container& container, std::span<const remote::ArchiveItem> items) {
  if (items.empty()) return;
  // If an entry's content fails, the request still ends properly, so that the engine is done before the clean-up.
  std::exception_ptr failure;
  const auto source = [&](const ByteSink& sink) {
    bool sending = false;
    try {
      remote::write_archive(items, TarCompression::none, [&](std::string_view bytes) {
        sending = true;
        sink(bytes);
        sending = false;
      });
    } catch (...) {
      if (sending) throw;
      failure = std::current_exception();
    }
  };
  const HttpResponse response = container.engine().send({.method = "PUT",
                                                         .path = container.path("/archive?path=/"),
                                                         .headers = {{"Content-Type", "application/x-tar"}},
                                                         .body_source = source});
  if (failure) std::rethrow_exception(failure);
  if (response.status == not_found) throw ContainerGoneError();
  if (!response.ok()) throw_tool_error("write", items.back().entry->path, Engine::reason(response));
}

/// Adds text to the last script, or to a new one that begins with `start` if the last is long.
inline void append_to_scripts(std::vector<std::string>& scripts, std::string_view start, std::string_view text) {
  if (scripts.empty() || scripts.back().size() > 64 * limits::kib) scripts.emplace_back(start);
  scripts.back() += text;
}

/// Writes the entries as one archive. `bound_files` are mounted one by one, so they can only be rewritten in place.
inline void write_entries(FileView& files, std::span<const NewEntry> entries, Owner owner,
                          std::span<const std::string> bound_files = {}) {
  std::vector<std::string> paths = remote::paths_in(entries);
  remote::PathTable table = files.examine(paths);
  std::erase_if(
      paths, [&](const std::string& path) { return !table.find(path) || table.find(path)->kind == FileKind::symlink; });
  for (Status& status : files.stat_all(paths)) table.set(std::move(status));

  const auto is_bound = [&](const std::string& path) { return std::ranges::count(bound_files, path) != 0; };
  const auto archive_name = [&](const std::string& path, bool is_temporary) {
    if (!is_temporary) return container_path(path).substr(1);
    return is_bound(path) ? join_path(private_view.substr(1), remote::temporary_name())
                          : remote::temporary_path_beside(container_path(path).substr(1));
  };
  auto items = remote::WritePlanner::plan(std::move(table), entries, {archive_name, owner.user, owner.group});

  std::vector<std::string> commits;
  std::vector<std::string> clean_ups;
  for (const remote::ArchiveItem& item : items) {
    if (item.is_folder()) continue;
    const std::string unpacked = word('/' + item.header.name);
    append_to_scripts(clean_ups, "rm -f", unpacked);
    if (!item.old_kind) continue;
    const std::string place = word(container_path(item.entry->path));
    if (is_bound(item.entry->path)) {
      if (item.header.kind != TarEntry::Kind::file) throw_file_error("replace", item.entry->path, EBUSY);
      append_to_scripts(commits, "set -e", concat({"\ncat", unpacked, " >", place, "; rm", unpacked}));
    } else {
      // `mv` would follow a link to a folder, and refuses to move a file onto another name for itself.
      const bool removes_first = item.old_kind == FileKind::symlink || item.header.kind == TarEntry::Kind::hard_link;
      append_to_scripts(commits, "set -e",
                        concat({removes_first ? "\nrm -f" + place : "", "\nmv -f", unpacked, place}));
    }
  }
  try {
    put_archive(files.container(), items);
    for (const std::string& script : commits) files.run(script, "write", items.back().entry->path);
  } catch (...) {
    ignoring_errors([&] {
      for (const std::string& script : clean_ups) files.shells().run(script);
    });
    throw;
  }
  // Moving the temporary files has changed the times of their folders.
  std::erase_if(items, [](const remote::ArchiveItem& item) { return !item.is_folder() || !item.entry->mtime_ns; });
  if (!commits.empty()) put_archive(files.container(), items);
}

inline bool remove_entry(FileView& files, const std::string& path, bool recursive) {
  const auto table = files.examine({&path, 1});
  const Status* entry = table.find_checked("remove", path);
  if (entry == nullptr) return false;
  files.run((entry->kind == FileKind::directory && !recursive ? "rmdir" : "rm -rf") + word(container_path(path)),
            "remove", path);
  return true;
}

inline void rename_entry(FileView& files, const std::string& from, const std::string& to, Owner owner) {
  const auto plan = remote::plan_rename(files.examine(std::array{from, to}), from, to);
  if (!plan) return;
  const NewEntry parent{.path = std::string(parent_path(to)), .kind = NewEntry::Kind::directory};
  if (plan->needs_parents) write_entries(files, {&parent, 1}, owner);
  // `mv` would put the entry inside a folder, or inside a link to one.
  const std::string place = word(container_path(to));
  const std::string clear = plan->replaced == FileKind::directory ? "rmdir" + place
                            : plan->replaced == FileKind::symlink ? "rm" + place
                                                                  : ":";
  files.run(concat({clear, " && mv -f", word(container_path(from)), place}), plan->verb, to);
}

}  // namespace paddock::detail::docker
