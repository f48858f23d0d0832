#pragma once

#include <string>
#include <string_view>

#include <paddock/core/config.hpp>

namespace paddock::detail {

/// The hunks of a unified diff, with three lines of context. Time is near linear: where texts differ widely, the hunks
/// may be longer than the shortest possible.
PADDOCK_INLINE std::string unified_hunks(std::string_view before, std::string_view after);

}  // namespace paddock::detail

#ifndef PADDOCK_COMPILED
#include <paddock/sandbox/line_diff.ipp>
#endif
