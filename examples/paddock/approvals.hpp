#pragma once

#include <stop_token>
#include <string>

#include <paddock/run/state.hpp>

#include "display/console.hpp"

namespace program {

/// The account that is running the program, for the audit record.
std::string current_user();

/// As in "a.org:443, b.org:80".
std::string host_list(const std::vector<std::string>& hosts);

/// Shows each call that waits for a decision, whole.
void show_pending(Console& console, const std::vector<pd::PendingApproval>& calls);

/// Asks about the next call that waits, and records the decision in `run`. Returns false if the person leaves it.
bool ask_about_next(Console& console, pd::RunState& run, const std::stop_token& stop);

}  // namespace program
