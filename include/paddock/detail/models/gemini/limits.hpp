#pragma once

#include <cstddef>

#include <paddock/core/limits.hpp>

namespace paddock::limits {

inline constexpr std::size_t gemini_reply_parts = 100'000;  // after neighbouring pieces of text are joined
inline constexpr std::size_t gemini_citation_bytes = 16 * mib;
inline constexpr std::size_t gemini_citation_searches = 64;  // for passages that are not where the server says
inline constexpr std::size_t gemini_schema_bytes = mib;      // that fitting may add to one schema
inline constexpr std::size_t gemini_schema_cache_bytes = 8 * mib;

}  // namespace paddock::limits
