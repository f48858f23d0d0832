#pragma once

#include <paddock/core/config.hpp>
#include <paddock/detail/backends/git_folders.hpp>
#include <paddock/detail/backends/isolated/policy_mounts.hpp>
#include <paddock/sandbox/path.hpp>

// The mounts that put an isolated sandbox's git folders in place of the host's.
namespace paddock::detail {

/// Applies the workspace's `guards` to the folders under `git_folders_root`, and covers each entry of the host that is
/// not covered yet. Removes the guards that have no place in the workspace, as those beneath a `.git` that is a file.
/// `policy` is what the guards were planned from. The caller is in the sandbox's user and mount namespaces.
PADDOCK_INLINE void mount_git_folders(const OwnGitFolders& folders, const PathPolicy& policy, Guards& guards);

}  // namespace paddock::detail

#ifndef PADDOCK_COMPILED
#include <paddock/detail/backends/isolated/git_mounts.ipp>
#endif
