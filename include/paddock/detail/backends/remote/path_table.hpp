#pragma once

#include <cerrno>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <paddock/core/text.hpp>
#include <paddock/detail/core/ascii.hpp>
#include <paddock/detail/sandbox/file_status.hpp>
#include <paddock/detail/workspace/host_folder.hpp>
#include <paddock/sandbox/driver.hpp>
#include <paddock/sandbox/path.hpp>

// A remote file operation has three steps. The backend asks the sandbox about the paths. The operation is checked
// against the answers here, without any I/O. The backend then carries it out with a shell script.
namespace paddock::detail::remote {

/// Throws a SandboxError with the cause from the end of a tool's message. The rest of that message is dropped, because
/// it names the paths as the script sees them.
[[noreturn]] inline void throw_tool_error(std::string_view verb, std::string_view path, std::string_view message) {
  message = ascii::trim(message);
  if (const auto colon = message.rfind(": "); colon != std::string_view::npos) message.remove_prefix(colon + 2);
  throw SandboxError(
      concat({"cannot ", verb, " '", printable(abridge(path, 300)), "': ", printable(abridge(message, 300))}));
}

[[noreturn]] inline void throw_too_deep(std::string_view folder) {
  throw SandboxError(concat({"the folder '", printable(abridge(folder, 200)), "' is more than ",
                             std::to_string(limits::walk_depth), " deep"}));
}

/// The folders that lead to `path`, outermost first, without the root.
inline std::vector<std::string> parent_folders(const std::string& path) {
  std::vector<std::string> folders;
  for (auto end = path.find('/', 1); end != std::string::npos; end = path.find('/', end + 1)) {
    folders.push_back(path.substr(0, end));
  }
  return folders;
}

/// The paths that a PathTable must be filled for. A folder sorts before its contents.
inline std::set<std::string> with_parent_folders(std::span<const std::string> paths) {
  std::set<std::string> all(paths.begin(), paths.end());
  for (const auto& path : paths) {
    for (auto& folder : parent_folders(path)) all.insert(std::move(folder));
  }
  return all;
}

inline bool is_file_name(std::string_view text) {
  return !text.empty() && text != "." && text != ".." && text.find_first_of("/\0", 0, 2) == std::string_view::npos;
}

/// A file's time, from the digits before and after its decimal point.
inline std::int64_t parse_file_time(std::string_view seconds, std::string_view fraction) {
  return file_time_ns(ascii::number<std::int64_t>(seconds).value_or(0),
                      ascii::number<std::uint32_t>(fraction.substr(0, 9)).value_or(0));
}

/// The letters are those of `find -type`.
inline FileKind kind_from_letter(char letter) {
  if (letter == 'f') return FileKind::file;
  if (letter == 'd') return FileKind::directory;
  return letter == 'l' ? FileKind::symlink : FileKind::other;
}

/// A backend leaves the defaults in the members that it does not ask about.
struct Status : FileInfo {
  std::uint32_t user = 0;
  std::uint32_t group = 0;
  bool readable = true;
  bool searchable = true;
};

/// The status of some paths, and of their parent folders, at one moment.
class PathTable {
 public:
  /// Add a folder before its contents. An entry that was reached through a symlink is ignored.
  void add(Status status) {
    if (parent_error(status.path) == 0) set(std::move(status));
  }

  /// Like `add`, for an entry whose parent folders are known to be in order.
  void set(Status status) { entries_[status.path] = std::move(status); }

  /// Returns null if there is no such entry.
  [[nodiscard]] const Status* find(const std::string& path) const {
    const auto found = entries_.find(path);
    return found == entries_.end() ? nullptr : &found->second;
  }

  /// Like `find`, but throws if a symlink or a folder's permissions hide the answer.
  [[nodiscard]] const Status* find_checked(std::string_view verb, const std::string& path) const {
    if (const int error = parent_error(path); error == ELOOP || error == EACCES) throw_file_error(verb, path, error);
    return find(path);
  }

  /// The first symlink among `path` and its parent folders, or null.
  [[nodiscard]] const Status* first_symlink(const std::string& path) const {
    for (const auto& step : with_parent_folders({&path, 1})) {
      if (const Status* found = find(step); found != nullptr && found->kind == FileKind::symlink) return found;
    }
    return nullptr;
  }

  /// The errno with which a system call would fail in the parent folders of `path`, or 0.
  [[nodiscard]] int parent_error(const std::string& path) const {
    for (const auto& step : parent_folders(path)) {
      const Status* folder = find(step);
      if (folder == nullptr) return ENOENT;
      if (folder->kind != FileKind::directory) return folder->kind == FileKind::symlink ? ELOOP : ENOTDIR;
      if (!folder->searchable) return EACCES;
    }
    return 0;
  }

  [[nodiscard]] bool is_readable_file(const std::string& path) const {
    const Status* found = find(path);
    return found != nullptr && found->kind == FileKind::file && found->readable;
  }

  /// Throws unless `path` is readable and of this kind.
  const Status& require(std::string_view verb, const std::string& path, FileKind kind) const {
    if (const int error = parent_error(path)) throw_file_error(verb, path, error);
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

struct RenamePlan {
  std::string verb;  ///< For the message about the destination, if the move fails.
  std::optional<FileKind> replaced;
  bool needs_parents;
};

/// Throws where rename(2) would fail for the kinds of the entries. Returns nothing if both paths name the same file.
inline std::optional<RenamePlan> plan_rename(const PathTable& table, const std::string& from, const std::string& to) {
  const Status* moved = table.find_checked("move", from);
  if (moved == nullptr) throw_file_error("move", from, ENOENT);
  const int parent_error = table.parent_error(to);
  RenamePlan plan{concat({"move '", printable(abridge(from, 300)), "' to"}), {}, parent_error == ENOENT};
  if (parent_error != 0 && !plan.needs_parents) throw_file_error(plan.verb, to, parent_error);
  if (from == to) return std::nullopt;
  if (is_within(to, from)) throw_file_error(plan.verb, to, EINVAL);

  const Status* old = table.find(to);
  if (old == nullptr) return plan;
  if (old->inode != 0 && old->inode == moved->inode && old->device == moved->device) return std::nullopt;
  const bool onto_folder = old->kind == FileKind::directory;
  if (onto_folder != (moved->kind == FileKind::directory))
    throw_file_error(plan.verb, to, onto_folder ? EISDIR : ENOTDIR);
  plan.replaced = old->kind;
  return plan;
}

}  // namespace paddock::detail::remote
