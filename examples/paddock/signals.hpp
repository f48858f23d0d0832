#pragma once

#include <stop_token>

namespace program {

/// Call it first, while there is one thread. The first SIGINT, SIGTERM or SIGHUP triggers the token, and a second
/// SIGINT or SIGTERM ends the process at once. A closed pipe or standard stream does no harm.
std::stop_token guard_process();

}  // namespace program
