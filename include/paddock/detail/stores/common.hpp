#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <paddock/core/config.hpp>
#include <paddock/core/item.hpp>

// Helpers that all conversation stores share.
namespace paddock::detail {

/// Returns `id`. Throws UserError if it is empty or too long.
PADDOCK_INLINE std::string checked_conversation_id(std::string id);

[[noreturn]] PADDOCK_INLINE void fail_conversation(std::string_view id, std::string_view cause);

/// Throws StoreError for an item that could not be read back, since it would make the whole conversation unreadable.
PADDOCK_INLINE std::string encode_item(std::string_view conversation, const Item& item);
PADDOCK_INLINE Item decode_item(std::string_view conversation, std::string_view text);

/// Returns how many of its newest items a store must read for `within_limit`, or nothing if it must read them all.
PADDOCK_INLINE std::optional<std::int64_t> items_to_read(std::optional<std::size_t> limit);

/// Returns the last `limit` items in a form that a model server accepts. Results whose calls were cut off are dropped.
PADDOCK_INLINE std::vector<Item> within_limit(std::vector<Item> items, std::optional<std::size_t> limit);

}  // namespace paddock::detail

#ifndef PADDOCK_COMPILED
#include <paddock/detail/stores/common.ipp>
#endif
