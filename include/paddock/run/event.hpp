#pragma once

#include <string>
#include <variant>

#include <paddock/agent/model.hpp>
#include <paddock/core/item.hpp>

namespace paddock {

/// An agent is active: the first, or the target of a handoff.
struct AgentChanged {
  std::string agent;
};

/// A message, reasoning, a call or a result is complete. A final answer comes once its guardrails have passed.
struct ItemAdded {
  std::string agent;
  Item item;
};

/// A tool is about to run. For one that takes free text, `arguments` is that text, on any server.
struct ToolStarted {
  ToolCall call;
};

struct ToolProgress {
  std::string call_id;
  std::string text;
};

/// What a running command has just printed. Pass it through `printable` before it reaches a terminal.
struct CommandOutput {
  std::string call_id;
  std::string text;
};

struct Warning {
  std::string message;
};

using Event = std::variant<TextDelta, ReasoningDelta, ArgumentsDelta, Retrying, AgentChanged, ItemAdded, ToolStarted,
                           ToolProgress, CommandOutput, Warning>;

}  // namespace paddock
