#pragma once

#include <chrono>
#include <cstddef>

#include <paddock/core/limits.hpp>

namespace paddock::limits {

inline constexpr std::size_t patch_bytes = 16 * mib;
inline constexpr std::size_t patch_operations = 1024;
inline constexpr std::size_t patched_file_bytes = 64 * mib;
inline constexpr std::size_t patched_bytes = 256 * mib;  // This is the total for one patch.
inline constexpr std::size_t patch_steps_per_line = 256;
inline constexpr std::size_t patch_notes = 8;  // This applies to each section of a patch.
inline constexpr std::size_t image_bytes = 10 * mib;

inline constexpr std::size_t command_output_tokens = 10'000;
inline constexpr std::size_t streamed_output_bytes = 4 * mib;  // This applies to each tool call.
inline constexpr std::size_t redrawn_lines = 64;               // A command can overwrite this many lines.
inline constexpr std::size_t redrawn_bytes = 16 * kib;
inline constexpr std::size_t live_commands = 64;
inline constexpr std::chrono::minutes yield_time{5};

inline constexpr std::size_t memory_summary_tokens = 15'000;
inline constexpr std::size_t memory_index_bytes = 4 * mib;
inline constexpr std::size_t memory_note_bytes = 32 * kib;
inline constexpr std::size_t memory_request_tokens = 100'000;
inline constexpr std::size_t conversations_per_learning = 256;
inline constexpr std::size_t learning_failures = 3;  // A phase of learning gives up after this many failures.
inline constexpr std::size_t conversations_kept = 1024;
inline constexpr std::size_t rollout_id_bytes = 128;
inline constexpr std::size_t rollout_run_bytes = 2 * mib;  // This counts the text before JSON encoding.
inline constexpr std::size_t rollout_bytes = 32 * mib;

inline constexpr std::size_t skills = 1024;
inline constexpr std::size_t skill_file_bytes = mib;
inline constexpr std::size_t skill_front_matter_bytes = 16 * kib;
inline constexpr std::size_t skill_name_bytes = 128;
inline constexpr std::size_t skill_description_bytes = 4 * kib;

}  // namespace paddock::limits
