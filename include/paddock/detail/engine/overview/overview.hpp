#pragma once

#include <string>

#include <paddock/agent/context.hpp>
#include <paddock/core/config.hpp>

namespace paddock::detail {

/// Describes the run's sandbox as its active agent's user finds it: the AGENTS.md files, the top of the tree, the git
/// state, the date and, if `with_programs` is set, the programs on the PATH. The text is saved with the run, so every
/// path in it is relative to the workspace.
///
/// It runs at most one command, and leaves out any part that fails. Throws only CancelledError and SandboxGoneError.
PADDOCK_INLINE std::string gather_overview(const RunContext& run, bool with_programs);

}  // namespace paddock::detail

#ifndef PADDOCK_COMPILED
#include <paddock/detail/engine/overview/overview.ipp>
#endif
