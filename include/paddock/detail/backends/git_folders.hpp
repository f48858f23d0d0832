#pragma once

#include <algorithm>
#include <cerrno>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include <paddock/core/text.hpp>
#include <paddock/detail/io/crypto.hpp>
#include <paddock/detail/workspace/host_folder.hpp>
#include <paddock/sandbox/driver.hpp>
#include <paddock/sandbox/manifest_spec.hpp>

namespace paddock::detail {

/// Where commands find all of a sandbox's git folders, each under its `OwnGitFolder::name`.
inline constexpr std::string_view git_folders_root = "/.paddock/git";

/// A folder of the sandbox's own, which takes the place of a `.git` in a mount.
struct OwnGitFolder {
  std::string path{};     ///< In the workspace.
  std::string name{};     ///< It follows from the path, so a persisted sandbox finds the folder again.
  bool writable = false;  ///< Whether the mount around it lets commands change it. File calls always can.

  /// Its absolute path outside the workspace.
  [[nodiscard]] std::string location() const { return join_path(git_folders_root, name); }

  /// A directory cannot be mounted over a file. Such a `.git` is covered with a file that sends git to `location`.
  [[nodiscard]] std::string gitfile_name() const { return name + ".gitfile"; }
  [[nodiscard]] std::string gitfile_content() const { return "gitdir: " + location() + "\n"; }
};

/// The folders of `ManifestSpec::git_folders`, and what the drivers' file calls must know about them.
class OwnGitFolders {
 public:
  /// Leaves out a path that the manifest mounts explicitly. Throws UserError for one that is not a `.git` in a mount.
  explicit OwnGitFolders(const ManifestSpec& manifest) {
    constexpr std::size_t name_digits = 24;
    std::set<std::string> paths;
    for (const std::string& path : manifest.git_folders) paths.insert(normal_path(path));
    for (const std::string& path : paths) {
      const Entry* innermost = nullptr;
      for (const Entry& entry : manifest.entries) {
        if (std::holds_alternative<source::Mount>(entry.source) && is_within(path, entry.path)) innermost = &entry;
      }
      if (innermost == nullptr || base_name(path) != ".git") {
        throw UserError(concat({"the git folder '", printable(path), "' is not a .git inside a mount"}));
      }
      if (innermost->path == path || holding(path) != nullptr) continue;
      folders_.push_back({.path = path,
                          .name = sha256(path).hex().substr(0, name_digits),
                          .writable = std::get<source::Mount>(innermost->source).writable});
    }
  }

  [[nodiscard]] const std::vector<OwnGitFolder>& all() const { return folders_; }

  /// Returns the git folder that is or contains `path`, or null.
  [[nodiscard]] const OwnGitFolder* holding(std::string_view path) const {
    if (folders_.empty() || path.starts_with('/')) return nullptr;
    for (; path != "."; path = parent_path(path)) {
      if (const OwnGitFolder* folder = find(path)) return folder;
    }
    return nullptr;
  }

  /// A path in a git folder as a path under `git_folders_root`. Any other is returned unchanged.
  [[nodiscard]] std::string relocate(const std::string& path) const {
    const OwnGitFolder* folder = holding(path);
    return folder == nullptr ? path : join_path(folder->location(), relative_path(path, folder->path));
  }

  /// Throws if removing or moving `path` would take a git folder, and so the host's entry, along.
  void check_removable(std::string_view verb, const std::string& path) const {
    const auto is_removed_too = [&](const OwnGitFolder& folder) { return is_within(folder.path, path); };
    if (!path.starts_with('/') && std::ranges::any_of(folders_, is_removed_too)) throw_file_error(verb, path, EBUSY);
  }

  using Stat = std::function<std::optional<FileInfo>(const std::string&)>;
  using Walk = std::function<void(const std::string&, const SessionDriver::Visitor&)>;

  /// A walk that shows each git folder, whatever the host has in its place. `plain_stat` and `plain_walk` must reach
  /// the sandbox's own folder when they are given its path.
  void walk(const std::string& folder, const SessionDriver::Visitor& visit, const Stat& plain_stat,
            const Walk& plain_walk) const {
    if (folders_.empty()) return plain_walk(folder, visit);
    std::vector<const OwnGitFolder*> reached;
    const auto enter = [&](const std::string& parent) {
      if (const OwnGitFolder* inside = find(join_path(parent, ".git"))) reached.push_back(inside);
    };
    enter(folder);
    plain_walk(folder, [&](const FileInfo& info) {
      if (find(info.path) != nullptr || !visit(info)) return false;
      if (info.kind == FileKind::directory && !info.unlistable) enter(info.path);
      return true;
    });
    for (const OwnGitFolder* own : reached) {
      auto info = plain_stat(own->path);
      if (!info) continue;
      // A command may have taken away the folder's permissions.
      info->unlistable = !ignoring_errors([&] { (void)plain_stat(join_path(own->path, "HEAD")); });
      if (visit(*info) && !info->unlistable) plain_walk(own->path, visit);
    }
  }

 private:
  [[nodiscard]] const OwnGitFolder* find(std::string_view path) const {
    if (base_name(path) != ".git") return nullptr;
    const auto found = std::ranges::lower_bound(
        folders_, path, {}, [](const OwnGitFolder& folder) { return std::string_view(folder.path); });
    return found != folders_.end() && found->path == path ? &*found : nullptr;
  }

  std::vector<OwnGitFolder> folders_;  // sorted by path
};

}  // namespace paddock::detail
