#pragma once

#include "context.hpp"

namespace program {

/// Says how to free the state folder if its disk is full, or if it has grown large.
/// `may_measure` is for commands that add to the folder, free it or list its runs. `ran_out` says that a write has just
/// failed for want of room, which it may have given back since.
void report_on_space(const Context& context, bool may_measure, bool ran_out = false);

/// Makes the next report measure the folder again.
void forget_measured_size(const StateFolder& state);

}  // namespace program
