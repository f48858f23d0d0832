#pragma once

#include <paddock/run/workspaces.hpp>

namespace paddock::detail {

inline bool has_own_workspace(const RunData& run) {
  return run.session && !run.session->closed() && run.at.sandbox->is_own();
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
    Session::attach(backend, state).discard();
  } catch (const SandboxGoneError&) {
    return;  // the backend sweeps those that were not kept
  }
}

}  // namespace paddock::detail
