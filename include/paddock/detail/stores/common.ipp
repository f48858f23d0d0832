#pragma once

#include <paddock/detail/stores/common.hpp>

#include <limits>
#include <span>
#include <unordered_map>

#include <paddock/core/error.hpp>
#include <paddock/core/history.hpp>
#include <paddock/core/text.hpp>
#include <paddock/stores/limits.hpp>

namespace paddock::detail {

PADDOCK_INLINE std::string checked_conversation_id(std::string id) {
  if (id.empty() || id.size() > limits::conversation_id_bytes) {
    throw UserError(concat({"a conversation's id must have 1 to ", std::to_string(limits::conversation_id_bytes),
                            " bytes, not ", std::to_string(id.size())}));
  }
  return id;
}

PADDOCK_INLINE void fail_conversation(std::string_view id, std::string_view cause) {
  throw StoreError(concat({"conversation '", printable(id), "': ", cause}));
}

PADDOCK_INLINE std::string encode_item(std::string_view conversation, const Item& item) {
  std::string text = item.stored();
  if (text.size() > limits::stored_item_bytes) {
    fail_conversation(conversation, concat({"an item of ", std::to_string(text.size()), " bytes is over the limit of ",
                                            std::to_string(limits::stored_item_bytes)}));
  }
  try {
    parse_json(text);
  } catch (const JsonError& error) {
    fail_conversation(conversation, concat({"an item cannot be stored: ", error.what()}));
  }
  return text;
}

PADDOCK_INLINE Item decode_item(std::string_view conversation, std::string_view text) {
  try {
    return Item::from_json(parse_json(text));
  } catch (const JsonError& error) {
    fail_conversation(conversation, concat({"a stored item is damaged: ", error.what()}));
  }
}

PADDOCK_INLINE std::optional<std::int64_t> items_to_read(std::optional<std::size_t> limit) {
  if (!limit || *limit >= std::numeric_limits<std::int64_t>::max()) return std::nullopt;
  return static_cast<std::int64_t>(*limit) + 1;  // The extra item shows whether the limit splits a reply.
}

PADDOCK_INLINE std::vector<Item> within_limit(std::vector<Item> items, std::optional<std::size_t> limit) {
  if (!limit || items.size() <= *limit) return items;
  bool in_cut_reply = is_model_output(items[items.size() - *limit - 1]);
  std::unordered_map<std::string_view, std::size_t> open_calls;
  std::vector<Item> kept;
  for (const Item& item : std::span(items).last(*limit)) {
    if (const auto* call = item.as<ToolCall>()) ++open_calls[call->id];
    if (const auto* result = item.as<ToolResult>()) {
      auto& calls = open_calls[result->call_id];
      if (calls == 0) continue;
      --calls;
    }
    in_cut_reply = in_cut_reply && is_model_output(item) && item.as<Reasoning>() == nullptr;
    kept.push_back(in_cut_reply ? without_server_id(item) : item);
  }
  return kept;
}

}  // namespace paddock::detail
