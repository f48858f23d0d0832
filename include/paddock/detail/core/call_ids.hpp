#pragma once

// A call keeps the id that its server gave it. A request to a server that would refuse that id has a substitute.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include <paddock/core/item.hpp>
#include <paddock/detail/core/ascii.hpp>
#include <paddock/detail/core/fnv.hpp>

namespace paddock::detail::call_ids {

inline constexpr std::size_t short_length = 9;

/// In `Item::extra()`, marks a call to which a Chat Completions server gave an id that is not plain. That id goes back
/// as it came, since it may hold a signature, or a form that the model relies on.
inline constexpr std::string_view own_id_key = "chat_id";

constexpr bool is_alphanumeric(char c) { return ascii::is_letter(c) || ascii::is_digit(c); }

/// Mistral's rule, which is the strictest.
constexpr bool is_short(std::string_view id) {
  return id.size() == short_length && std::ranges::all_of(id, is_alphanumeric);
}

/// What OpenAI's Chat Completions takes, and Claude behind a gateway too.
constexpr bool is_plain(std::string_view id) {
  constexpr std::size_t longest = 40;
  const auto is_allowed = [](char c) { return is_alphanumeric(c) || c == '_' || c == '-'; };
  return !id.empty() && id.size() <= longest && std::ranges::all_of(id, is_allowed);
}

constexpr bool fits_responses(std::string_view id) {
  constexpr std::size_t longest = 64;
  return !id.empty() && id.size() <= longest;
}

/// An id that every server takes. It depends on `id` alone, so requests keep their prefix.
inline std::string substitute(std::string_view id) {
  constexpr std::string_view digits = "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
  Fnv1a fnv;
  fnv.add(id);
  std::uint64_t hash = fnv.value();
  std::string text;
  for (; text.size() < short_length; hash /= digits.size()) text += digits[hash % digits.size()];
  return text;
}

/// The id of a call, or of the call that a result answers. It is null for other items, and for approvals, which only
/// their own server sees.
inline const std::string* of(const Item& item) {
  if (const auto* call = item.as<ToolCall>()) return call->form == CallForm::approval ? nullptr : &call->id;
  const auto* result = item.as<ToolResult>();
  return result == nullptr || result->form == CallForm::approval ? nullptr : &result->call_id;
}

/// `item` is a call or a result.
inline Item with_substitute(const Item& item) {
  if (const auto* call = item.as<ToolCall>()) {
    return Item(ToolCall{substitute(call->id), call->name, call->arguments, call->form}).with_extra(item.extra());
  }
  ToolResult result = *item.as<ToolResult>();
  result.call_id = substitute(result.call_id);
  return result;
}

}  // namespace paddock::detail::call_ids
