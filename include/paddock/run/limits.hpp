#pragma once

#include <chrono>
#include <cstddef>

#include <paddock/core/limits.hpp>

namespace paddock::limits {

inline constexpr int turns = 10;
inline constexpr int sandbox_turns = 100;  // for a run that has a sandbox agent
inline constexpr int overflow_retries = 4;
inline constexpr int reply_retries = 3;  // in a row, after a reply without an answer or a call
inline constexpr std::chrono::milliseconds reply_backoff_time{250};  // it doubles; only after a reply that ended early
inline constexpr int sandbox_rebuilds = 3;                           // in one `run` or `resume`
inline constexpr std::size_t concurrent_tools = 16;
inline constexpr std::size_t rejection_bytes = 40'000;  // as much as a command's output
inline constexpr std::size_t run_title_bytes = 200;
inline constexpr std::size_t queued_events = 1024;

// Calls that fail in the same way again and again.
inline constexpr int repeats = 7;
inline constexpr int failures_before_notice = 3;
inline constexpr std::size_t recent_calls = 16;  // the longest cycle of calls that is noticed

// Tool search. The tools of an agent's sources are deferred if they exceed either of the first two.
inline constexpr std::size_t shown_source_tools = 100;
inline constexpr std::size_t shown_source_bytes = 128 * kib;
inline constexpr std::size_t loaded_tools = 64;
inline constexpr std::size_t tools_per_search = 8;
inline constexpr std::size_t tools_by_name = 32;  // in one search
inline constexpr std::size_t tools_per_listing = 100;
inline constexpr std::size_t tool_query_bytes = 4 * kib;
inline constexpr std::size_t tool_query_words = 32;
inline constexpr std::size_t tools_in_error = 40;  // how many names the answer to a call of an unknown tool gives

// Recovery from a request that a model's server refuses.
inline constexpr std::size_t repairs = 1024;   // that one run remembers
inline constexpr int recovery_requests = 128;  // for one refused request, not counting retries
inline constexpr std::size_t repair_description_bytes = 1 * kib;
inline constexpr std::size_t long_result_bytes = 4 * kib;  // what is sent of a result that makes a request too large

// Limits on what a run saves of its sandbox's home folders and /tmp, and of an interrupted command.
inline constexpr std::size_t outside_bytes = 64 * mib;
inline constexpr std::size_t outside_entries = 10'000;
// How many lost paths, and how many lost processes, the model is told of.
inline constexpr std::size_t outside_names = 8;
inline constexpr std::size_t saved_output_bytes = 8 * kib;

// What a sandbox agent is told of its workspace at the start of a run.
inline constexpr std::size_t guides = 16;  // AGENTS.md files that are read; others are only named
inline constexpr std::size_t guide_bytes = 32 * kib;
inline constexpr std::size_t all_guides_bytes = 64 * kib;
inline constexpr std::size_t bearings_folders = 8;
inline constexpr std::size_t bearings_entries = 80;  // for each folder
inline constexpr std::size_t bearings_changes = 30;  // for each repository
inline constexpr std::size_t bearings_line_bytes = 256;
inline constexpr std::chrono::seconds bearings_time{5};

}  // namespace paddock::limits
