#pragma once

#include <cstddef>

#include <paddock/core/limits.hpp>

namespace paddock::limits {

inline constexpr std::size_t realtime_unread_bytes = 16 * mib;  // nearly six minutes of speech
inline constexpr std::size_t realtime_unsent_bytes = mib;
inline constexpr std::size_t realtime_history_bytes = 64 * mib;
inline constexpr std::size_t realtime_message_bytes = 96 * mib;  // above any item that history can hold

}  // namespace paddock::limits
