#pragma once

// OpenAI's own tool search: which models have it, and how its items reach those that do not.

#include <algorithm>
#include <span>
#include <string>
#include <string_view>
#include <unordered_set>
#include <utility>
#include <variant>
#include <vector>

#include <paddock/agent/model.hpp>
#include <paddock/detail/core/ascii.hpp>
#include <paddock/detail/models/quirks.hpp>

namespace paddock::detail::openai_search {

/// The search came with gpt-5.4. The nano and chat models lack it.
inline bool model_has_it(std::string_view model) {
  if (!model.starts_with("gpt-") || ascii::contains(model, "nano") || ascii::contains(model, "chat")) return false;
  model.remove_prefix(4);
  std::string_view version = ascii::take_until(model, "-");
  const int first = ascii::number<int>(ascii::take_until(version, ".")).value_or(0);
  return std::pair(first, ascii::number<int>(version).value_or(0)) >= std::pair(5, 4);
}

inline Quirks add_server_quirks(ServerKind server, Quirks quirks) {
  quirks.hosts_tool_search = server == ServerKind::openai;
  return with_quirks_of(server, quirks);
}

inline Quirks add_model_quirks(std::string_view model, Quirks quirks) {
  if (quirks.hosts_tool_search && !model_has_it(model)) quirks.no_tool_search = true;
  return quirks;
}

/// Whether the caller has declared a hosted tool of this type by hand.
inline bool declares_by_hand(const ModelRequest& request, std::string_view quoted_type) {
  return std::ranges::any_of(request.tools, [&](const ToolDefinition* tool) {
    const auto* hosted = std::get_if<HostedInput>(&tool->input);
    return hosted != nullptr && ascii::contains(hosted->declaration, quoted_type);
  });
}

/// Whether the history has items of a search that this request does not declare.
inline bool has_foreign_items(const ModelRequest& request, const Quirks& quirks) {
  if (!request.input.has_tool_search() || request.settings.extra_body.contains("tools")) return false;
  if (quirks.searches_tools() && std::ranges::any_of(request.tools, &ToolDefinition::deferred)) return false;
  return !declares_by_hand(request, R"("tool_search")") && !declares_by_hand(request, R"("namespace")");
}

/// Returns a reply as it would be if its tools had needed no search. A server takes a reply's reasoning and ids only
/// with all of its items, so those go too.
inline std::vector<Item> without_search(std::span<const Item> reply) {
  std::vector<Item> kept;
  for (const Item& item : reply) {
    const bool is_search = item.as<Opaque>() != nullptr && is_from_tool_search(item);
    if (!is_search && item.as<Reasoning>() == nullptr) kept.push_back(without_server_id(item));
  }
  return kept;
}

/// Returns the deferred tools that the request must declare in full. The server puts a deferred tool in a namespace,
/// and refuses a past call that does not name it, such as one that another provider made.
inline std::unordered_set<std::string_view> tools_to_show(const ModelRequest& request) {
  std::unordered_set<std::string_view> names;
  if (request.settings.tool_choice) names.insert(request.settings.tool_choice->name);
  for (const Item& item : request.input) {
    if (const auto* call = item.as<ToolCall>(); call != nullptr && !is_from_tool_search(item)) names.insert(call->name);
  }
  return names;
}

}  // namespace paddock::detail::openai_search
