#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <paddock/core/item.hpp>

namespace paddock {

/// The stored items of one conversation. Methods may be called from many threads, and throw StoreError.
class Conversation {
 public:
  virtual ~Conversation() = default;

  [[nodiscard]] virtual std::string id() const = 0;

  /// The newest `limit` items, or all, oldest first.
  [[nodiscard]] virtual std::vector<Item> items(std::optional<std::size_t> limit) = 0;
  [[nodiscard]] std::vector<Item> items() { return items(std::nullopt); }

  /// Appends `items` atomically, so that no other item comes between them.
  virtual void append(std::span<const Item> items) = 0;

  /// Removes and returns the newest item.
  virtual std::optional<Item> pop() = 0;

  virtual void clear() = 0;
};

}  // namespace paddock
