#pragma once

#include <cstdint>

namespace paddock {

/// Tokens and requests, for one model call or summed over many.
struct Usage {
  std::int64_t requests = 0;
  std::int64_t input_tokens = 0;
  std::int64_t output_tokens = 0;
  std::int64_t cached_tokens = 0;       ///< Part of `input_tokens`.
  std::int64_t cache_write_tokens = 0;  ///< Part of `input_tokens`.
  std::int64_t reasoning_tokens = 0;    ///< Part of `output_tokens`.

  [[nodiscard]] constexpr std::int64_t total_tokens() const { return input_tokens + output_tokens; }

  constexpr Usage& operator+=(const Usage& other) {
    requests += other.requests;
    input_tokens += other.input_tokens;
    output_tokens += other.output_tokens;
    cached_tokens += other.cached_tokens;
    cache_write_tokens += other.cache_write_tokens;
    reasoning_tokens += other.reasoning_tokens;
    return *this;
  }
  bool operator==(const Usage&) const = default;
};

}  // namespace paddock
