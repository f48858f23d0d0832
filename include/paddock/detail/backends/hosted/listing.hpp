#pragma once

#include <algorithm>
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
#include <paddock/detail/io/tar.hpp>
#include <paddock/detail/workspace/host_folder.hpp>
#include <paddock/sandbox/path.hpp>

// The operations that only read a hosted sandbox's files. Each runs a fixed number of scripts, however many files there
// are. The answers come from the sandbox's own tools, so the names in them are not trusted.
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

/// A script that runs after each listing of a walk, and a function that gets the notes that it prints.
struct Postscript {
  std::string script{};
  std::function<void(std::string_view)> on_note{};
};

/// Lists the top level, and then at once all that is beneath the folders which the visitor enters.
inline void walk_files(Shell& shell, const std::string& top, const SessionDriver::Visitor& visit,
                       const Postscript& postscript = {}) {
  if (top != ".") examine(shell, {&top, 1}).require("list", top, FileKind::directory);
  std::set<std::string, std::less<>> entered{top};
  const auto list = [&](const std::vector<std::string>& folders, std::string_view depth) {
    std::string script = find_command(folders, concat({"-ignore_readdir_race -mindepth 1 -maxdepth ", depth}),
                                      R"( -type d ! \( -readable -executable \) -prune)");
    if (!postscript.script.empty()) {
      script = concat(
          {"listed=0; ", script, " || listed=$?\n(set +e\n", postscript.script, "\n) 2>/dev/null || :; exit $listed"});
    }
    const auto reply = shell.call(script, Shell::Effect::repeatable);
    // An incomplete listing must not look as if files were removed. `find` has one exit status for all failures.
    for (std::string_view errors = reply->errors; reply->status != 0;) {
      const auto line = ascii::take_until(errors, "\n");
      if (!ascii::contains(line, "No such file")) throw_tool_error("list", top, line);
      if (errors.empty()) break;
    }
    for_each_status(*reply, [&](ListingRecord entry) {
      if (entry.is_note) return postscript.on_note ? postscript.on_note(entry.path) : void();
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

/// The content of several files, fetched as one archive.
class Download {
 public:
  /// With `sparse`, tar assumes that a file without blocks is one large hole. That is wrong on some file systems, so
  /// the option is used only for large files with holes.
  Download(Shell& shell, std::span<const std::string> paths, bool sparse)
      : reply_(shell.call(
            concat({print_paths_command(paths), " | tar -czf - --format=gnu --no-recursion --hard-dereference --null",
                    sparse ? " --sparse" : "", " --no-unquote --ignore-failed-read -T -"}),
            Shell::Effect::repeatable)),
        archive_([this] { return reply_->read(); }) {}

  /// Files must be asked for in order.
  void copy(const std::string& path, const ByteSink& sink) {
    const std::string name = "./" + path;
    auto entry = archive_.next();
    while (entry && entry->name != name) entry = archive_.next();
    if (!entry && reply_->status > 1) throw_tool_error("read", path, reply_->first_error());
    if (!entry || entry->kind != TarEntry::Kind::file) throw_file_error("read", path, ENOENT);
    if (entry->size > limits::tree_file_bytes) throw_file_error("read", path, EFBIG);
    for (auto piece = archive_.read(); !piece.empty(); piece = archive_.read()) sink(piece);
  }

 private:
  std::unique_ptr<Shell::Reply> reply_;
  TarReader archive_;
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

}  // namespace paddock::detail::hosted
