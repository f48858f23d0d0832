#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include <paddock/agent/model.hpp>
#include <paddock/core/item.hpp>
#include <paddock/core/text.hpp>
#include <paddock/detail/core/ranges.hpp>
#include <paddock/detail/engine/answers.hpp>

namespace paddock::detail {

/// Returns the largest limit that, applied to each of `parts`, brings the sum of their sizes within `total`.
template <class Parts, class SizeOf>
std::size_t max_size_per_part(const Parts& parts, SizeOf size_of, std::size_t total) {
  auto sizes = parts | ranges::views::transform(size_of) | ranges::to<std::vector<std::size_t>>;
  std::ranges::sort(sizes);
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    const std::size_t share = total / (sizes.size() - i);
    if (sizes[i] > share) return share;
    total -= sizes[i];
  }
  return std::string::npos;
}

/// Joins `parts` as lines, within `max_bytes`. The longest parts are shortened first. If that is not enough, the middle
/// of the joined text is removed.
inline std::string join_abridged(std::span<const std::string> parts, std::size_t max_bytes) {
  constexpr std::size_t min_part_bytes = 160;
  const auto size_of = [](const std::string& part) { return part.size() + 1; };
  const std::size_t cap = std::max(max_size_per_part(parts, size_of, max_bytes), min_part_bytes);
  std::string joined;
  for (const auto& part : parts) joined.append(abridge(part, cap - 1)).push_back('\n');
  return abridge(joined, max_bytes);
}

/// Formats an item for a transcript that a model will read. Returns an empty string for reasoning and opaque items.
inline std::string transcript_entry(const Item& item) {
  const auto note = [](const auto& body) { return body.attachments.empty() ? "" : " (with attachments)"; };
  if (const auto* message = item.as<Message>()) {
    return concat({"[", role_name(message->role), note(*message), "] ", message->text, message->refusal});
  }
  if (const auto* call = item.as<ToolCall>()) return concat({"[call ", call->name, "] ", call->arguments});
  if (const auto* result = item.as<ToolResult>()) return concat({"[result", note(*result), "] ", result->text});
  return {};
}

/// Returns an agent's settings, adapted for a single request without tools.
inline ModelSettings without_tool_settings(ModelSettings settings) {
  settings.tool_choice.reset();
  settings.parallel_tool_calls.reset();
  settings.compact_threshold.reset();
  return settings;
}

inline std::string answer_text(const ModelResponse& response) {
  const Message* answer = find_answer(response.items);
  return answer != nullptr ? answer->text : std::string();
}

}  // namespace paddock::detail
