#pragma once

#include <paddock/agent/hosted_tools.hpp>

namespace paddock {
namespace detail {

inline ToolSpec hosted_tool(const std::string& type, Json declaration, const std::map<std::string, Json>& extra) {
  declaration["type"] = type;
  for (const auto& [key, value] : extra) declaration[key] = value;
  return {.definition = {.name = type, .input = HostedInput{dump_json(declaration)}}};
}

PADDOCK_INLINE ToolSpec hosted_mcp_tool(std::string_view label, HostedMcpOptions options) {
  Json declaration{{"server_label", label}, {"require_approval", options.needs_approval ? "always" : "never"}};
  if (options.url.empty() == options.connector_id.empty() && !options.extra.contains("tunnel_id")) {
    throw UserError("hosted_mcp needs either a url or a connector_id");
  }
  if (!options.url.empty()) declaration["server_url"] = options.url;
  if (!options.connector_id.empty()) declaration["connector_id"] = options.connector_id;
  if (!options.description.empty()) declaration["server_description"] = options.description;
  if (!options.bearer_token.empty()) declaration["authorization"] = options.bearer_token.reveal();
  for (const auto& [name, value] : options.headers) declaration["headers"][name] = value.reveal();
  if (options.allowed_tools) {
    if (options.allowed_tools->empty()) throw UserError("hosted_mcp's allowed_tools is empty. Leave the tool out");
    declaration["allowed_tools"] = *options.allowed_tools;
  }
  if (options.needs_approval && !options.approved_tools.empty()) {
    declaration["require_approval"] = {{"never", {{"tool_names", options.approved_tools}}}};
  }
  ToolSpec tool = hosted_tool("mcp", std::move(declaration), options.extra);
  tool.definition.name = label;
  // A secret is masked in errors only while it lives.
  tool.invoke = [token = options.bearer_token, headers = options.headers](ToolContext&, const std::string&) {
    return ToolOutput{};
  };
  tool.options = {.needs_approval = !options.on_approval, .concurrent = true, .effect = Effect::idempotent};
  if (options.on_approval) tool.options.guardrails.push_back({std::string(label), std::move(options.on_approval)});
  return tool;
}

}  // namespace detail

PADDOCK_INLINE Tool<"web_search"> web_search(const WebSearchOptions& options) {
  Json declaration;
  if (!options.allowed_domains.empty()) declaration["filters"]["allowed_domains"] = options.allowed_domains;
  return {detail::hosted_tool("web_search", std::move(declaration), options.extra)};
}

PADDOCK_INLINE Tool<"file_search"> file_search(const FileSearchOptions& options) {
  if (options.vector_store_ids.empty()) throw UserError("file_search needs at least one of vector_store_ids");
  Json declaration{{"vector_store_ids", options.vector_store_ids}};
  if (options.max_results) declaration["max_num_results"] = *options.max_results;
  return {detail::hosted_tool("file_search", std::move(declaration), options.extra)};
}

PADDOCK_INLINE Tool<"code_interpreter"> code_interpreter(const CodeInterpreterOptions& options) {
  Json container = options.container_id;
  if (options.container_id.empty()) container = {{"type", "auto"}, {"file_ids", options.file_ids}};
  return {detail::hosted_tool("code_interpreter", {{"container", std::move(container)}}, options.extra)};
}

PADDOCK_INLINE Tool<"image_generation"> image_generation(const ImageGenerationOptions& options) {
  Json declaration;
  if (options.size) declaration["size"] = *options.size;
  if (options.quality) declaration["quality"] = *options.quality;
  return {detail::hosted_tool("image_generation", std::move(declaration), options.extra)};
}

}  // namespace paddock
