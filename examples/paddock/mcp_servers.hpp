#pragma once

#include <paddock/agent/agent_spec.hpp>

#include "launch.hpp"

namespace program {

/// Gives `agent` the tools of the servers that `flags` name. Throws UsageError for a bad command. It starts nothing.
void add_mcp_servers(const McpFlags& flags, pd::AgentSpec& agent);

}  // namespace program
