#pragma once

#include <optional>
#include <string>

#include <paddock/run/data.hpp>

namespace paddock::detail {

/// The call as its tool takes it: a text tool's text is unwrapped. Throws ArgumentsError if that cannot be done.
PADDOCK_INLINE ToolCall call_for_tool(const RunData& run, const Call& call);

/// Whether a standing decision settles `call`. No standing approval covers an address, since listing one lifts the ban
/// on private ones.
PADDOCK_INLINE bool settles(const StandingDecision& decision, const RunData& run, const Call& call);

/// Applies a decision to a call of `run`, and returns its entry for the audit record.
PADDOCK_INLINE audit::Entry decide(RunData& run, Call& call, const StandingDecision& decision,
                                   const std::optional<std::string>& arguments = std::nullopt);

}  // namespace paddock::detail

#ifndef PADDOCK_COMPILED
#include <paddock/detail/engine/approvals.ipp>
#endif
