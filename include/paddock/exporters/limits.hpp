#pragma once

#include <cstddef>

#include <paddock/core/limits.hpp>

namespace paddock::limits {

inline constexpr std::size_t export_queue_spans = 8192;
inline constexpr std::size_t export_queue_bytes = 128 * mib;
inline constexpr std::size_t export_batch_spans = 128;
inline constexpr std::size_t export_batch_bytes = 2 * mib;
inline constexpr std::size_t exported_field_bytes = 100'000;  // what OpenAI's ingest accepts
inline constexpr std::size_t page_text_bytes = 128 * kib;
inline constexpr std::size_t page_image_bytes = 2 * mib;

}  // namespace paddock::limits
