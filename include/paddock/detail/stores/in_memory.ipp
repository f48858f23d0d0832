#pragma once

#include <paddock/stores/in_memory.hpp>

#include <utility>

#include <paddock/core/text.hpp>
#include <paddock/detail/platform/this_process.hpp>
#include <paddock/detail/stores/common.hpp>

namespace paddock {

PADDOCK_INLINE InMemoryConversation::InMemoryConversation() : id_(detail::random_hex(32)) {}

PADDOCK_INLINE InMemoryConversation::InMemoryConversation(std::string id)
    : id_(detail::checked_conversation_id(std::move(id))) {}

PADDOCK_INLINE std::vector<Item> InMemoryConversation::items(std::optional<std::size_t> limit) {
  const std::scoped_lock lock(mutex_);
  const auto size = std::ssize(items_);
  const auto count = std::min<std::ptrdiff_t>(detail::items_to_read(limit).value_or(size), size);
  return detail::within_limit({items_.end() - count, items_.end()}, limit);
}

PADDOCK_INLINE void InMemoryConversation::append(std::span<const Item> items) {
  const std::scoped_lock lock(mutex_);
  items_.insert(items_.end(), items.begin(), items.end());
}

PADDOCK_INLINE std::optional<Item> InMemoryConversation::pop() {
  const std::scoped_lock lock(mutex_);
  if (items_.empty()) return std::nullopt;
  Item newest = std::move(items_.back());
  items_.pop_back();
  return newest;
}

PADDOCK_INLINE void InMemoryConversation::clear() {
  const std::scoped_lock lock(mutex_);
  items_.clear();
}

}  // namespace paddock
