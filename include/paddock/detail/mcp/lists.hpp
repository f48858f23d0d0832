#pragma once

#include <algorithm>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <paddock/detail/mcp/connection.hpp>

namespace paddock::detail::mcp {

struct ListKind {
  std::string_view method;
  std::string_view topic;
  std::string_view entries;  ///< The member of a page that holds the entries.
  std::string_view key;      ///< The member that identifies an entry.
};

inline constexpr ListKind tool_list{"tools/list", "tools", "tools", "name"};
inline constexpr ListKind prompt_list{"prompts/list", "prompts", "prompts", "name"};
inline constexpr ListKind resource_list{"resources/list", "resources", "resources", "uri"};
inline constexpr ListKind template_list{"resources/templates/list", "resources", "resourceTemplates", "uriTemplate"};

struct FetchedList {
  Json entries = Json::array();
  Clock::time_point expiry = Clock::time_point::max();
};

/// Fetches all pages of a list. Entries with a missing or repeated key are dropped.
inline FetchedList fetch_list(Connection& connection, const ListKind& kind, const McpOptions& options,
                              const std::stop_token& stop) {
  const auto too_much = [&](std::size_t limit, std::string_view unit) {
    return RequestError(Kind::malformed, {"answered ", kind.method, " with more than ", std::to_string(limit), unit});
  };
  const auto end = after(std::max(options.timeout, options.max_time));
  FetchedList list;
  std::set<std::string> keys;
  std::set<std::string> cursors;
  std::size_t bytes = 0;
  for (RequestSpec spec{.method = std::string(kind.method)};;) {
    const Json page = connection.request(spec, stop);
    const Json& ttl = member(page, "ttlMs");
    const Duration lifetime = ttl.is_number() ? wait_of_milliseconds(ttl.get<double>()) : options.list_cache_time;
    list.expiry = std::min(list.expiry, after(lifetime));
    bytes += dump_json(page).size();
    if (bytes > options.max_message_bytes) throw too_much(options.max_message_bytes, " bytes");
    for (const Json& entry : list_member(page, kind.entries)) {
      const auto key = string_member(entry, kind.key);
      if (!key.empty() && keys.emplace(key).second) list.entries.push_back(entry);
      if (keys.size() > limits::mcp_list_entries) throw too_much(limits::mcp_list_entries, " entries");
    }
    if (!member(page, "nextCursor").is_string()) return list;
    const auto cursor = string_member(page, "nextCursor");
    if (!cursors.emplace(cursor).second) {
      if (cursor.empty()) return list;  // An empty cursor is valid, but some servers use it to mark the end.
      throw RequestError(Kind::malformed, {"answered ", kind.method, " with pages that go in a circle"});
    }
    if (cursors.size() == limits::mcp_list_pages) throw too_much(limits::mcp_list_pages, " pages");
    if (Clock::now() > end) throw RequestError(Kind::timeout, {"did not finish ", kind.method, " in time"});
    spec.params["cursor"] = cursor;
  }
}

struct ToolList {
  std::vector<McpTool> usable{};
  std::vector<std::pair<std::string, std::string>> unusable{};  ///< Each tool's name, and the reason.
};

/// Sets invalid tools aside, because a model API would reject the whole request for one of them.
inline ToolList read_tools(const Json& entries, bool mirrors_arguments) {
  ToolList list;
  for (const Json& entry : entries) {
    const auto leave_out = [&](const std::string& why) { list.unusable.emplace_back(text_member(entry, "name"), why); };
    const Json& schema = member(entry, "inputSchema");
    const bool of_object = schema.is_object() && (!schema.contains("type") || schema["type"] == "object");
    if (!schema.is_null() && !of_object) {
      leave_out("its input schema is not that of an object");
    } else if (dump_json(entry).size() > limits::mcp_tool_bytes) {
      leave_out("its definition is larger than " + std::to_string(limits::mcp_tool_bytes) + " bytes");
    } else if (mirrors_arguments && !MirroredArguments(schema).valid()) {
      leave_out("its schema misuses x-mcp-header");
    } else {
      list.usable.push_back(read_tool(entry));
    }
  }
  return list;
}

}  // namespace paddock::detail::mcp
