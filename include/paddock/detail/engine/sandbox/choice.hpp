#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include <paddock/run/data.hpp>

namespace paddock::detail {

/// All that decides where a run's sandbox comes from.
struct SandboxFacts {
  const SandboxPosition* saved = nullptr;     ///< What the run has recorded of its sandbox. Null if it never had one.
  bool shares_outer = false;                  ///< It is a nested run that uses the sandbox of the run around it.
  bool session_given = false;                 ///< By `SandboxOptions::session`.
  bool session_open = false;                  ///< The run still holds an open session.
  std::optional<std::string_view> backend{};  ///< The name of the runner's backend.
  bool has_store = false;
  bool state_given = false;     ///< By `SandboxOptions::session_state`.
  bool snapshot_given = false;  ///< By `SandboxOptions::snapshot`.
};

enum class SandboxChoice : std::uint8_t {
  outer_session,
  given_session,
  open_session,
  kept_workspace,
  last_checkpoint,
  given_state,
  given_snapshot,
  manifest,
  // The run cannot go on in these cases.
  no_backend,
  kept_on_other_backend,
  not_kept,
};

[[nodiscard]] inline SandboxChoice choose_sandbox(const SandboxFacts& facts) {
  if (facts.shares_outer) return SandboxChoice::outer_session;
  if (facts.session_given) return SandboxChoice::given_session;
  if (facts.session_open) return SandboxChoice::open_session;
  if (!facts.backend) return SandboxChoice::no_backend;
  if (const SandboxPosition* saved = facts.saved) {
    // Falling back to the snapshot would lose the edits of a pause, and strand the workspace.
    if (saved->keeper == KeptFor::run && facts.has_store && saved->backend != *facts.backend) {
      return SandboxChoice::kept_on_other_backend;
    }
    if (saved->keeper != KeptFor::nobody) return SandboxChoice::kept_workspace;
    if (!saved->snapshot.empty()) return SandboxChoice::last_checkpoint;
  }
  if (facts.state_given) return SandboxChoice::given_state;
  if (facts.saved != nullptr) return SandboxChoice::not_kept;
  return facts.snapshot_given ? SandboxChoice::given_snapshot : SandboxChoice::manifest;
}

}  // namespace paddock::detail
