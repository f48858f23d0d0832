#pragma once

#include <paddock/run/input.hpp>

#include <utility>

#include <paddock/core/history.hpp>

namespace paddock {

PADDOCK_INLINE Input::Input(Message message) : items_{std::move(message)} {}
PADDOCK_INLINE Input::Input(std::string text) : Input(Message{.text = std::move(text)}) {}
PADDOCK_INLINE Input::Input(const std::vector<Item>& items) : items_(detail::with_calls_answered(items)) {}
PADDOCK_DEFINE_VALUE(Input);

}  // namespace paddock
