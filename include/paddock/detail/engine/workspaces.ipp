#pragma once

#include <paddock/detail/engine/workspaces.hpp>

#include <algorithm>

#include <paddock/detail/engine/spare_workspace.hpp>

namespace paddock::detail {

inline bool has_own_workspace(const RunData& run) {
  return run.session && !run.session->closed() && run.at.sandbox->is_own();
}

inline void discard_workspace(const Session& session) {
  cancel_keeping_if_edited(session);
  session.discard();
}

PADDOCK_INLINE void keep_workspace(RunData& run) {
  if (!has_own_workspace(run)) return;
  run.session->persist();
  run.at.sandbox->keeper = Keeper::run;
}

PADDOCK_INLINE void release_workspace(const RunData& run) {
  if (has_own_workspace(run)) run.session->release();
}

PADDOCK_INLINE void delete_workspace(const AnySandboxClient& backend, const SessionState& state) {
  try {
    discard_workspace(Session::attach(backend, state));
  } catch (const SandboxGoneError&) {
    return;  // the backend sweeps those that were not kept
  }
}

PADDOCK_INLINE std::vector<SessionState> delete_workspaces(const RunData& run,
                                                           std::span<const AnySandboxClient> backends) {
  std::vector<SessionState> left;
  for_each_run(run, [&](const RunData& each) {
    if (has_own_workspace(each)) return discard_workspace(*each.session);
    if (!each.at.sandbox || !each.at.sandbox->is_own()) return;
    const bool kept = each.at.sandbox->keeper == Keeper::run;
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
