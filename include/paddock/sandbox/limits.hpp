#pragma once

#include <chrono>
#include <cstddef>

#include <paddock/core/limits.hpp>

namespace paddock::limits {

// Defaults, which a call can change.
inline constexpr std::chrono::milliseconds command_time = std::chrono::minutes(30);
inline constexpr std::size_t command_output_bytes = mib;
inline constexpr std::size_t file_read_bytes = 256 * mib;

inline constexpr std::size_t command_argument_bytes = 128 * kib - 1;  // Linux's MAX_ARG_STRLEN, less the NUL
inline constexpr std::size_t unread_input_bytes = 16 * mib;
inline constexpr std::size_t symlinks_per_path = 40;  // as in Linux
inline constexpr std::size_t walk_depth = 512;

}  // namespace paddock::limits
