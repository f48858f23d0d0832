#pragma once

#include <cstddef>
#include <iterator>
#include <list>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <paddock/core/error.hpp>
#include <paddock/core/item.hpp>
#include <paddock/core/text.hpp>
#include <paddock/realtime/limits.hpp>

namespace paddock::detail::realtime {

struct Entry {
  std::string id{};
  Role role = Role::user;
  std::string text{};
  std::optional<Item> whole{};  ///< Used instead of `text` for an item that is not streamed.
  std::string agent{};          ///< The agent that was active when the entry began.
  std::size_t checked = 0;      ///< How much of `text` the guardrails have been given.
  bool due = false;             ///< Whether it is queued for the guardrails.
  bool tripped = false;
  bool done = false;
  bool cut = false;

  /// Returns nothing for an entry that has no text.
  [[nodiscard]] std::optional<Item> item() const {
    if (whole || text.empty()) return whole;
    return Message{.role = role, .text = text};
  }

  /// Truncates the text to the words that were probably spoken in the first `played` of `received` bytes of audio.
  void cut_at(std::size_t played, std::size_t received) {
    cut = true;
    const std::string_view heard = utf8_head(text, received == 0 ? 0 : text.size() * played / received);
    const bool within_word = heard.size() < text.size() && text[heard.size()] != ' ';
    const std::size_t space = heard.rfind(' ');
    // Some scripts have no spaces.
    text.resize(within_word && space != std::string_view::npos ? space : heard.size());
  }
};

/// A conversation's entries, in the server's order. References to them stay valid.
class Transcript {
 public:
  /// Returns the entry with this id, and appends one if there is none.
  Entry& at(std::string_view id, Role role, const std::string& agent) {
    if (Entry* entry = find(id)) return *entry;
    grow(sizeof(Entry) + id.size());
    entries_.push_back({.id = std::string(id), .role = role, .agent = agent});
    index_.emplace(entries_.back().id, std::prev(entries_.end()));
    return entries_.back();
  }

  [[nodiscard]] Entry* find(std::string_view id) {
    const auto found = index_.find(id);
    return found == index_.end() ? nullptr : &*found->second;
  }

  void place_after(const Entry& entry, std::string_view previous) {
    const auto before = index_.find(previous);
    if (before != index_.end()) entries_.splice(std::next(before->second), entries_, index_.at(entry.id));
  }

  /// Counts bytes that are about to be added to an entry. Throws Error if they would exceed the limit.
  void grow(std::size_t bytes) {
    if (bytes_ + bytes > limits::realtime_history_bytes) {
      throw Error(concat({"the conversation has reached its limit of ", std::to_string(limits::realtime_history_bytes),
                          " bytes. Continue in a new session"}));
    }
    bytes_ += bytes;
  }

  [[nodiscard]] std::vector<Item> items() const {
    std::vector<Item> items;
    for (const Entry& entry : entries_) {
      if (auto item = entry.item()) items.push_back(std::move(*item));
    }
    return items;
  }

 private:
  std::list<Entry> entries_;
  std::map<std::string_view, std::list<Entry>::iterator> index_;
  std::size_t bytes_ = 0;
};

}  // namespace paddock::detail::realtime
