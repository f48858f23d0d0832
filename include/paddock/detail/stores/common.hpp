#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <paddock/core/config.hpp>
#include <paddock/core/item.hpp>

// What all conversation stores do alike.
namespace paddock::detail {

/// Returns `id`. Throws UserError if it is empty or too long.
PADDOCK_INLINE std::string checked_conversation_id(std::string id);

[[noreturn]] PADDOCK_INLINE void fail_conversation(std::string_view id, std::string_view cause);

/// Refuses an item that could not be read back, so that it cannot spoil its conversation.
PADDOCK_INLINE std::string encode_item(std::string_view conversation, const Item& item);
PADDOCK_INLINE Item decode_item(std::string_view conversation, std::string_view text);

/// How many of its newest items a store must read for `within_limit`. Empty means all.
PADDOCK_INLINE std::optional<std::int64_t> items_to_read(std::optional<std::size_t> limit);

/// The last `limit` of `items`, less the results whose calls fall before them, in a form that a server accepts.
PADDOCK_INLINE std::vector<Item> within_limit(std::vector<Item> items, std::optional<std::size_t> limit);

}  // namespace paddock::detail

#ifndef PADDOCK_COMPILED
#include <paddock/detail/stores/common.ipp>
#endif
