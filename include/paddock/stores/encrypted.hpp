#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include <paddock/core/config.hpp>
#include <paddock/core/secret.hpp>
#include <paddock/detail/io/crypto.hpp>
#include <paddock/run/conversation.hpp>

namespace paddock {

/// Encrypts each item with AES-256-GCM before passing it to another store. It throws StoreError if the key is wrong, or
/// if an item was altered, is not encrypted or was copied from another conversation. The store still sees the id and
/// the number and sizes of the items, and could drop, repeat or reorder them without being noticed.
class EncryptedConversation final : public Conversation {
 public:
  /// `key` is at least 32 random bytes or characters, not a password. Throws UserError if it is shorter.
  PADDOCK_INLINE EncryptedConversation(std::shared_ptr<Conversation> store, const Secret& key);

  using Conversation::items;
  [[nodiscard]] std::string id() const override { return id_; }
  [[nodiscard]] PADDOCK_INLINE std::vector<Item> items(std::optional<std::size_t> limit) override;
  PADDOCK_INLINE void append(std::span<const Item> items) override;
  PADDOCK_INLINE std::optional<Item> pop() override;
  void clear() override { store_->clear(); }

 private:
  [[nodiscard]] PADDOCK_INLINE Item encrypt(const Item& item) const;
  [[nodiscard]] PADDOCK_INLINE Item decrypt(const Item& stored);
  PADDOCK_INLINE void check_newest();

  std::shared_ptr<Conversation> store_;
  std::string id_;
  detail::Digest key_;
  std::atomic<bool> key_fits_{false};
};

}  // namespace paddock

#ifndef PADDOCK_COMPILED
#include <paddock/detail/stores/encrypted.ipp>
#endif
