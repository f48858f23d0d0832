#pragma once

#include <memory>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include <paddock/core/config.hpp>
#include <paddock/detail/sandbox/session_class.hpp>
#include <paddock/detail/store/tree.hpp>

// Keeps the repositories in mounted folders out of a sandbox's reach. Commands work in git folders of the sandbox's
// own, and cannot change the hooks and settings that the user's git would run.
namespace paddock::detail {

class MountedGit;

/// Finds the repositories, and adds their git folders and protected paths to a checked manifest. Null without mounts.
PADDOCK_INLINE std::shared_ptr<MountedGit> plan_mounted_git(ManifestSpec& manifest, const std::stop_token& stop);

/// Attaches the plan to the session that was opened with that manifest, and fills the git folders that are empty.
PADDOCK_INLINE void begin_mounted_git(const Session& session, std::shared_ptr<MountedGit> plan,
                                      const std::stop_token& stop);

[[nodiscard]] PADDOCK_INLINE bool has_mounted_git(const Session& session);

/// Disables the hooks and settings that git could run in repositories that commands have created, and warns the user.
/// Given the entries that have changed since the last such call, it searches only if they or earlier ones show such a
/// repository. Returns whether it changed anything.
PADDOCK_INLINE bool disable_new_repositories(const Session& session, const Tree* changed_entries = nullptr);

/// The same for a mounted root whose sandbox was lost. `before` is the workspace at its start. Returns the warnings.
PADDOCK_INLINE std::vector<std::string> disable_new_repositories(const ManifestSpec& manifest, const Tree& before);

/// Disables new repositories, and imports the agent's commits into the host repositories as branches under
/// `paddock/NAME/`.
PADDOCK_INLINE void deliver_mounted_commits(const Session& session, std::string_view name);

/// Lists the current content of the git folders in a session's mounts.
PADDOCK_INLINE Tree list_mounted_git_folders(const Session& session);

}  // namespace paddock::detail

#ifndef PADDOCK_COMPILED
#include <paddock/detail/workspace/git/mounted_git.ipp>
#endif
