#pragma once

#include <chrono>
#include <cstddef>

#include <paddock/core/limits.hpp>

namespace paddock::limits {

inline constexpr std::size_t recording_bytes = 256 * mib;
inline constexpr std::size_t recording_exchanges = 100'000;
inline constexpr std::size_t recording_parts = 50'000'000;  // in all of its requests, with each repeat counted
inline constexpr std::size_t replay_value_bytes = 512;      // of one value that matching passes over
inline constexpr std::chrono::seconds replay_cancel_time{30};

}  // namespace paddock::limits
