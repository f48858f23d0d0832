#pragma once

#include <paddock/run/setup.hpp>

namespace paddock::detail {

PADDOCK_INLINE std::string new_run_id();

/// Drives a run until it completes or pauses. What it throws after the set-up is checked carries the run.
PADDOCK_INLINE RunState drive(const Setup& setup, Origin origin);

/// Drives a run inside the tool call `call`, or goes on with the one that the call began earlier, and returns it
/// complete. It shares the outer run's context, usage, trace and journal; and, without a `host` of its own, its model
/// and sandbox. If it pauses, so does the outer run.
PADDOCK_INLINE RunState drive_nested(ToolContext& call, std::span<const AgentSpec> team, const Host* host,
                                     RunOptions options, const Input& input);

}  // namespace paddock::detail

#ifndef PADDOCK_COMPILED
#include <paddock/run/drive.ipp>
#endif
