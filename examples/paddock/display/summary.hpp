#pragma once

#include <optional>
#include <string>

#include "../context.hpp"

namespace program {

/// The model, the workspace and the backend, in a few words.
std::string describe(const Launch& flags);

std::string describe(const pd::RunParent& parent);

/// What the run has changed so far. If its snapshots cannot be read, it warns and gives nothing.
std::optional<pd::ChangeSummary> changes_of(const pd::RunSummary& run, const Launch& flags, const Context& context);

/// Says how a run stands, what it changed, and the commands that come next. It returns the same for a script.
Outcome conclude(const pd::RunSummary& run, const Launch& flags, const Context& context);

}  // namespace program
