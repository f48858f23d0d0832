#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <paddock/agent/tool.hpp>
#include <paddock/core/secret.hpp>

// Tools that a Responses server runs itself. In each, `extra` adds or replaces fields of the declaration.

namespace paddock {

struct WebSearchOptions {
  std::vector<std::string> allowed_domains{};
  std::map<std::string, Json> extra{};
};

struct FileSearchOptions {
  std::vector<std::string> vector_store_ids{};
  std::optional<int> max_results{};
  std::map<std::string, Json> extra{};
};

struct CodeInterpreterOptions {
  std::string container_id{};           ///< Empty for a new container.
  std::vector<std::string> file_ids{};  ///< Files for a new container.
  std::map<std::string, Json> extra{};
};

struct ImageGenerationOptions {
  std::optional<std::string> size{};
  std::optional<std::string> quality{};
  std::map<std::string, Json> extra{};
};

struct HostedMcpOptions {
  std::string url{};           ///< The MCP server's URL.
  std::string connector_id{};  ///< One of the provider's connectors, in place of `url`.
  std::string description{};
  Secret bearer_token{};  ///< Like `headers`, it goes to the model's provider.
  std::map<std::string, Secret> headers{};
  std::optional<std::vector<std::string>> allowed_tools{};  ///< If unset, all tools are allowed.
  bool needs_approval = true;
  std::vector<std::string> approved_tools{};  ///< Exempt from `needs_approval`.
  /// Answers each request for approval, which then does not pause the run. The call's name is `label.tool`.
  std::function<Verdict(ToolContext&)> on_approval{};
  std::map<std::string, Json> extra{};
};

namespace detail {
PADDOCK_INLINE ToolSpec hosted_mcp_tool(std::string_view label, HostedMcpOptions options);
}

/// An MCP server that the model's provider calls.
template <Name Label>
[[nodiscard]] Tool<Label> hosted_mcp(HostedMcpOptions options) {
  (void)detail::tool_name_is_refused<Label>{};
  return {detail::hosted_mcp_tool(Label.view(), std::move(options))};
}

[[nodiscard]] PADDOCK_INLINE Tool<"web_search"> web_search(const WebSearchOptions& options = {});
[[nodiscard]] PADDOCK_INLINE Tool<"file_search"> file_search(const FileSearchOptions& options);
[[nodiscard]] PADDOCK_INLINE Tool<"code_interpreter"> code_interpreter(const CodeInterpreterOptions& options = {});
[[nodiscard]] PADDOCK_INLINE Tool<"image_generation"> image_generation(const ImageGenerationOptions& options = {});

}  // namespace paddock

#ifndef PADDOCK_COMPILED
#include <paddock/detail/agent/hosted_tools.ipp>
#endif
