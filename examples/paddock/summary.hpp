#pragma once

#include <span>
#include <vector>

#include "context.hpp"

namespace program {

/// The model, the workspace and the backend, in a few words.
std::string describe(const Launch& flags);

/// One line for each, up to a screenful.
void show_changes(Console& console, std::span<const pd::Change> changes);

/// What the run has changed so far. If its snapshots cannot be read, it warns and gives nothing.
std::optional<std::vector<pd::Change>> changes_of(const pd::RunSummary& run, const Context& context);

/// Says how a run stands, what it changed, and the commands that come next.
void show_summary(const pd::RunSummary& run, const Launch& flags, const Context& context);

}  // namespace program
