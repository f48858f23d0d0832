#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <paddock/agent/agent_spec.hpp>

namespace paddock::detail {

inline void append_paragraph(std::string& out, std::string_view text) {
  if (!text.empty()) out.append(out.empty() ? "" : "\n\n").append(text);
}

/// What a name in a model's call leads to: a tool or a handoff.
struct Route {
  const ToolDefinition* definition = nullptr;
  const ToolSpec* tool = nullptr;
  const HandoffSpec* handoff = nullptr;
  bool enabled = true;
  std::optional<std::string> source{};  ///< The name of the ToolSource that gave the tool.
};

/// An agent while it is the active one: what the model is told of it, and where its calls lead.
class ActiveAgent {
 public:
  PADDOCK_INLINE ActiveAgent(const AgentSpec& spec, std::span<const AgentSpec> team);
  ActiveAgent(const ActiveAgent&) = delete;
  ActiveAgent& operator=(const ActiveAgent&) = delete;

  [[nodiscard]] const AgentSpec& spec() const { return *spec_; }
  [[nodiscard]] bool started() const { return started_; }

  /// `sandbox_instructions` follow the agent's own in each request.
  PADDOCK_INLINE void start(RunContext& run, std::string sandbox_instructions);

  /// Asks which tools the sources have, and which tools and handoffs are enabled now.
  PADDOCK_INLINE void refresh(RunContext& run);

  PADDOCK_INLINE void write_instructions(std::string& out, RunContext& run) const;

  [[nodiscard]] std::span<const ToolDefinition* const> offered() const { return offered_; }
  [[nodiscard]] PADDOCK_INLINE bool has_hosted_tool() const;

  /// Null unless the call is for something that is enabled, and that runs or is approved here.
  [[nodiscard]] PADDOCK_INLINE const Route* find(const ToolCall& call) const;
  [[nodiscard]] PADDOCK_INLINE std::string unknown_tool_message(std::string_view name) const;

 private:
  PADDOCK_INLINE void list_sources(RunContext& run);

  const AgentSpec* spec_;
  std::vector<ToolDefinition> handoff_definitions_;
  std::vector<SourcedTool> sourced_;
  std::vector<Route> routes_;
  std::vector<const ToolDefinition*> offered_;
  std::string sandbox_instructions_;
  bool started_ = false;
};

}  // namespace paddock::detail

#ifndef PADDOCK_COMPILED
#include <paddock/detail/engine/active_agent.ipp>
#endif
