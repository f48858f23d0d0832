#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <paddock/core/config.hpp>
#include <paddock/core/item.hpp>

namespace paddock {

/// The items that a model sees, kept serialised so that a turn sends bytes instead of rebuilding them.
class History {
 public:
  History() = default;
  PADDOCK_INLINE explicit History(std::span<const Item> items);

  PADDOCK_INLINE void push_back(Item item);

  [[nodiscard]] std::span<const Item> items() const { return items_; }
  [[nodiscard]] std::size_t size() const { return items_.size(); }
  [[nodiscard]] auto begin() const { return items_.begin(); }
  [[nodiscard]] auto end() const { return items_.end(); }

  /// Returns the elements of a Responses request's `input` array, as JSON without the brackets.
  [[nodiscard]] std::string_view wire() const { return wire_; }

  /// Whether an item comes from a Responses server's tool search, which other servers and models would refuse.
  [[nodiscard]] bool has_tool_search() const { return has_tool_search_; }

 private:
  std::vector<Item> items_;
  std::string wire_;
  bool has_tool_search_ = false;
};

namespace detail {

PADDOCK_INLINE bool is_model_output(const Item& item);

/// Whether the item is a Responses server's search for tools, its result, or a call of a tool that it found.
PADDOCK_INLINE bool is_from_tool_search(const Item& item);

/// Adds `item` to the elements of a Responses request's `input`, unless such a server would refuse it.
PADDOCK_INLINE void append_responses_item(std::string& list, const Item& item);

/// Removes an item's server id. A server rejects an item with an id unless the reasoning of the same reply is sent too.
PADDOCK_INLINE Item without_server_id(const Item& item);

/// Drops what a server would refuse after history was filtered or cut: a call without its result, a result without
/// its call, and reasoning that lost the item it led to. `original` is the history that `kept` was made from.
PADDOCK_INLINE std::vector<Item> without_orphans(std::span<const Item> kept, std::span<const Item> original);

/// Adds a result, saying that the outcome is unknown, to each call that has none. Drops results that have no call.
PADDOCK_INLINE std::vector<Item> with_calls_answered(std::span<const Item> items);

}  // namespace detail
}  // namespace paddock

#ifndef PADDOCK_COMPILED
#include <paddock/detail/core/history.ipp>
#endif
