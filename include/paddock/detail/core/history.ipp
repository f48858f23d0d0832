#pragma once

#include <paddock/core/history.hpp>

#include <algorithm>
#include <optional>
#include <unordered_map>

#include <paddock/detail/core/call_ids.hpp>

namespace paddock {

PADDOCK_INLINE History::History(std::span<const Item> items) {
  for (const Item& item : items) push_back(item);
}

PADDOCK_INLINE void History::push_back(Item item) {
  detail::append_responses_item(wire_, item);
  has_tool_search_ = has_tool_search_ || detail::is_from_tool_search(item);
  items_.push_back(std::move(item));
}

}  // namespace paddock

namespace paddock::detail {

/// For each call, the index of its result, and the reverse. Some servers reuse ids, so a result belongs to the
/// latest open call with its id.
inline std::vector<std::optional<std::size_t>> find_partners(std::span<const Item> items) {
  std::vector<std::optional<std::size_t>> partners(items.size());
  std::unordered_map<std::string_view, std::vector<std::size_t>> open;
  for (std::size_t i = 0; i < items.size(); ++i) {
    if (const auto* call = items[i].as<ToolCall>()) {
      open[call->id].push_back(i);
    } else if (const auto* result = items[i].as<ToolResult>()) {
      auto& calls = open[result->call_id];
      if (calls.empty()) continue;
      partners[i] = calls.back();
      partners[calls.back()] = i;
      calls.pop_back();
    }
  }
  return partners;
}

PADDOCK_INLINE bool is_model_output(const Item& item) {
  const auto* message = item.as<Message>();
  return message != nullptr ? message->role == Role::assistant : item.as<ToolResult>() == nullptr;
}

PADDOCK_INLINE void append_responses_item(std::string& list, const Item& item) {
  if (!item.replayable()) return;
  if (!list.empty()) list += ',';
  const std::string* id = call_ids::of(item);
  const auto* message = item.as<Message>();
  if (message != nullptr && message->role == Role::assistant && !message->attachments.empty()) {
    // Another provider's model made these, and the API takes none from the assistant.
    list += Item(Message{.role = Role::assistant, .text = message->text.empty() ? "[An attachment]" : message->text})
                .json();
  } else if (id == nullptr || call_ids::fits_responses(*id)) {
    list += item.json();
  } else {
    list += call_ids::with_substitute(item).json();
  }
}

PADDOCK_INLINE bool is_from_tool_search(const Item& item) {
  if (const auto* opaque = item.as<Opaque>()) return opaque->type.starts_with("tool_search_");
  // The arguments cannot match, because their quotes are escaped.
  return item.as<ToolCall>() != nullptr && item.json().find(R"("namespace":")") != std::string_view::npos;
}

PADDOCK_INLINE Item without_server_id(const Item& item) {
  if (const auto* call = item.as<ToolCall>()) return Item(*call).with_extra(item.extra());
  if (const auto* message = item.as<Message>()) return Item(*message).with_extra(item.extra());
  return item;
}

PADDOCK_INLINE std::vector<Item> without_orphans(std::span<const Item> kept, std::span<const Item> original) {
  std::unordered_map<std::string_view, std::string_view> led_to;
  std::unordered_map<std::string_view, const Item*> reasoned_by;
  for (std::size_t i = 0; i + 1 < original.size(); ++i) {
    if (original[i].as<Reasoning>() == nullptr || !original[i].replayable()) continue;
    led_to[original[i].json()] = original[i + 1].json();
    if (is_model_output(original[i + 1])) reasoned_by[original[i + 1].json()] = &original[i];
  }

  const auto partners = find_partners(kept);
  std::vector<Item> backwards;
  for (std::size_t i = kept.size(); i-- > 0;) {
    const Item& item = kept[i];
    if ((item.as<ToolCall>() != nullptr || item.as<ToolResult>() != nullptr) && !partners[i]) continue;
    if (item.as<Reasoning>() != nullptr) {
      if (backwards.empty() || !is_model_output(backwards.back())) continue;
      const auto partner = led_to.find(item.json());
      if (partner != led_to.end() && partner->second != backwards.back().json()) continue;
    }
    backwards.push_back(item);
    const auto reasoning = reasoned_by.find(item.json());
    if (reasoning != reasoned_by.end() && (i == 0 || kept[i - 1].json() != reasoning->second->json())) {
      backwards.back() = without_server_id(item);
    }
  }
  std::ranges::reverse(backwards);
  return backwards;
}

PADDOCK_INLINE std::vector<Item> with_calls_answered(std::span<const Item> items) {
  const auto partners = find_partners(items);
  std::vector<Item> answered;
  std::vector<Item> results;  // of the reply being copied; they follow it, whatever another writer put between
  const auto end_reply = [&] {
    answered.insert(answered.end(), results.begin(), results.end());
    results.clear();
  };
  for (std::size_t i = 0; i < items.size(); ++i) {
    if (!is_model_output(items[i])) end_reply();
    if (items[i].as<ToolResult>() != nullptr) continue;
    answered.push_back(items[i]);
    const auto* call = items[i].as<ToolCall>();
    if (call == nullptr) continue;
    const auto partner = partners[i];
    results.push_back(partner ? items[*partner]
                              : ToolResult{.call_id = call->id,
                                           .text = "The run ended before this call returned. Its outcome is unknown.",
                                           .form = call->form});
  }
  end_reply();
  return answered;
}

}  // namespace paddock::detail
