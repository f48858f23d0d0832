#pragma once

#include <chrono>
#include <cstddef>

#include <paddock/core/limits.hpp>

namespace paddock::limits {

inline constexpr std::chrono::seconds mcp_connect_time{30};
inline constexpr std::chrono::seconds mcp_answer_time{60};
inline constexpr std::chrono::minutes mcp_request_time{30};
inline constexpr std::size_t mcp_message_bytes = 16 * mib;        // It also limits all pages of a list together.
inline constexpr std::size_t mcp_max_message_bytes = 1024 * mib;  // No option can exceed this.
inline constexpr std::size_t mcp_list_pages = 1000;
inline constexpr std::size_t mcp_list_entries = 10'000;
inline constexpr std::size_t mcp_tool_bytes = 256 * kib;
inline constexpr std::size_t mcp_output_tokens = 10'000;  // How much of a result the model gets.
inline constexpr std::size_t mcp_questions = 16;          // The most questions in one request.
inline constexpr std::size_t mcp_queued_progress = 1024;
inline constexpr std::size_t mcp_quoted_bytes = 1000;
inline constexpr std::size_t mcp_redirects = 3;
inline constexpr std::size_t mcp_resume_failures = 3;  // Consecutive failures of one stream.
inline constexpr std::size_t oauth_document_bytes = 256 * kib;
inline constexpr std::size_t oauth_rounds = 3;  // Authorization attempts for one request.

}  // namespace paddock::limits
