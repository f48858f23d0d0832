#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <paddock/core/config.hpp>
#include <paddock/core/item.hpp>

namespace paddock {

/// The input of a run: text, a Message with attachments, or items such as an earlier run's history.
class Input {
 public:
  PADDOCK_INLINE Input(Message message);
  PADDOCK_INLINE Input(std::string text);
  Input(std::string_view text) : Input(std::string(text)) {}
  Input(const char* text) : Input(std::string(text)) {}
  PADDOCK_INLINE Input(const std::vector<Item>& items);
  PADDOCK_DECLARE_VALUE(Input);

  [[nodiscard]] std::span<const Item> items() const { return items_; }

 private:
  std::vector<Item> items_;
};

}  // namespace paddock

#ifndef PADDOCK_COMPILED
#include <paddock/detail/engine/input.ipp>
#endif
