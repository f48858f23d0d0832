#pragma once

#include <span>
#include <vector>

#include <paddock/run/data.hpp>

// Keeps the workspaces of runs on disk, and lets them go.

namespace paddock::detail {

/// Makes the run's own workspace outlast this process, and notes that in the run.
PADDOCK_INLINE void keep_workspace(RunData& run);

/// Undoes that, so that the workspace goes with its last handle.
PADDOCK_INLINE void release_workspace(const RunData& run);

/// Deletes a kept workspace, if it is still there. Throws SandboxBusyError.
PADDOCK_INLINE void delete_workspace(const AnySandboxClient& backend, const SessionState& state);

/// Deletes the workspaces of `run` and its nested runs. Returns those that are kept on none of `backends`.
PADDOCK_INLINE std::vector<SessionState> delete_workspaces(const RunData& run,
                                                           std::span<const AnySandboxClient> backends);

}  // namespace paddock::detail

#ifndef PADDOCK_COMPILED
#include <paddock/detail/engine/workspaces.ipp>
#endif
