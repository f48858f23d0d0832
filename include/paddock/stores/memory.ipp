#pragma once

#include <paddock/stores/memory.hpp>

#include <utility>

#include <paddock/core/text.hpp>
#include <paddock/stores/common.hpp>

namespace paddock {

PADDOCK_INLINE MemoryConversation::MemoryConversation() : id_(detail::random_hex(32)) {}

PADDOCK_INLINE MemoryConversation::MemoryConversation(std::string id)
    : id_(detail::checked_conversation_id(std::move(id))) {}

PADDOCK_INLINE std::vector<Item> MemoryConversation::items(std::optional<std::size_t> limit) {
  const std::scoped_lock lock(mutex_);
  const auto size = std::ssize(items_);
  const auto count = std::min<std::ptrdiff_t>(detail::items_to_read(limit).value_or(size), size);
  return detail::within_limit({items_.end() - count, items_.end()}, limit);
}

PADDOCK_INLINE void MemoryConversation::append(std::span<const Item> items) {
  const std::scoped_lock lock(mutex_);
  items_.insert(items_.end(), items.begin(), items.end());
}

PADDOCK_INLINE std::optional<Item> MemoryConversation::pop() {
  const std::scoped_lock lock(mutex_);
  if (items_.empty()) return std::nullopt;
  Item newest = std::move(items_.back());
  items_.pop_back();
  return newest;
}

PADDOCK_INLINE void MemoryConversation::clear() {
  const std::scoped_lock lock(mutex_);
  items_.clear();
}

}  // namespace paddock
