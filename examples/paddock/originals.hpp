#pragma once

#include <string>
#include <vector>

#include "launch.hpp"
#include "state_folder.hpp"

namespace program {

/// Keeps a new run's tests from running the original of the project in place of the copy. It drops each `--read` that
/// would cause that, and returns the warnings to show. Throws UsageError if there is no such remedy.
std::vector<std::string> keep_tests_on_the_copy(Launch& flags, StateFolder& state);

}  // namespace program
