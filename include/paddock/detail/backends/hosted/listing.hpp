#pragma once

#include <algorithm>
#include <cerrno>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include <paddock/detail/backends/hosted/shell.hpp>
#include <paddock/detail/backends/hosted/status.hpp>
#include <paddock/detail/io/tar.hpp>
#include <paddock/detail/workspace/host_folder.hpp>
#include <paddock/sandbox/path.hpp>

// The calls that only look at a hosted sandbox's files. Each takes a fixed number of scripts, however many files there
// are. The tools that answer are the sandbox's own, so no name that they give is trusted.
namespace paddock::detail::hosted {

using script_files::throw_tool_error;
using script_files::way_to;

inline std::string path_word(std::string_view path) { return word(path == "." ? "." : concat({"./", path})); }

/// A command that prints the paths, with a NUL after each.
template <class Paths>
std::string printing(const Paths& paths) {
  std::string command = R"(printf '%s\0')";
  for (const auto& path : paths) command += path_word(path);
  return command;
}

template <class Paths>
std::string finding(const Paths& paths, std::string_view before, std::string_view after = {}) {
  return concat(
      {printing(paths), " | xargs -0 sh -c", word(concat({"exec find \"$@\" ", before, describing, after})), " find"});
}

template <std::invocable<Status> Visit>
void for_each_status(Shell::Reply& reply, const Visit& visit) {
  StatusReader records;
  for (auto piece = reply.read(); !piece.empty(); piece = reply.read()) records.feed(piece, visit);
  records.finish();
}

/// What some paths, and the folders that lead to them, were at one moment.
class Layout {
 public:
  /// With `empty_root`, the workspace is known to hold nothing, and is not asked.
  Layout(Shell& shell, std::span<const std::string> paths, const Status* empty_root = nullptr) {
    std::set<std::string> asked{"."};
    for (const auto& path : paths) {
      if (path.starts_with('/')) refuse_path(path, "is outside the workspace");
      asked.insert(path);
      for (auto& folder : way_to(path)) asked.insert(std::move(folder));
    }
    if (empty_root != nullptr) {
      set(*empty_root);
      return;
    }
    const auto reply = shell.call(finding(asked, "-maxdepth 0"), Shell::Effect::repeatable);
    // A folder sorts before what it holds, and nothing lies beyond a link.
    for_each_status(*reply, [&](Status status) {
      if (asked.erase(status.path) == 0) throw SandboxError("the sandbox listed a path that was not asked for");
      if (obstacle(status.path) == 0) set(std::move(status));
    });
    if (find(".") == nullptr) throw_tool_error("examine", ".", reply->first_fault());
  }

  /// Null if there is no such entry.
  [[nodiscard]] const Status* find(const std::string& path) const {
    const auto found = entries_.find(path);
    return found == entries_.end() ? nullptr : &found->second;
  }

  void set(Status status) {
    std::string path = status.path;
    entries_.insert_or_assign(std::move(path), std::move(status));
  }

  /// The errno of a call that cannot get through the folders on the way to `path`, or 0.
  [[nodiscard]] int obstacle(const std::string& path) const {
    for (const auto& step : way_to(path)) {
      const Status* folder = find(step);
      if (folder == nullptr) return ENOENT;
      if (folder->kind != FileKind::directory) return folder->kind == FileKind::symlink ? ELOOP : ENOTDIR;
      if (!folder->searchable) return EACCES;
    }
    return 0;
  }

  /// As `find`, but throws where the answer is hidden behind a link or a folder's permissions.
  [[nodiscard]] const Status* look(std::string_view verb, const std::string& path) const {
    if (const int error = obstacle(path); error == ELOOP || error == EACCES) throw_file_error(verb, path, error);
    return find(path);
  }

  /// Throws unless `path` is of this kind, and can be read.
  const Status& require(std::string_view verb, const std::string& path, FileKind kind) const {
    if (const int error = obstacle(path)) throw_file_error(verb, path, error);
    const Status* found = find(path);
    if (found == nullptr) throw_file_error(verb, path, ENOENT);
    if (found->kind == FileKind::symlink) throw_file_error(verb, path, ELOOP);
    if (found->kind != kind && kind == FileKind::directory) throw_file_error(verb, path, ENOTDIR);
    if (found->kind != kind) throw_tool_error(verb, path, "it is not a regular file");
    if (!found->readable) throw_file_error(verb, path, EACCES);
    return *found;
  }

 private:
  std::map<std::string, Status> entries_;
};

/// A script that runs after each listing of a walk, and a function that gets the notes that it prints.
struct Postscript {
  std::string script{};
  std::function<void(std::string_view)> on_note{};
};

/// Lists the top level, and then at once all that is beneath the folders which the visitor enters.
inline void walk_files(Shell& shell, const std::string& top, const SessionDriver::Visitor& visit,
                       const Postscript& postscript = {}) {
  if (top != ".") Layout(shell, {&top, 1}).require("list", top, FileKind::directory);
  std::set<std::string, std::less<>> entered{top};
  const auto list = [&](const std::vector<std::string>& folders, std::string_view depth) {
    std::string script = finding(folders, concat({"-ignore_readdir_race -mindepth 1 -maxdepth ", depth}),
                                 R"( -type d ! \( -readable -executable \) -prune)");
    if (!postscript.script.empty()) {
      script = concat(
          {"listed=0; ", script, " || listed=$?\n(set +e\n", postscript.script, "\n) 2>/dev/null || :; exit $listed"});
    }
    const auto reply = shell.call(script, Shell::Effect::repeatable);
    // A listing that is merely short would pass for files that were removed.
    for (std::string_view faults = reply->fault; reply->status != 0;) {
      const auto line = ascii::take_until(faults, "\n");
      if (!ascii::contains(line, "No such file")) throw_tool_error("list", top, line);
      if (faults.empty()) break;
    }
    for_each_status(*reply, [&](Status entry) {
      if (entry.is_note) return postscript.on_note ? postscript.on_note(entry.path) : void();
      const std::string_view name = entry.name();
      if (!script_files::is_name(name)) return;
      const auto parent = entered.find(parent_path(entry.path));
      if (parent == entered.end() || entry.path != join_path(*parent, name)) return;
      if (static_cast<std::size_t>(std::ranges::count(entry.path, '/')) >= limits::walk_depth) {
        throw SandboxError(concat({"the folder '", printable(abridge(entry.path, 200)), "' is more than ",
                                   std::to_string(limits::walk_depth), " deep"}));
      }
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

/// Some files' content, in one archive.
class Download {
 public:
  /// Tar takes a file with no blocks for all hole, which is not so on every file system. So `sparse` is not the rule.
  Download(Shell& shell, std::span<const std::string> paths, bool sparse)
      : reply_(
            shell.call(concat({printing(paths), " | tar -czf - --format=gnu --no-recursion --hard-dereference --null",
                               sparse ? " --sparse" : "", " --no-unquote --ignore-failed-read -T -"}),
                       Shell::Effect::repeatable)),
        archive_([this] { return reply_->read(); }) {}

  /// Files must be asked for in order.
  void copy(const std::string& path, const ByteSink& sink) {
    const std::string name = "./" + path;
    auto entry = archive_.next();
    while (entry && entry->name != name) entry = archive_.next();
    if (!entry && reply_->status > 1) throw_tool_error("read", path, reply_->first_fault());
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
  const Layout layout(shell, paths);
  std::optional<Download> download;
  std::size_t fetched_to = 0;
  const auto fetch_from = [&](std::size_t first) {
    std::uint64_t bytes = 0;
    const auto is_sparse = [](const Status& file) { return file.hole_bytes >= limits::hosted_read_batch_bytes; };
    const bool sparse = is_sparse(*layout.find(paths[first]));
    for (fetched_to = first; fetched_to < paths.size() && bytes < limits::hosted_read_batch_bytes; ++fetched_to) {
      const Status* file = layout.find(paths[fetched_to]);
      if (file == nullptr || file->kind != FileKind::file || !file->readable || is_sparse(*file) != sparse) break;
      bytes += file->size;
    }
    download.emplace(shell, paths.subspan(first, fetched_to - first), sparse);
  };
  for (std::size_t index = 0; index < paths.size(); ++index) {
    const Status& file = layout.require("read", paths[index], FileKind::file);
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
