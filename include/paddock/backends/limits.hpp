#pragma once

#include <cstddef>

#include <paddock/core/limits.hpp>

namespace paddock::limits {

// Of one isolated sandbox. /tmp and /dev/shm are held in memory, and each has these limits.
inline constexpr std::size_t isolated_tmp_bytes = 2048 * mib;
inline constexpr std::size_t isolated_tmp_entries = 1'000'000;
inline constexpr std::size_t isolated_processes = 4096;  // threads count too

}  // namespace paddock::limits
