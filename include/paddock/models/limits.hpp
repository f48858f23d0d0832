#pragma once

#include <cstddef>

#include <paddock/core/limits.hpp>

namespace paddock::limits {

inline constexpr std::size_t quoted_error_bytes = 2 * kib;

}  // namespace paddock::limits
