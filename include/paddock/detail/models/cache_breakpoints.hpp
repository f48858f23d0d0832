#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include <paddock/core/json.hpp>
#include <paddock/detail/models/request_body.hpp>

// Behind OpenRouter and similar gateways, Claude and some of Alibaba's models cache a prompt only up to a breakpoint.

namespace paddock::detail::gateway_cache {

inline constexpr std::string_view control = R"({"type":"ephemeral"})";
inline constexpr std::string_view breakpoint = R"(,"cache_control":{"type":"ephemeral"})";

/// The last member of a text part. Quotes within JSON strings are escaped, so no text can be mistaken for it.
inline constexpr std::string_view text_part_end = R"(,"type":"text"})";

inline bool is_claude(std::string_view model) {
  return model.substr(model.rfind('/') + 1).starts_with("claude") || ascii::contains(model, "anthropic.claude");
}

/// A `cache_control` field of the user's own takes the place of paddock's breakpoints.
inline bool is_wanted(const WireRequest& wire) {
  if (wire.quirks.no_cache_control) return false;
  constexpr auto alibaba =
      std::to_array<std::string_view>({"deepseek/deepseek-v3.2", "qwen/qwen3-max", "qwen/qwen-plus",
                                       "qwen/qwen3.6-plus", "qwen/qwen3-coder-plus", "qwen/qwen3-coder-flash"});
  const std::string_view without_variant = wire.model.substr(0, wire.model.find(':'));
  return (is_claude(wire.model) || std::ranges::count(alibaba, without_variant) != 0) &&
         !wire.request.settings.extra_body.contains("cache_control");
}

/// Responses has no breakpoints on items there. One field has the gateway put a breakpoint on the last block.
inline void add_to_responses(RequestBody& body, const WireRequest& wire) {
  if (is_claude(wire.model) && is_wanted(wire)) body.add_json("cache_control", control);
}

/// Appends `messages` to `list` with their text in parts, since only a part can carry a breakpoint. All messages have
/// that form, so that a request differs from the last one only in where the breakpoints are.
inline void append_in_parts(std::string_view messages, std::string& list) {
  for (Json& message : parse_json(concat({"[", messages, "]"}))) {
    // An empty text part would be refused.
    if (!string_member(message, "content").empty()) {
      message["content"] = Json::array({{{"text", std::move(message["content"])}, {"type", "text"}}});
    }
    next_element(list) += dump_json(message);
  }
}

template <GroupWriter Write>
void write_group_in_parts(std::span<const Item> group, std::string& list) {
  if (speaker_of(group.front()) == Speaker::model) return Write(group, list);
  std::string messages;
  Write(group, messages);
  append_in_parts(messages, list);
}

/// Returns the offset of the closing brace of the last text part that starts before `end`, or npos.
inline std::size_t last_text_part(std::string_view messages, std::size_t end = std::string_view::npos) {
  const std::size_t at = messages.rfind(text_part_end, end);
  return at == std::string_view::npos ? at : at + text_part_end.size() - 1;
}

/// Returns the system message with a breakpoint, which lets other runs of the agent share its tools and instructions.
inline std::string marked_system_message(std::string_view message) {
  std::string marked;
  append_in_parts(message, marked);
  if (const std::size_t at = last_text_part(marked); at != std::string::npos) marked.insert(at, breakpoint);
  return marked;
}

/// Marks the end of the history, and the end of the previous request. The server looks back only 20 blocks from a
/// breakpoint, which one turn with many calls exceeds. Only the last turns are searched, and nothing is copied.
inline void mark_history(RequestBody& body) {
  const std::string_view messages = body.history();
  const std::size_t last = last_text_part(messages);
  if (last == std::string_view::npos) return;
  const std::size_t reply = messages.rfind(R"({"role":"assistant")", last);
  const std::size_t previous = reply == std::string_view::npos ? reply : last_text_part(messages, reply);
  if (previous != std::string_view::npos) body.insert_before(messages.substr(previous), breakpoint);
  body.insert_before(messages.substr(last), breakpoint);
}

}  // namespace paddock::detail::gateway_cache
