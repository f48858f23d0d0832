#pragma once

// Converts the protocol's JSON to structs. Unknown members are ignored, because later revisions may add some.

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <paddock/detail/core/ranges.hpp>
#include <paddock/detail/io/crypto.hpp>
#include <paddock/detail/mcp/request_error.hpp>
#include <paddock/mcp/types.hpp>

namespace paddock::detail::mcp {

inline std::string text_member(const Json& object, std::string_view key) {
  return std::string(string_member(object, key));
}

inline bool flag_member(const Json& object, std::string_view key, bool otherwise = false) {
  const Json& value = member(object, key);
  return value.is_boolean() ? value.get<bool>() : otherwise;
}

inline const Json& list_member(const Json& object, std::string_view key) {
  const Json& list = member(object, key);
  if (!list.is_array()) throw RequestError(Kind::malformed, {"sent a result without the list '", key, "'"});
  return list;
}

/// Returns the strings in an array, or nothing if `list` is not an array.
inline std::vector<std::string> strings_of(const Json& list) {
  if (!list.is_array()) return {};
  return list | ranges::views::filter([](const Json& element) { return element.is_string(); }) |
         ranges::views::transform([](const Json& element) { return element.get<std::string>(); }) | ranges::to_vector;
}

template <class T>
std::vector<T> read_each(const Json& list, T (*read)(const Json&)) {
  if (!list.is_array()) return {};
  if (list.size() > limits::mcp_list_entries) {
    throw RequestError(Kind::malformed,
                       {"sent a list of more than ", std::to_string(limits::mcp_list_entries), " entries"});
  }
  return list | ranges::views::transform(read) | ranges::to_vector;
}

inline std::string base64_member(const Json& object, std::string_view key) {
  std::string text = text_member(object, key);
  std::erase_if(text, [](char c) { return c == '\n' || c == '\r'; });
  text.append((4 - text.size() % 4) % 4, '=');
  auto bytes = from_base64(text);
  if (!bytes || !member(object, key).is_string()) {
    throw RequestError(Kind::malformed, {"sent content whose '", key, "' is not base64"});
  }
  return std::move(*bytes);
}

inline McpTool read_tool(const Json& tool) {
  const Json& hints = member(tool, "annotations");
  return {.name = text_member(tool, "name"),
          .title = text_member(tool.contains("title") ? tool : hints, "title"),
          .description = text_member(tool, "description"),
          .input_schema = member(tool, "inputSchema"),
          .output_schema = member(tool, "outputSchema"),
          .hints = {flag_member(hints, "readOnlyHint"), flag_member(hints, "destructiveHint", true),
                    flag_member(hints, "idempotentHint"), flag_member(hints, "openWorldHint", true)}};
}

inline McpResource read_resource(const Json& resource) {
  return {text_member(resource, resource.contains("uriTemplate") ? "uriTemplate" : "uri"),
          text_member(resource, "name"), text_member(resource, "title"), text_member(resource, "description"),
          text_member(resource, "mimeType")};
}

inline McpResourceContents read_resource_contents(const Json& contents) {
  const bool binary = !member(contents, "text").is_string();
  return {text_member(contents, "uri"), text_member(contents, "mimeType"),
          binary ? base64_member(contents, "blob") : text_member(contents, "text"), binary};
}

inline McpContent read_block(const Json& block) {
  const auto type = string_member(block, "type");
  if (type == "image" || type == "audio") return McpMedia{text_member(block, "mimeType"), base64_member(block, "data")};
  if (type == "resource_link") return read_resource(block);
  if (type == "resource") return read_resource_contents(member(block, "resource"));
  if (member(block, "text").is_string()) return McpText{text_member(block, "text")};
  if (type.empty() || type == "text") throw RequestError(Kind::malformed, {"sent content without a type, or its text"});
  return McpText{concat({"[Content of the type '", utf8_head(type, 64), "' was left out.]"})};
}

inline McpToolResult read_tool_result(const Json& result) {
  McpToolResult read{.is_error = flag_member(result, "isError")};
  if (const Json& structured = member(result, "structuredContent"); !structured.is_null()) {
    read.structured.emplace(structured);
  }
  if (!read.structured || !member(result, "content").is_null()) {
    read.content = read_each(list_member(result, "content"), read_block);
  }
  return read;
}

inline McpPromptArgument read_prompt_argument(const Json& argument) {
  return {text_member(argument, "name"), text_member(argument, "description"), flag_member(argument, "required")};
}

inline McpPrompt read_prompt(const Json& prompt) {
  return {text_member(prompt, "name"), text_member(prompt, "title"), text_member(prompt, "description"),
          read_each(member(prompt, "arguments"), read_prompt_argument)};
}

/// Other roles become `user`, so that a server cannot send system or developer messages.
inline McpPromptMessage read_prompt_message(const Json& message) {
  return {string_member(message, "role") == "assistant" ? Role::assistant : Role::user,
          read_block(member(message, "content"))};
}

inline McpPromptResult read_prompt_result(const Json& result) {
  return {text_member(result, "description"), read_each(list_member(result, "messages"), read_prompt_message)};
}

inline McpProgress read_progress(const Json& params) {
  McpProgress progress{.message = quote(string_member(params, "message"))};
  if (const Json& done = member(params, "progress"); done.is_number()) progress.done = done.get<double>();
  if (const Json& total = member(params, "total"); total.is_number()) progress.total = total.get<double>();
  return progress;
}

}  // namespace paddock::detail::mcp
