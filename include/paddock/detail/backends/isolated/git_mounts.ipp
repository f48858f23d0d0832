#pragma once

#include <paddock/detail/backends/isolated/git_mounts.hpp>

#include <cerrno>
#include <string>

#include <paddock/core/text.hpp>
#include <paddock/detail/backends/isolated/isolated_view.hpp>
#include <paddock/detail/platform/fd.hpp>
#include <paddock/detail/platform/mount.hpp>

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

PADDOCK_INLINE void mount_git_folders(const OwnGitFolders& folders, const PathPolicy& policy, Guards& guards) {
  if (folders.all().empty()) return;
  // A cover is cloned from there with its guards, so it is never in the workspace without them.
  mount_guards(relocated_git_guards(folders, policy, guards), git_folders_root);

  const Fd root = open_root();
  const auto open_entry = [&](std::string_view folder, std::string_view name) {
    return open_beneath(root, join_path(folder.substr(1), name).c_str(), Open::path | Open::no_follow);
  };
  for (const OwnGitFolder& folder : folders.all()) {
    const Fd target = open_entry(isolated_root, folder.path);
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
