#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include <paddock/agent/tool_spec.hpp>
#include <paddock/mcp/types.hpp>

namespace paddock {

/// These options mean the same as in ToolOptions. An option that is unset for a tool is taken from `all_tools`.
struct McpToolOptions {
  std::optional<Approval<Json>> needs_approval{};
  std::optional<Duration> timeout{};
  std::optional<bool> concurrent{};
  std::optional<bool> idempotent{};  ///< Whether a call may be repeated after a crash or a lost connection.
  std::optional<bool> errors_end_run{};
  std::vector<ToolGuardrail> guardrails{};  ///< A tool's own guardrails run after those of `all_tools`.
  std::optional<bool> defer_loading{};
  std::optional<std::size_t> max_output_tokens{};  ///< 10,000 by default, as for a command.
};

/// Selects and configures the tools that an agent gets from a server. Tools are named as the server names them.
struct McpPolicy {
  std::optional<std::vector<std::string>> allow{};  ///< If unset, all tools are allowed.
  std::vector<std::string> block{};
  /// Called each turn for every tool that `allow` and `block` permit. Return false to hide the tool.
  std::function<bool(RunContext&, const McpTool&)> filter{};

  McpToolOptions all_tools{};
  std::map<std::string, McpToolOptions> per_tool{};

  bool optional = false;  ///< If the server has never listed its tools, a run goes on without them, with a warning.
  /// If this returns true for a tool, every call of it needs approval, unless `per_tool` says otherwise.
  std::function<bool(const McpTool&)> ask_about{};
};

}  // namespace paddock
