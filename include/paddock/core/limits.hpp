#pragma once

#include <cstddef>

namespace paddock::limits {

inline constexpr std::size_t kib = 1024;
inline constexpr std::size_t mib = 1024 * kib;

inline constexpr std::size_t json_depth = 128;
/// A text may hold `json_values`, and one more for each `json_bytes_per_value` of its size.
inline constexpr std::size_t json_values = 1'000'000;
inline constexpr std::size_t json_bytes_per_value = 16;
inline constexpr std::size_t schema_depth = 100;
inline constexpr std::size_t schema_nodes = 100'000;
inline constexpr std::size_t tool_name_length = 64;
inline constexpr std::size_t tool_output_bytes = 10 * mib;  // what the Responses API accepts
inline constexpr std::size_t attachment_bytes = 32 * mib;
inline constexpr std::size_t calls_per_reply = 1024;
inline constexpr std::size_t citations_per_message = 4096;
inline constexpr std::size_t reasoning_details_per_reply = 4096;
inline constexpr int rate_limit_retries = 100;
inline constexpr std::size_t nested_runs = 16;
inline constexpr std::size_t min_masked_key_bytes = 12;
inline constexpr std::size_t min_masked_mixed_bytes = 8;  // of a value with both letters and digits
inline constexpr std::size_t spans_per_trace = 100'000;

}  // namespace paddock::limits
