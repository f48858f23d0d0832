#pragma once

#include <paddock/agent/hosted_tools.hpp>

namespace paddock {
namespace detail {

inline ToolSpec hosted_tool(const std::string& type, Json declaration, const std::map<std::string, Json>& extra) {
  declaration["type"] = type;
  for (const auto& [key, value] : extra) declaration[key] = value;
  return {.definition = {.name = type, .input = HostedInput{dump_json(declaration)}}};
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
