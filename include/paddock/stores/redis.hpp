#pragma once

#include <algorithm>
#include <mutex>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <paddock/detail/platform/this_process.hpp>
#include <paddock/detail/stores/common.hpp>
#include <paddock/detail/stores/redis_connection.hpp>
#include <paddock/run/conversation.hpp>

namespace paddock {

/// A conversation in a Redis list, which many processes and machines may share. Needs `paddock::redis`. It reconnects
/// if the connection breaks, and never applies a change twice.
class RedisConversation final : public Conversation {
 public:
  /// Connects at once, so it throws StoreError for a wrong address or password.
  explicit RedisConversation(std::string id, RedisOptions options = {})
      : id_(detail::checked_conversation_id(std::move(id))),
        key_(detail::concat({options.key_prefix, "{", id_, "}"})),
        connection_(std::move(options)) {}

  using Conversation::items;
  [[nodiscard]] std::string id() const override { return id_; }

  [[nodiscard]] std::vector<Item> items(std::optional<std::size_t> limit) override {
    const std::scoped_lock lock(mutex_);
    const auto reply =
        connection_.call({"LRANGE", key_, std::to_string(-detail::items_to_read(limit).value_or(0)), "-1"});
    std::vector<Item> items;
    for (const redisReply* entry : std::span(reply->element, reply->elements)) items.push_back(decode(*entry));
    return detail::within_limit(std::move(items), limit);
  }

  void append(std::span<const Item> items) override {
    if (items.empty()) return;
    const auto life = connection_.options().time_to_live.value_or(Duration::zero());
    Words change{"append", std::to_string(life.count())};
    for (const Item& item : items) change.push_back(detail::concat({version_mark, detail::encode_item(id_, item)}));
    const std::scoped_lock lock(mutex_);
    apply(std::move(change));
  }

  std::optional<Item> pop() override {
    const std::scoped_lock lock(mutex_);
    for (;;) {  // The entry is read before it is removed, so that an unreadable one stays.
      const auto entry = connection_.call({"LINDEX", key_, "-1"});
      if (entry->type == REDIS_REPLY_NIL) return std::nullopt;
      Item item = decode(*entry);
      if (apply({"pop", std::string(entry->str, entry->len)})) return item;
    }
  }

  void clear() override {
    const std::scoped_lock lock(mutex_);
    apply({"clear"});
  }

 private:
  using Words = detail::RedisConnection::Command;

  static constexpr std::string_view version_mark = "1 ";

  // Each change stores a receipt for an hour. If the change is sent again, the script only returns the earlier result.
  static constexpr std::string_view script = R"(
    local list, receipt, change = KEYS[1], KEYS[2], ARGV[1]
    local applied = redis.call('GET', receipt)
    if applied then return tonumber(applied) end
    applied = 1
    if change == 'append' then
      for i = 3, #ARGV do redis.call('RPUSH', list, ARGV[i]) end
      if ARGV[2] ~= '0' then redis.call('PEXPIRE', list, ARGV[2]) end
    elseif change == 'clear' then
      redis.call('DEL', list)
    elseif redis.call('LINDEX', list, -1) == ARGV[2] then
      redis.call('RPOP', list)
    else
      applied = 0
    end
    redis.call('SET', receipt, applied, 'EX', 3600)
    return applied)";

  bool apply(Words change) {
    // A change that ended in an error may have been applied, so the caller's own retry uses the same receipt.
    if (change != unconfirmed_) receipt_ = detail::concat({key_, ":receipt:", detail::random_hex(32)});
    unconfirmed_ = std::move(change);
    Words command{"EVAL", std::string(script), "2", key_, receipt_};
    command.insert(command.end(), unconfirmed_.begin(), unconfirmed_.end());
    const bool applied = connection_.call(command)->integer == 1;
    unconfirmed_.clear();
    return applied;
  }

  [[nodiscard]] Item decode(const redisReply& entry) const {
    const std::string_view text(entry.str, entry.len);
    if (!text.starts_with(version_mark)) {
      const auto digits = text.substr(0, std::min<std::size_t>(text.find_first_not_of("0123456789"), 16));
      detail::fail_conversation(id_, digits.empty() ? "a stored item is damaged: it has no version"
                                                    : detail::concat({"a stored item has version ", digits,
                                                                      ", but this paddock reads version 1"}));
    }
    return detail::decode_item(id_, text.substr(version_mark.size()));
  }

  std::string id_;
  std::string key_;
  std::mutex mutex_;
  detail::RedisConnection connection_;
  Words unconfirmed_;
  std::string receipt_;
};

}  // namespace paddock
