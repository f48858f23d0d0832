#pragma once

#include <cstddef>

#include <paddock/core/limits.hpp>

namespace paddock::limits {

inline constexpr std::size_t http_response_bytes = 64 * mib;
inline constexpr std::size_t http_stream_bytes = 256 * mib;
inline constexpr std::size_t http_status_line_bytes = 512;
inline constexpr std::size_t http_idle_connections = 256;
inline constexpr std::size_t sse_event_bytes = 64 * mib;

}  // namespace paddock::limits
