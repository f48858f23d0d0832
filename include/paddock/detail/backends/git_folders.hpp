#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <paddock/core/config.hpp>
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
  PADDOCK_INLINE explicit OwnGitFolders(const ManifestSpec& manifest);

  [[nodiscard]] const std::vector<OwnGitFolder>& all() const { return folders_; }

  /// The one that is or holds a driver's path, else null.
  [[nodiscard]] PADDOCK_INLINE const OwnGitFolder* holding(std::string_view path) const;

  /// A path in a git folder as a path under `git_folders_root`. Any other is returned unchanged.
  [[nodiscard]] PADDOCK_INLINE std::string relocate(const std::string& path) const;

  /// Throws if removing or moving `path` would take a git folder, and so the host's entry, along.
  PADDOCK_INLINE void check_removable(std::string_view verb, const std::string& path) const;

  using Stat = std::function<std::optional<FileInfo>(const std::string&)>;
  using Walk = std::function<void(const std::string&, const SessionDriver::Visitor&)>;

  /// A walk that shows each git folder, whatever the host has in its place. `plain_stat` and `plain_walk` must reach
  /// the sandbox's own folder when they are given its path.
  PADDOCK_INLINE void walk(const std::string& folder, const SessionDriver::Visitor& visit, const Stat& plain_stat,
                           const Walk& plain_walk) const;

 private:
  [[nodiscard]] PADDOCK_INLINE const OwnGitFolder* find(std::string_view path) const;

  std::vector<OwnGitFolder> folders_;  // sorted by path
};

}  // namespace paddock::detail

#ifndef PADDOCK_COMPILED
#include <paddock/detail/backends/git_folders.ipp>
#endif
