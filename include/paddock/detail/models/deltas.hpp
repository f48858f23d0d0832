#pragma once

#include <algorithm>
#include <concepts>
#include <functional>
#include <string>
#include <string_view>
#include <utility>

#include <paddock/agent/model.hpp>

namespace paddock::detail {

using DeltaSink = std::function<void(ModelEvent)>;

/// Passes on each word of `text`, with the space that follows it.
template <std::invocable<std::string> F>
void for_each_word(std::string_view text, F take) {
  while (!text.empty()) {
    const std::string_view word = text.substr(0, std::min(text.find(' '), text.size() - 1) + 1);
    take(std::string(word));
    text.remove_prefix(word.size());
  }
}

/// The deltas of an item that arrived whole.
inline void replay_deltas(const Item& item, const DeltaSink& emit) {
  if (const auto* message = item.as<Message>()) {
    for_each_word(message->text, [&](std::string word) { emit(TextDelta{std::move(word)}); });
  } else if (const auto* reasoning = item.as<Reasoning>()) {
    for_each_word(reasoning->text, [&](std::string word) { emit(ReasoningDelta{std::move(word)}); });
  } else if (const auto* call = item.as<ToolCall>()) {
    for_each_word(call->arguments,
                  [&](std::string word) { emit(ArgumentsDelta{call->id, call->name, std::move(word)}); });
  }
}

}  // namespace paddock::detail
