#pragma once

#include <cerrno>

#include <paddock/core/text.hpp>
#include <paddock/detail/backends/git_folders.hpp>
#include <paddock/detail/backends/isolated/policy_mounts.hpp>
#include <paddock/detail/platform/fd.hpp>
#include <paddock/detail/platform/mount.hpp>
#include <paddock/detail/sandbox/sandbox_folders.hpp>
#include <paddock/sandbox/path.hpp>

// The mounts that put an isolated sandbox's git folders in place of the host's.
namespace paddock::detail {

/// The guards of the git folders, by their paths under `git_folders_root`, which is read-only.
inline Guards relocated_git_guards(const OwnGitFolders& folders, const PathPolicy& policy, const Guards& guards) {
  Guards relocated;
  for (const auto& [path, guard] : guards) {
    if (folders.holding(path) == nullptr) continue;
    relocated.emplace(relative_path(folders.relocate(path), git_folders_root), guard);
  }
  for (const OwnGitFolder& folder : folders.all()) {
    Guard& top = relocated[folder.name];
    if (!policy.can_read(folder.path)) {
      top = Guard::denied;
    } else if (top != Guard::read_only) {
      top = folder.writable ? Guard::writable : Guard::read_only;
    }
  }
  return relocated;
}

/// Applies the workspace's `guards` to the folders under `git_folders_root`, and covers each entry of the host that is
/// not covered yet. Removes the guards that have no place in the workspace, as those beneath a `.git` that is a file.
/// `policy` is what the guards were planned from. The caller is in the sandbox's user and mount namespaces.
inline void mount_git_folders(const OwnGitFolders& folders, const PathPolicy& policy, Guards& guards) {
  if (folders.all().empty()) return;
  // A cover is cloned from there with its guards, so it is never in the workspace without them.
  mount_guards(relocated_git_guards(folders, policy, guards), git_folders_root);

  const Fd root = open_root();
  const auto open_entry = [&](std::string_view folder, std::string_view name) {
    return open_beneath(root, join_path(folder.substr(1), name).c_str(), Open::path | Open::no_follow);
  };
  for (const OwnGitFolder& folder : folders.all()) {
    const Fd target = open_entry(sandbox_workspace, folder.path);
    const auto found = describe_mounted(target);
    if (!found && errno != ENOENT && errno != ENOTDIR && errno != ELOOP && errno != EACCES) {
      os_check(-1, concat({"cannot protect '", printable(folder.path), "'"}));
    }
    if (!found || !found->is_folder) {
      // '0' is the character after '/'.
      guards.erase(guards.lower_bound(folder.path + '/'), guards.lower_bound(folder.path + '0'));
      const auto own = guards.find(folder.path);
      if (own != guards.end() && (!found || own->second != Guard::denied)) guards.erase(own);
    }
    if (!found || !policy.can_read(folder.path)) continue;
    const Fd cover = open_entry(git_folders_root, found->is_folder ? folder.name : folder.gitfile_name());
    const auto wanted = describe_mounted(cover);
    if (!wanted || !wanted->is_same_file(*found)) attach_mount(clone_mount(cover, found->is_folder), target);
  }
}

}  // namespace paddock::detail
