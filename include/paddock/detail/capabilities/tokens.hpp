#pragma once

#include <cstddef>

namespace paddock::detail {

/// This estimate is used wherever a server does not report a token count.
inline constexpr std::size_t bytes_per_token = 4;

constexpr std::size_t tokens_in(std::size_t bytes) { return (bytes + bytes_per_token - 1) / bytes_per_token; }

}  // namespace paddock::detail
