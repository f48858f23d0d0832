#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include <paddock/detail/engine/setup.hpp>

namespace paddock::detail {

class LiveModel;

/// As a default argument, `{}` would make each caller compile the destructors of all the options.
PADDOCK_INLINE const RunOptions& default_run_options();

PADDOCK_INLINE std::string new_run_id();

/// Returns the agents' names in sorted order, as a run records them.
PADDOCK_INLINE std::vector<std::string> names_of(std::span<const AgentSpec> team);

/// These throw UserError for a set-up that cannot work, or that does not fit the run.
PADDOCK_INLINE void check_setup(const RunSetup& setup);
PADDOCK_INLINE RunData new_run(const RunSetup& setup, const Input& input);
PADDOCK_INLINE RunData resumed_run(const RunSetup& setup, RunData run);

/// Drives a run until it completes or pauses. Any error thrown after the set-up has been checked carries the run.
PADDOCK_INLINE RunState drive(const RunSetup& setup, Origin origin);

/// Drives a run inside the tool call `call`, or goes on with the one that the call began earlier, and returns it
/// complete. It shares the outer run's context, usage, trace and journal; and, without a `host` of its own, its model
/// and sandbox. If it pauses, so does the outer run.
///
/// Returns nothing if the call is to be made again later. The tool must then return, and its output is not used.
PADDOCK_INLINE std::optional<RunState> drive_nested(ToolContext& call, std::span<const AgentSpec> team,
                                                    const Host* host, RunOptions options, const Input& input);

/// These make and drive a run whose model is live. The first throws UserError for a bad set-up.
PADDOCK_INLINE RunData new_live_run(const RunSetup& setup);
PADDOCK_INLINE RunState drive_live(const RunSetup& setup, RunData run, LiveModel& model);

PADDOCK_INLINE std::vector<SessionState> discard_run(const Host& host, const RunData& run);

}  // namespace paddock::detail

#ifndef PADDOCK_COMPILED
#include <paddock/detail/engine/drive.ipp>
#endif
