#pragma once

#include <functional>
#include <string_view>

#include <paddock/agent/context.hpp>
#include <paddock/agent/tool_spec.hpp>
#include <paddock/agent/turn.hpp>

namespace paddock {

/// Callbacks around the steps of a run or of one agent. Any of them may be empty, and an exception ends the run. The
/// hooks for a concurrent tool are called on that tool's thread.
struct Hooks {
  std::function<void(RunContext&)> on_agent_start{};
  std::function<void(RunContext&, std::string_view output)> on_agent_end{};
  std::function<void(RunContext&, Turn&)> on_model_start{};  ///< May change the call.
  std::function<void(RunContext&, const ModelResponse&)> on_model_end{};
  std::function<void(ToolContext&)> on_tool_start{};
  std::function<void(ToolContext&, const ToolOutput&)> on_tool_end{};
  std::function<void(RunContext&, std::string_view to)> on_handoff{};
  /// Called when a request was too long for the model. If this sets `new_history`, the request is sent again.
  std::function<void(RunContext&, Turn&)> on_overflow{};
};

}  // namespace paddock
