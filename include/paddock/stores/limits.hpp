#pragma once

#include <cstddef>

#include <paddock/core/limits.hpp>

namespace paddock::limits {

inline constexpr std::size_t conversation_id_bytes = 512;
inline constexpr std::size_t stored_item_bytes = 64 * mib;
inline constexpr std::size_t shortest_conversation_key_bytes = 32;

}  // namespace paddock::limits
