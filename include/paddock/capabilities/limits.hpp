#pragma once

#include <chrono>
#include <cstddef>

#include <paddock/core/limits.hpp>

namespace paddock::limits {

inline constexpr std::size_t patch_bytes = 16 * mib;
inline constexpr std::size_t patch_operations = 1024;
inline constexpr std::size_t patched_file_bytes = 64 * mib;
inline constexpr std::size_t patched_bytes = 256 * mib;  // summed over the sections of one patch
inline constexpr std::size_t patch_steps_per_line = 256;
inline constexpr std::size_t image_bytes = 10 * mib;

inline constexpr std::size_t command_output_tokens = 10'000;
inline constexpr std::size_t streamed_output_bytes = 4 * mib;  // for each call
inline constexpr std::size_t live_commands = 64;
inline constexpr std::chrono::minutes yield_time{5};

}  // namespace paddock::limits
