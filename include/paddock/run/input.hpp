#pragma once

#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <paddock/core/history.hpp>
#include <paddock/core/item.hpp>

namespace paddock {

/// What the caller says: text, a Message with attachments, or items such as an earlier run's history.
class Input {
 public:
  Input(Message message) : items_{std::move(message)} {}
  Input(std::string text) : Input(Message{.text = std::move(text)}) {}
  Input(std::string_view text) : Input(std::string(text)) {}
  Input(const char* text) : Input(std::string(text)) {}
  Input(const std::vector<Item>& items) : items_(detail::with_calls_answered(items)) {}

  [[nodiscard]] std::span<const Item> items() const { return items_; }

 private:
  std::vector<Item> items_;
};

}  // namespace paddock
