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
  std::string_view entries;  ///< The member of a page that has them,
  std::string_view key;      ///< and the member of each that tells it from the others.
};

inline constexpr ListKind tool_list{"tools/list", "tools", "tools", "name"};
inline constexpr ListKind prompt_list{"prompts/list", "prompts", "prompts", "name"};
inline constexpr ListKind resource_list{"resources/list", "resources", "resources", "uri"};
inline constexpr ListKind template_list{"resources/templates/list", "resources", "resourceTemplates", "uriTemplate"};

struct FetchedList {
  Json entries = Json::array();
  Clock::time_point expiry = Clock::time_point::max();
};

inline Duration time_to_live(const Json& page, Duration otherwise) {
  const Json& milliseconds = member(page, "ttlMs");
  return milliseconds.is_number() ? wait_of_milliseconds(milliseconds.get<double>()) : otherwise;
}

/// All pages of a list. An entry that has no key, or that of an earlier one, is dropped.
inline FetchedList fetch_list(Connection& connection, const ListKind& kind, const McpOptions& options,
                              const std::stop_token& stop) {
  const auto too_much = [&](std::size_t limit, std::string_view unit) {
    return Fault(Kind::malformed, {"answered ", kind.method, " with more than ", std::to_string(limit), unit});
  };
  const auto end = after(std::max(options.timeout, options.max_time));
  FetchedList list;
  std::set<std::string> keys;
  std::set<std::string> cursors;
  std::size_t bytes = 0;
  for (Question question{.method = std::string(kind.method)};;) {
    const Json page = connection.request(question, stop);
    list.expiry = std::min(list.expiry, after(time_to_live(page, options.list_cache_time)));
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
      if (cursor.empty()) return list;  // it is a valid cursor, but some servers end with it
      throw Fault(Kind::malformed, {"answered ", kind.method, " with pages that go in a circle"});
    }
    if (cursors.size() == limits::mcp_list_pages) throw too_much(limits::mcp_list_pages, " pages");
    if (Clock::now() > end) throw Fault(Kind::timeout, {"did not finish ", kind.method, " in time"});
    question.params["cursor"] = cursor;
  }
}

struct ToolList {
  std::vector<McpTool> usable{};
  std::vector<std::pair<std::string, std::string>> unusable{};  ///< Each name, and why.
};

/// One bad tool must not cost the rest, as it would if a model API saw it.
inline ToolList read_tools(const Json& entries, bool mirrors_arguments) {
  ToolList list;
  for (const Json& entry : entries) {
    const auto leave_out = [&](std::string why) {
      list.unusable.emplace_back(text_member(entry, "name"), std::move(why));
    };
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
