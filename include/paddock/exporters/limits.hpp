#pragma once

#include <chrono>
#include <cstddef>

#include <paddock/core/limits.hpp>
#include <paddock/tracing/limits.hpp>

namespace paddock::limits {

inline constexpr std::size_t export_queue_spans = 8192;
inline constexpr std::size_t export_queue_bytes = 128 * mib;
inline constexpr std::size_t export_batch_spans = 128;
inline constexpr std::size_t export_batch_bytes = 2 * mib;
inline constexpr int export_attempts = 3;
inline constexpr std::chrono::seconds export_wait_time{30};
inline constexpr std::size_t exported_field_bytes = 100'000;  // This is the most that OpenAI accepts.
inline constexpr std::size_t page_text_bytes = 128 * kib;
inline constexpr std::size_t page_opaque_bytes = 2 * kib;
inline constexpr std::size_t page_image_bytes = 2 * mib;
inline constexpr std::size_t page_indent_levels = 12;

}  // namespace paddock::limits
