#pragma once

#include <cstddef>
#include <cstdint>

namespace paddock::limits {

// What Anthropic's API accepts across all the strict schemas of one request.
inline constexpr std::size_t anthropic_strict_tools = 20;
inline constexpr std::size_t anthropic_optional_parameters = 24;
inline constexpr std::size_t anthropic_union_parameters = 16;

inline constexpr std::size_t anthropic_name_length = 64;  // of a call's id, a tool's name and a parameter's name
inline constexpr std::size_t anthropic_blocks_per_reply = 16'384;
inline constexpr std::int64_t anthropic_default_output_tokens = 32'000;  // for a model whose own limit is not known

}  // namespace paddock::limits
