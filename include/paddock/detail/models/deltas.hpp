#pragma once

#include <algorithm>
#include <functional>
#include <string>
#include <string_view>

#include <paddock/agent/model.hpp>

namespace paddock::detail {

using DeltaSink = std::function<void(ModelEvent)>;

/// The deltas of an item that arrived whole: one for each word, with the space that follows it.
inline void replay_deltas(const Item& item, const DeltaSink& emit) {
  const auto replay = [&](std::string_view text, auto delta) {
    for (; !text.empty(); text.remove_prefix(delta.text.size())) {
      delta.text = text.substr(0, std::min(text.find(' '), text.size() - 1) + 1);
      emit(delta);
    }
  };
  if (const auto* message = item.as<Message>()) replay(message->text, TextDelta{});
  if (const auto* reasoning = item.as<Reasoning>()) replay(reasoning->text, ReasoningDelta{});
  if (const auto* call = item.as<ToolCall>()) replay(call->arguments, ArgumentsDelta{call->id, call->name, {}});
}

}  // namespace paddock::detail
