#pragma once

#include <algorithm>
#include <chrono>
#include <filesystem>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include <paddock/detail/stores/common.hpp>
#include <paddock/detail/stores/sqlite.hpp>
#include <paddock/run/conversation.hpp>

namespace paddock {

/// A conversation in a SQLite file, which many conversations and processes may share. Needs `paddock::sqlite`.
/// A change is on the disk when its call returns.
class SqliteConversation final : public Conversation {
 public:
  /// Opens `file`, or creates it with access for its owner only. A call waits up to `busy_timeout` for another writer.
  SqliteConversation(std::string id, const std::filesystem::path& file,
                     Duration busy_timeout = std::chrono::seconds(30))
      : id_(detail::checked_conversation_id(std::move(id))), database_(file, busy_timeout) {
    database_.use_format("conversations", 1, R"(
      CREATE TABLE paddock_items(
        position INTEGER PRIMARY KEY,
        conversation TEXT NOT NULL,
        item TEXT NOT NULL,
        added_at TEXT NOT NULL DEFAULT CURRENT_TIMESTAMP);
      CREATE INDEX paddock_items_by_conversation ON paddock_items(conversation, position))");
  }

  using Conversation::items;
  [[nodiscard]] std::string id() const override { return id_; }

  [[nodiscard]] std::vector<Item> items(std::optional<std::size_t> limit) override {
    const std::scoped_lock lock(mutex_);
    return detail::within_limit(newest(detail::items_to_read(limit).value_or(-1)), limit);
  }

  void append(std::span<const Item> items) override {
    if (items.empty()) return;
    const std::scoped_lock lock(mutex_);
    detail::sqlite::Transaction transaction(database_);
    for (const Item& item : items) {
      database_.run("INSERT INTO paddock_items(conversation, item) VALUES (?, ?)", id_, detail::encode_item(id_, item));
    }
    transaction.commit();
  }

  std::optional<Item> pop() override {
    const std::scoped_lock lock(mutex_);
    detail::sqlite::Transaction transaction(database_);
    const std::vector<Item> last = newest(1);
    if (last.empty()) return std::nullopt;
    database_.run(
        "DELETE FROM paddock_items WHERE position = (SELECT max(position) FROM paddock_items WHERE conversation = ?)",
        id_);
    transaction.commit();
    return last.front();
  }

  void clear() override {
    const std::scoped_lock lock(mutex_);
    database_.run("DELETE FROM paddock_items WHERE conversation = ?", id_);
  }

 private:
  /// A negative count means all.
  std::vector<Item> newest(std::int64_t count) {
    auto rows = database_.query("SELECT item FROM paddock_items WHERE conversation = ? ORDER BY position DESC LIMIT ?",
                                id_, count);
    std::vector<Item> items;
    while (rows.next()) items.push_back(detail::decode_item(id_, rows.bytes(0)));
    std::ranges::reverse(items);
    return items;
  }

  std::string id_;
  std::mutex mutex_;
  detail::sqlite::Database database_;
};

}  // namespace paddock
