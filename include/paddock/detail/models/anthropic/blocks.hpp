#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <utility>

#include <paddock/core/item.hpp>
#include <paddock/core/json.hpp>
#include <paddock/detail/core/ascii.hpp>
#include <paddock/detail/models/anthropic/limits.hpp>

// What the reader of replies and the writer of requests both know about content blocks.

namespace paddock::detail::anthropic {

/// The key in `Item::extra()`. Its value is an object with some of these members:
/// - `signature`, or `redacted` with the data, for reasoning, and its `binding` if the model binds it;
/// - `parts` for a message of several blocks, each `{end, citations}` for text or `{block}` for another kind;
/// - `block` for an opaque item, and `container` if the reply named one.
inline constexpr std::string_view extra_key = "anthropic";

/// The type of the opaque item that ends a reply which the server has paused, and will continue if it is sent back.
inline constexpr std::string_view pause_type = "anthropic.pause_turn";

inline const Json& kept_in(const Item& item) { return member(item.extra(), extra_key); }

inline Item keeping(const Item& item, Json kept) {
  Json extra;
  extra[extra_key] = std::move(kept);
  return item.with_extra(std::move(extra));
}

/// The server refuses a text block that is blank.
inline bool is_blank(std::string_view text) { return ascii::trim(text, " \t\r\n\f\v").empty(); }

inline bool is_server_call(const Json& block) { return string_member(block, "type").ends_with("_tool_use"); }
inline bool is_server_result(const Json& block) { return member(block, "tool_use_id").is_string(); }

constexpr bool is_name_char(char c) { return ascii::is_letter(c) || ascii::is_digit(c) || c == '_' || c == '-'; }

/// Returns a call's id or a tool's name, changed where the server would refuse it.
inline std::string legal_name(std::string_view given) {
  std::string name(given.empty() ? "_" : given.substr(0, limits::anthropic_name_length));
  std::ranges::replace_if(name, [](char c) { return !is_name_char(c); }, '_');
  return name;
}

}  // namespace paddock::detail::anthropic
