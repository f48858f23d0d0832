#pragma once

#include <functional>
#include <set>
#include <string>
#include <vector>

#include <paddock/detail/platform/files.hpp>
#include <paddock/detail/platform/this_process.hpp>
#include <paddock/detail/workspace/git/git_settings.hpp>
#include <paddock/detail/workspace/git/tracked_files.hpp>
#include <paddock/detail/workspace/host_folder.hpp>

// Mounts cannot stop a command from creating a repository in the user's folder, with hooks and settings that the user's
// git would run. Such repositories are therefore found afterwards and disabled.
namespace paddock::detail {

/// Says whether a path named `.git` or `HEAD` was the user's own.
using IsUserOwned = std::function<bool(const std::string&)>;

inline bool is_named_dot_git(std::string_view path) { return ascii::same_ignoring_case(base_name(path), ".git"); }

/// Whether git would take the folder that holds `path` for a repository.
inline bool is_head_of_repository(const HostFolder& host, const std::string& path) {
  const auto has = [&](std::string_view name) { return host.stat(join_path(parent_path(path), name)).has_value(); };
  return base_name(path) == "HEAD" && (has("objects") || has("commondir"));
}

class RepositoryDisabler {
 public:
  RepositoryDisabler(const std::filesystem::path& host, IsUserOwned is_user_owned)
      : host_(host), is_user_owned_(std::move(is_user_owned)) {}

  struct Result {
    std::vector<std::string> set_aside{};
    bool has_new_marks = false;
  };

  /// Renames everything that git could run in the new repositories. It also marks each repository, so that later
  /// sandboxes do not trust its index.
  Result disable() && {
    search(".");
    return {std::move(set_aside_), has_new_marks_};
  }

  /// Renames one file, and returns its path.
  std::vector<std::string> disable_file(const std::string& path) && {
    set_aside(path);
    return std::move(set_aside_);
  }

  static constexpr std::string_view suffix = ".disabled";

 private:
  /// Runs `action` with full owner permissions on the folder, because a command may have removed them.
  void unlocked(const std::string& folder, const std::function<void()>& action) const {
    const Fd opened = host_.open(folder, Open::path | Open::directory);
    const auto status = os::status(opened);
    const bool changed = status && (status->mode & perms::owner_all) != perms::owner_all &&
                         os::set_mode(opened.proc_path(), status->mode | perms::owner_all);
    action();
    if (changed) os::set_mode(opened.proc_path(), status->mode);
  }

  void search(const std::string& top) {
    std::vector<FileInfo> found;
    std::vector<std::string> unlistable;
    const auto visit = [&](const FileInfo& info) {
      if (path_fault(info.path) != PathFault::none) return false;
      const bool is_git = is_named_dot_git(info.path);
      if ((is_git || info.name() == "HEAD") && is_user_owned_(info.path)) return false;
      if (is_git || info.name() == "HEAD") found.push_back(info);
      if (info.unlistable) unlistable.push_back(info.path);
      return true;
    };
    unlocked(top, [&] {
      // A folder that is still unreadable belongs to another user, so no command could have written to it.
      if (!host_.open(top, Open::directory) || !host_.open(join_path(top, "."), Open::path)) return;
      host_.walk(top, visit);
      for (const std::string& folder : unlistable) search(folder);
      for (const FileInfo& info : found) ignoring_errors([&] { disable(info); });
    });
  }

  void disable(const FileInfo& info) {
    const std::string folder(parent_path(info.path));
    if (is_named_dot_git(info.path)) {
      if (info.kind != FileKind::directory) return set_aside(info.path);
      return unlocked(info.path, [&] {
        for (const std::string& path : unsafe_paths_in(info.path)) set_aside(path);
        const NewEntry mark{.path = join_path(info.path, agents_repository_mark)};
        if (!host_.stat(join_path(info.path, "index")) || host_.stat(mark.path)) return;
        host_.write({&mark, 1});
        has_new_marks_ = true;
      });
    }
    // Files of a bare repository, such as `config`, could be ordinary project files. Renaming HEAD is enough to make
    // git ignore it.
    if (!is_named_dot_git(folder) && is_head_of_repository(host_, info.path) && !unsafe_paths_in(folder).empty()) {
      set_aside(info.path);
    }
  }

  /// Returns the paths that could make git run a program, or expose other host files to a later sandbox.
  [[nodiscard]] std::set<std::string> unsafe_paths_in(const std::string& git_folder) const {
    std::set<std::string> unsafe;
    host_.walk(git_folder, [&](const FileInfo& info) {
      const auto name = relative_path(info.path, git_folder);
      const bool is_plain = (info.kind == FileKind::file || info.kind == FileKind::directory) && !info.unlistable;
      if (name.ends_with(suffix)) return false;
      if (!is_plain || name == "commondir" || name == "config.worktree" || name == "objects/info/alternates" ||
          name == "rebase-merge" || (parent_path(name) == "hooks" && !name.ends_with(".sample")) ||
          (name == "config" && !harmless_settings(info.path).second)) {
        unsafe.insert(info.path);
        return false;
      }
      return true;
    });
    return unsafe;
  }

  /// Returns the harmless settings of a configuration file, and whether all its settings are harmless.
  [[nodiscard]] std::pair<GitSettings, bool> harmless_settings(const std::string& path) const {
    GitSettings settings;
    const bool is_read = ignoring_errors([&] {
      std::string text;
      host_.read({&path, 1}, [&](std::size_t, const FileInfo& info, const ByteSource& content) {
        if (info.size > limits::ignore_file_bytes) throw_file_error("read", path, EFBIG);
        content([&](std::string_view bytes) { text += bytes; });
      });
      settings = read_git_settings(Git::offline("/", {}), {"--no-includes", "--file", "-"}, text);
    });
    const auto dropped = std::erase_if(settings, std::not_fn(is_harmless));
    return {std::move(settings), is_read && dropped == 0};
  }

  /// Renames a file out of the way. A configuration file is rewritten with its harmless settings, so that the
  /// repository still works.
  void set_aside(const std::string& path) {
    const std::string kept = base_name(path) == "config" ? format_git_settings(harmless_settings(path).first) : "";
    std::string name = concat({path, suffix});
    if (host_.stat(name)) name = concat({path, "-", random_hex(8), suffix});
    unlocked(std::string(parent_path(path)), [&] { host_.rename(path, name); });
    set_aside_.push_back(path);
    const NewEntry file{.path = path, .size = kept.size(), .content = [&](const ByteSink& sink) { sink(kept); }};
    if (!kept.empty()) host_.write({&file, 1});
  }

  HostFolder host_;
  IsUserOwned is_user_owned_;
  std::vector<std::string> set_aside_;
  bool has_new_marks_ = false;
};

}  // namespace paddock::detail
