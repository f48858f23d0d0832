#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include <paddock/agent/tool_spec.hpp>
#include <paddock/mcp/types.hpp>

namespace paddock {

/// As ToolOptions. What is unset for one tool is as it is for all.
struct McpToolOptions {
  std::optional<Approval<Json>> needs_approval{};
  std::optional<Duration> timeout{};
  std::optional<bool> concurrent{};
  std::optional<bool> idempotent{};  ///< Whether a call may be repeated after a crash or a lost connection.
  std::optional<bool> errors_end_run{};
  std::vector<ToolGuardrail> guardrails{};  ///< Those for one tool follow those for all.
};

/// Which of a server's tools an agent gets, and on what terms. Names are the server's own.
struct McpPolicy {
  std::optional<std::vector<std::string>> allow{};  ///< Unset for all.
  std::vector<std::string> block{};
  std::function<bool(RunContext&, const McpTool&)> filter{};  ///< Asked each turn, of the tools that those two pass.

  McpToolOptions all_tools{};
  std::map<std::string, McpToolOptions> per_tool{};

  bool optional = false;  ///< If the server has never listed its tools, a run goes on without them, with a warning.
  /// Every call of a tool that this picks needs approval, unless `per_tool` says otherwise.
  std::function<bool(const McpTool&)> ask_about{};
};

}  // namespace paddock
