#pragma once

#include <cstddef>
#include <cstdint>

#include <paddock/core/limits.hpp>

namespace paddock::limits {

inline constexpr std::size_t path_bytes = 4095;      // Linux's PATH_MAX, less the NUL
inline constexpr std::size_t path_name_bytes = 255;  // Linux's NAME_MAX
inline constexpr std::size_t path_depth = 256;
inline constexpr std::size_t manifest_entries = 100'000;

}  // namespace paddock::limits
