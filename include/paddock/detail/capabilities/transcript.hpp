#pragma once

#include <algorithm>
#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <paddock/agent/model.hpp>
#include <paddock/core/item.hpp>
#include <paddock/core/text.hpp>
#include <paddock/detail/engine/answers.hpp>

namespace paddock::detail {

/// The largest cap on each of `sizes` that brings their sum within `total`. Small ones are left whole.
inline std::size_t fair_cap(std::vector<std::size_t> sizes, std::size_t total) {
  std::ranges::sort(sizes);
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    const std::size_t share = total / (sizes.size() - i);
    if (sizes[i] > share) return share;
    total -= sizes[i];
  }
  return std::string::npos;
}

/// `parts` joined within `max_bytes`. The longest lose their middles first, and only then does the whole.
inline std::string join_within(std::span<const std::string> parts, std::size_t max_bytes) {
  constexpr std::size_t least_part_bytes = 160;
  std::vector<std::size_t> sizes;
  for (const auto& part : parts) sizes.push_back(part.size() + 1);
  const std::size_t cap = std::max(fair_cap(std::move(sizes), max_bytes), least_part_bytes);
  std::string joined;
  for (const auto& part : parts) joined.append(abridge(part, cap - 1)).push_back('\n');
  return abridge(joined, max_bytes);
}

/// An item as a model reads it in a transcript. Empty for reasoning and for what only a server understands.
inline std::string transcript_entry(const Item& item) {
  const auto note = [](const auto& body) { return body.attachments.empty() ? "" : " (with attachments)"; };
  if (const auto* message = item.as<Message>()) {
    return concat({"[", role_name(message->role), note(*message), "] ", message->text, message->refusal});
  }
  if (const auto* call = item.as<ToolCall>()) return concat({"[call ", call->name, "] ", call->arguments});
  if (const auto* result = item.as<ToolResult>()) return concat({"[result", note(*result), "] ", result->text});
  return {};
}

/// An agent's settings, fit for a single question without tools.
inline ModelSettings without_tool_settings(ModelSettings settings) {
  settings.tool_choice.reset();
  settings.parallel_tool_calls.reset();
  settings.compact_threshold.reset();
  return settings;
}

inline std::string text_of(const ModelResponse& response) {
  const Message* answer = find_answer(response.items);
  return answer != nullptr ? answer->text : std::string();
}

}  // namespace paddock::detail
