#pragma once

#include <paddock/mcp/server.hpp>

#include <utility>

#include <paddock/detail/mcp/client.hpp>
#include <paddock/detail/mcp/render.hpp>
#include <paddock/detail/mcp/tool_provider.hpp>

namespace paddock {

PADDOCK_INLINE McpServer::McpServer(std::string name, McpStdio program, McpOptions options)
    : client_(std::make_shared<detail::mcp::Client>(std::move(name), std::move(program), std::move(options))) {}

PADDOCK_INLINE McpServer::McpServer(std::string name, McpHttp address, McpOptions options)
    : client_(std::make_shared<detail::mcp::Client>(std::move(name), std::move(address), std::move(options))) {}

PADDOCK_INLINE McpServer McpServer::with(McpPolicy policy) const {
  McpServer copy = *this;
  copy.policy_ = detail::mcp::with_sorted_names(std::move(policy));
  return copy;
}

PADDOCK_INLINE const std::string& McpServer::name() const { return client_->name(); }

PADDOCK_INLINE McpServerInfo McpServer::info(const std::stop_token& stop) const {
  return client_->query(stop, [](const auto& connection) { return connection->info(); });
}

PADDOCK_INLINE std::vector<McpTool> McpServer::tools(const std::stop_token& stop) const {
  auto usable = client_->tools(stop).usable;
  std::erase_if(usable, [&](const McpTool& tool) { return !detail::mcp::allows(policy_, tool.name); });
  return usable;
}

PADDOCK_INLINE McpToolResult McpServer::call(const std::string& tool, const Json& arguments,
                                             const McpCallOptions& options) const {
  if (!detail::mcp::allows(policy_, tool))
    throw UserError("the policy for '" + name() + "' does not allow the tool '" + tool + "'");
  if (!arguments.is_object() && !arguments.is_null()) throw UserError("a tool's arguments must be a JSON object");
  return client_->with_public_errors([&] { return client_->call(tool, arguments, options); });
}

PADDOCK_INLINE std::vector<McpPrompt> McpServer::prompts(const std::stop_token& stop) const {
  return client_->list(detail::mcp::prompt_list, detail::mcp::read_prompt, stop);
}

PADDOCK_INLINE McpPromptResult McpServer::prompt(const std::string& name,
                                                 const std::map<std::string, std::string>& arguments,
                                                 const std::stop_token& stop) const {
  return client_->with_public_errors([&] {
    return detail::mcp::read_prompt_result(
        client_->ask({.method = "prompts/get", .params = {{"name", name}, {"arguments", arguments}}}, stop));
  });
}

PADDOCK_INLINE std::vector<McpResource> McpServer::resources(const std::stop_token& stop) const {
  return client_->list(detail::mcp::resource_list, detail::mcp::read_resource, stop);
}

PADDOCK_INLINE std::vector<McpResource> McpServer::resource_templates(const std::stop_token& stop) const {
  return client_->list(detail::mcp::template_list, detail::mcp::read_resource, stop);
}

PADDOCK_INLINE std::vector<McpResourceContents> McpServer::read(const std::string& uri,
                                                                const std::stop_token& stop) const {
  using namespace detail::mcp;
  return client_->with_public_errors([&] {
    const Json result = client_->ask({.method = "resources/read", .params = {{"uri", uri}}}, stop);
    return read_each(list_member(result, "contents"), read_resource_contents);
  });
}

PADDOCK_INLINE void McpServer::subscribe(const std::string& uri, const std::stop_token& stop) const {
  client_->watch(uri, true, stop);
}

PADDOCK_INLINE void McpServer::unsubscribe(const std::string& uri, const std::stop_token& stop) const {
  client_->watch(uri, false, stop);
}

PADDOCK_INLINE std::optional<std::string> McpServer::next_update(Duration wait, const std::stop_token& stop) const {
  const auto deadline = detail::mcp::after(wait);
  return client_->query(stop, [&](const auto& used) { return used->mailbox().take_update(deadline, stop); });
}

PADDOCK_INLINE void McpServer::close() const { client_->close(); }

PADDOCK_INLINE ToolSource McpServer::tool_source() const {
  return {name(), [provider = std::make_shared<detail::mcp::ToolProvider>(client_, policy_)](RunContext& run) {
            return provider->list(run);
          }};
}

PADDOCK_INLINE std::vector<Item> to_items(const McpPromptResult& prompt) {
  std::vector<Item> items;
  for (const auto& [role, content] : prompt.messages) {
    ToolOutput shown;
    detail::mcp::render(content, shown, role == Role::user);
    items.emplace_back(Message{role, std::move(shown.text), std::move(shown.attachments)});
  }
  return items;
}

}  // namespace paddock
