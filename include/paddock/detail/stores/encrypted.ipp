#pragma once

#include <paddock/stores/encrypted.hpp>

#include <tuple>
#include <utility>

#include <paddock/core/error.hpp>
#include <paddock/core/text.hpp>
#include <paddock/detail/stores/common.hpp>
#include <paddock/stores/limits.hpp>

namespace paddock {
namespace detail {

inline constexpr std::string_view encrypted_item_type = "paddock_encrypted";
inline constexpr int encrypted_item_version = 1;

}  // namespace detail

PADDOCK_INLINE EncryptedConversation::EncryptedConversation(std::shared_ptr<Conversation> store, const Secret& key)
    : store_(std::move(store)) {
  if (!store_) throw UserError("EncryptedConversation needs a store to wrap");
  if (key.reveal().size() < limits::min_conversation_key_bytes) {
    throw UserError(
        detail::concat({"a conversation's key must have at least ", std::to_string(limits::min_conversation_key_bytes),
                        " bytes; 'openssl rand -hex 32' makes one"}));
  }
  id_ = store_->id();
  key_ = detail::hkdf_sha256(key.reveal(), id_, "paddock conversation 1");
}

PADDOCK_INLINE std::vector<Item> EncryptedConversation::items(std::optional<std::size_t> limit) {
  std::vector<Item> items = store_->items(detail::items_to_read(limit));
  for (Item& item : items) item = decrypt(item);
  return detail::within_limit(std::move(items), limit);
}

PADDOCK_INLINE void EncryptedConversation::append(std::span<const Item> items) {
  // If items were encrypted with two keys, neither key could read the whole conversation.
  if (!key_fits_) check_newest();
  std::vector<Item> encrypted;
  encrypted.reserve(items.size());
  for (const Item& item : items) encrypted.push_back(encrypt(item));
  store_->append(encrypted);
}

PADDOCK_INLINE std::optional<Item> EncryptedConversation::pop() {
  check_newest();
  const std::optional<Item> stored = store_->pop();
  if (!stored) return std::nullopt;
  try {
    return decrypt(*stored);
  } catch (const StoreError&) {  // Another writer added the item after the check.
    store_->append({&*stored, 1});
    throw;
  }
}

PADDOCK_INLINE void EncryptedConversation::check_newest() {
  for (const Item& stored : store_->items(1)) std::ignore = decrypt(stored);
}

PADDOCK_INLINE Item EncryptedConversation::encrypt(const Item& item) const {
  return Item::from_json({{"type", detail::encrypted_item_type},
                          {"version", detail::encrypted_item_version},
                          {"data", detail::to_base64(detail::seal(key_, detail::encode_item(id_, item), id_))}});
}

PADDOCK_INLINE Item EncryptedConversation::decrypt(const Item& stored) {
  using namespace detail;
  const auto* opaque = stored.as<Opaque>();
  if (opaque == nullptr || opaque->type != encrypted_item_type) fail_conversation(id_, "an item is not encrypted");
  const Json envelope = parse_json(stored.json());
  if (const Json& found = member(envelope, "version"); found != encrypted_item_version) {
    fail_conversation(id_, concat({"an encrypted item has version ", utf8_head(dump_json(found), 16),
                                   ", but this paddock reads version ", std::to_string(encrypted_item_version)}));
  }
  const auto text = unseal(key_, from_base64(string_member(envelope, "data")).value_or(""), id_);
  if (!text) fail_conversation(id_, "an item cannot be decrypted: the key is wrong, or the item was altered");
  key_fits_ = true;
  return decode_item(id_, *text);
}

}  // namespace paddock
