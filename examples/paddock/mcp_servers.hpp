#pragma once

#include <paddock/agent/agent_spec.hpp>

#include "launch.hpp"

namespace program {

/// Gives `agent` the tools of the servers that `flags` name. Throws UsageError for a bad command. It starts nothing.
void add_mcp_servers(const McpFlags& flags, const std::vector<Ask>& ask, pd::AgentSpec& agent);

/// For commands that are about to be recorded. Throws UsageError if one holds a credential, and returns a warning for
/// each word that may be one.
std::vector<std::string> check_mcp_commands(const McpFlags& flags);

}  // namespace program
