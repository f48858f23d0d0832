#pragma once

#include <map>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include <paddock/agent/tool_source.hpp>
#include <paddock/mcp/error.hpp>
#include <paddock/mcp/options.hpp>
#include <paddock/mcp/policy.hpp>
#include <paddock/mcp/types.hpp>

namespace paddock {
namespace detail::mcp {
class Client;
}

/// A client for one MCP server. Pass it to an agent to give the agent the server's tools.
///
/// It connects when it is first needed, and again if the connection is lost. Copies share the connection, which ends
/// with the last of them, and any thread may use them. Requests throw McpError, CancelledError, what a callback throws,
/// or UserError for a program that cannot be started.
class McpServer {
 public:
  /// `name` appears in messages, and qualifies tool names that clash. Both constructors throw UserError for bad
  /// options.
  PADDOCK_INLINE McpServer(std::string name, McpStdio program, McpOptions options = {});
  PADDOCK_INLINE McpServer(std::string name, McpHttp address, McpOptions options = {});

  /// Returns a copy that shares the connection, but uses `policy` instead of this object's policy.
  [[nodiscard]] PADDOCK_INLINE McpServer with(McpPolicy policy) const;

  [[nodiscard]] PADDOCK_INLINE const std::string& name() const;
  [[nodiscard]] PADDOCK_INLINE McpServerInfo info(const std::stop_token& stop = {}) const;

  /// `tools` and `call` apply only the policy's `allow` and `block`, because its other options need a run.
  [[nodiscard]] PADDOCK_INLINE std::vector<McpTool> tools(const std::stop_token& stop = {}) const;
  PADDOCK_INLINE McpToolResult call(const std::string& tool, const Json& arguments = Json::object(),
                                    const McpCallOptions& options = {}) const;

  [[nodiscard]] PADDOCK_INLINE std::vector<McpPrompt> prompts(const std::stop_token& stop = {}) const;
  [[nodiscard]] PADDOCK_INLINE McpPromptResult prompt(const std::string& name,
                                                      const std::map<std::string, std::string>& arguments = {},
                                                      const std::stop_token& stop = {}) const;

  [[nodiscard]] PADDOCK_INLINE std::vector<McpResource> resources(const std::stop_token& stop = {}) const;
  [[nodiscard]] PADDOCK_INLINE std::vector<McpResource> resource_templates(const std::stop_token& stop = {}) const;
  [[nodiscard]] PADDOCK_INLINE std::vector<McpResourceContents> read(const std::string& uri,
                                                                     const std::stop_token& stop = {}) const;

  /// Subscriptions are restored after a reconnection.
  PADDOCK_INLINE void subscribe(const std::string& uri, const std::stop_token& stop = {}) const;
  PADDOCK_INLINE void unsubscribe(const std::string& uri, const std::stop_token& stop = {}) const;
  /// Returns the URI of a subscribed resource that has changed, or that may have changed while the connection was down.
  /// Returns nothing if there is none within `wait`.
  [[nodiscard]] PADDOCK_INLINE std::optional<std::string> next_update(Duration wait,
                                                                      const std::stop_token& stop = {}) const;

  /// Closes the connection, stops the program and fails the requests in progress. A later request reconnects.
  PADDOCK_INLINE void close() const;

  /// Returns the tools in the form that `AgentSpec::tool_sources` takes.
  [[nodiscard]] PADDOCK_INLINE ToolSource tool_source() const;

 private:
  std::shared_ptr<detail::mcp::Client> client_;
  McpPolicy policy_;
};

/// Converts a prompt to the input of a run.
[[nodiscard]] PADDOCK_INLINE std::vector<Item> to_items(const McpPromptResult& prompt);

}  // namespace paddock

#ifndef PADDOCK_COMPILED
#include <paddock/detail/mcp/server.ipp>
#endif
