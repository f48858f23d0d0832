#pragma once

#include <functional>
#include <memory>
#include <stop_token>
#include <string>
#include <vector>

#include <paddock/core/config.hpp>
#include <paddock/detail/sandbox/session_class.hpp>
#include <paddock/detail/store/tree.hpp>

// Withholds the credential files of mounted folders. A file that appears while the agent is working belongs to the
// agent, and any other belongs to the user. These functions do nothing if there are no mounts.
namespace paddock::detail {

class MountedCredentials;

/// Scans the mounts of a checked manifest, after `plan_mounted_git` has added its git folders. It denies every other
/// `.git` that could hold a copy of a credential file. Returns null if there are no mounts.
PADDOCK_INLINE std::shared_ptr<MountedCredentials> plan_mounted_credentials(ManifestSpec& manifest,
                                                                            const std::stop_token& stop);

/// Attaches the plan to the session that was opened with that manifest. Throws if the backend cannot hide the files.
PADDOCK_INLINE void begin_mounted_credentials(const Session& session, std::shared_ptr<MountedCredentials> plan);

/// Scans for new credential files, and returns all withheld paths in order.
PADDOCK_INLINE std::vector<std::string> withheld_in_mounts(const Session& session);

/// Returns a note to append to a tool's output, which names the withheld files that the model has not been told about.
/// It is empty if there are none.
PADDOCK_INLINE std::string withheld_files_notice(const Session& session);

/// Attributes all changes so far to the user.
PADDOCK_INLINE void note_users_changes(const Session& session);

/// Attributes all changes so far to the user, and makes the backend hide the withheld files. Later changes are
/// attributed to the agent until the returned function is called. That function never throws, and is null if there are
/// no mounts.
[[nodiscard]] PADDOCK_INLINE std::function<void()> begin_agents_changes(const Session& session);

/// Runs the file operation `change`, and attributes its effects to the agent.
PADDOCK_INLINE void change_as_agent(const Session& session, const std::function<void()>& change);

/// Snapshots never contain withheld files. So a credential file that is in the snapshot, and is unchanged, belongs to
/// the agent.
PADDOCK_INLINE void adopt_own_credentials(const Session& session, const Tree& snapshot);

/// Throws PathError if `access` to a driver's path would reach a withheld file.
PADDOCK_INLINE void check_not_withheld(const Session& session, const std::string& path, Access access);

}  // namespace paddock::detail

#ifndef PADDOCK_COMPILED
#include <paddock/detail/workspace/credentials/mounted_credentials.ipp>
#endif
