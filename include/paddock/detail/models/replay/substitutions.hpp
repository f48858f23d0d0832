#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <utility>

#include <paddock/detail/models/replay/cursor.hpp>

namespace paddock::detail::replay {

/// Replaces whole words and paths by others. Where several begin at one place, the longest wins.
class Substitutions {
 public:
  void set(const std::string& from, std::string to) {
    if (from == to) {
      table_.erase(from);
    } else if (!from.empty()) {
      table_[from] = std::move(to);
      lengths_[from.front()].insert(from.size());
    }
  }

  [[nodiscard]] bool empty() const { return table_.empty(); }

  [[nodiscard]] Replacement take(Cursor& cursor) const {
    const auto lengths = lengths_.find(cursor.peek());
    if (lengths == lengths_.end() || (cursor.peek() == '/' && !cursor.at_path_start())) return std::nullopt;
    for (const std::size_t length : lengths->second) {
      const auto found = table_.find(cursor.rest().substr(0, length));
      if (found == table_.end()) continue;
      const auto& [from, to] = *found;
      const Cursor end{cursor.text, cursor.at + from.size()};
      if (from.find('/') != std::string::npos ? !end.at_name_end() : is_alnum(from.back()) && !end.at_word_end()) {
        continue;
      }
      cursor = end;
      return to;
    }
    return std::nullopt;
  }

  [[nodiscard]] std::string operator()(std::string_view text) const {
    return empty() ? std::string(text) : rewrite(text, [&](Cursor& cursor) { return take(cursor); });
  }

 private:
  std::map<std::string, std::string, std::less<>> table_;
  std::map<char, std::set<std::size_t, std::greater<>>> lengths_;  // by first byte
};

}  // namespace paddock::detail::replay
