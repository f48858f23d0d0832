#pragma once

#include <mutex>
#include <string>
#include <vector>

#include <paddock/core/config.hpp>
#include <paddock/run/conversation.hpp>

namespace paddock {

/// A conversation that lasts as long as the object.
class InMemoryConversation final : public Conversation {
 public:
  /// The default constructor chooses a random id.
  PADDOCK_INLINE InMemoryConversation();
  PADDOCK_INLINE explicit InMemoryConversation(std::string id);

  using Conversation::items;
  [[nodiscard]] std::string id() const override { return id_; }
  [[nodiscard]] PADDOCK_INLINE std::vector<Item> items(std::optional<std::size_t> limit) override;
  PADDOCK_INLINE void append(std::span<const Item> items) override;
  PADDOCK_INLINE std::optional<Item> pop() override;
  PADDOCK_INLINE void clear() override;

 private:
  std::string id_;
  std::mutex mutex_;
  std::vector<Item> items_;
};

}  // namespace paddock

#ifndef PADDOCK_COMPILED
#include <paddock/detail/stores/in_memory.ipp>
#endif
