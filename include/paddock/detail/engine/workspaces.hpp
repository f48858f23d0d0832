#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include <paddock/detail/engine/sandbox_lease.hpp>
#include <paddock/detail/sandbox/client_class.hpp>

namespace paddock::detail {

inline bool has_own_workspace(const RunData& run) {
  return run.session && !sandbox_support().closed(*run.session) && run.at.sandbox->is_own();
}

/// Makes the run's own workspace outlast this process. Returns whether it has one.
inline bool persist_workspace(const RunData& run) {
  if (!has_own_workspace(run)) return false;
  sandbox_support().persist(*run.session);
  return true;
}

/// Undoes `persist_workspace`, so that the workspace is deleted with its last handle.
inline void release_workspace(const RunData& run) {
  if (has_own_workspace(run)) sandbox_support().release(*run.session);
}

/// Deletes a kept workspace, if it is still there. Throws SandboxBusyError.
inline void delete_workspace(const AnySandboxClient& backend, const SessionState& state) {
  try {
    sandbox_support().discard(sandbox_support().attach(backend, state));
  } catch (const SandboxGoneError&) {
    return;  // the backend sweeps those that were not kept
  }
}

/// Deletes the workspaces of `run` and its nested runs. Returns those that are kept on none of `backends`.
inline std::vector<SessionState> delete_workspaces(const RunData& run, std::span<const AnySandboxClient> backends) {
  std::vector<SessionState> left;
  for_each_run(run, [&](const RunData& each) {
    if (has_own_workspace(each)) return sandbox_support().discard(*each.session);
    if (!each.at.sandbox || !each.at.sandbox->is_own()) return;
    const bool kept = each.at.sandbox->keeper == KeptFor::run;
    if (!kept && each.at.status == RunStatus::completed) return;
    const SessionState state = each.at.sandbox->session_state();
    if (const auto backend = std::ranges::find(backends, state.backend, &AnySandboxClient::name);
        backend != backends.end()) {
      delete_workspace(*backend, state);
    } else if (kept && !each.at.sandbox->spare) {
      left.push_back(state);
    }
  });
  return left;
}

}  // namespace paddock::detail
