#pragma once

#include <cstddef>

#include <paddock/core/limits.hpp>

namespace paddock::limits {

inline constexpr std::size_t realtime_unread_bytes = 16 * mib;  // This is nearly six minutes of speech.
inline constexpr std::size_t realtime_unsent_bytes = mib;
inline constexpr std::size_t realtime_history_bytes = 64 * mib;
// Larger than any item that the history can hold.
inline constexpr std::size_t realtime_message_bytes = 96 * mib;

}  // namespace paddock::limits
