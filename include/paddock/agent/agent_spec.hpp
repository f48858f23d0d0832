#pragma once

#include <concepts>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <paddock/agent/capability.hpp>
#include <paddock/agent/guardrail.hpp>
#include <paddock/agent/handoff.hpp>
#include <paddock/agent/hooks.hpp>
#include <paddock/agent/model.hpp>
#include <paddock/agent/tool_source.hpp>
#include <paddock/sandbox/manifest_spec.hpp>

namespace paddock {

/// An agent's instructions: fixed text, or a function that is asked before each model call.
class Instructions {
 public:
  Instructions() = default;
  Instructions(std::string text) : text_(std::move(text)) {}
  Instructions(std::string_view text) : text_(text) {}
  Instructions(const char* text) : text_(text) {}
  template <std::invocable<RunContext&> F>
  Instructions(F make) : make_(std::make_shared<Maker>(std::move(make))) {}

  [[nodiscard]] std::string operator()(RunContext& run) const { return make_ && *make_ ? (*make_)(run) : text_; }

 private:
  using Maker = std::function<std::string(RunContext&)>;

  std::string text_;
  std::shared_ptr<const Maker> make_;
};

/// A tool call that succeeded in the turn that has just ended.
struct ToolOutcome {
  std::string_view tool;
  std::string_view output;
};

/// Computes the final output from a turn's tool results, or returns nothing to call the model again.
using ToolUseBehavior = std::function<std::optional<std::string>(RunContext&, std::span<const ToolOutcome>)>;

[[nodiscard]] PADDOCK_INLINE ToolUseBehavior stop_on_first_tool();
[[nodiscard]] PADDOCK_INLINE ToolUseBehavior stop_at_tools(std::vector<std::string> tools);

/// Says which tools are deferred, which means that the model is shown them only once a search has found them.
struct ToolSearchOptions {
  /// If unset, the tools of sources such as MCP servers are deferred where there are very many. If true, those and the
  /// agent's own tools are always deferred. In both cases a tool's `defer_loading` wins. If false, no tool is deferred.
  std::optional<bool> enabled{};
  bool on_server = true;  ///< Whether to use the search of the model's server, if it has one, instead of paddock's.
};

struct AgentOptions {
  Instructions instructions{};
  std::string description{};        ///< Shown to other agents, to help them choose a handoff.
  std::optional<Prompt> prompt{};   ///< A template that is stored on the server.
  std::optional<AnyModel> model{};  ///< Overrides the runner's model.
  ModelSettings settings{};
  ToolUseBehavior tool_use_behavior{};
  bool reset_tool_choice = true;  ///< Stop forcing a tool once the agent has used one, so that it can finish.
  Hooks hooks{};
  std::optional<std::string> base_instructions{};  ///< Replaces paddock's base prompt for sandbox agents.
  /// Whether the prompt describes the workspace: AGENTS.md files, the date, the tree, git and the programs.
  bool bearings = true;
  ToolSearchOptions tool_search{};
};

/// Describes an output type as plain data.
struct OutputSpec {
  std::string schema{};  ///< Empty for plain text.
  /// Whether the value is wrapped in an object, as its field `response`. Servers accept only objects.
  bool wrapped = false;
  std::function<void(std::string_view)> check{};  ///< Throws JsonError unless the value fits.
};

/// An agent as plain data. A runner accepts it directly, and makes the checks at run time that `agent` makes at compile
/// time.
struct AgentSpec {
  std::string name{};
  AgentOptions options{};
  bool sandboxed = false;
  std::vector<CapabilitySpec> capabilities{};
  std::vector<ToolSpec> tools{};
  std::vector<HandoffSpec> handoffs{};
  std::vector<InputGuardrail> input_guardrails{};
  std::vector<OutputGuardrail<>> output_guardrails{};
  std::vector<ToolGuardrail> tool_guardrails{};  ///< These apply to every tool, including those of capabilities.
  OutputSpec output{};
  std::optional<ManifestSpec> manifest{};  ///< Used where neither the run nor the runner has one.
  Feature features = Feature::none;        ///< What the agent itself asks of the backend.
  std::string run_as{};                    ///< The sandbox's user for its tools. Empty means the session's own.
  std::vector<ToolSource> tool_sources{};
};

namespace detail {

/// Calls `visit` with each tool of `agent`, starting with those of its capabilities.
template <class Visit>
void for_each_tool(const AgentSpec& agent, Visit&& visit) {
  for (const auto& capability : agent.capabilities) {
    for (const auto& tool : capability.tools) visit(tool);
  }
  for (const auto& tool : agent.tools) visit(tool);
}

/// The part of an Agent that does not depend on its template arguments.
struct AgentParts {
  PADDOCK_INLINE AgentParts(std::string_view name, AgentOptions&& options, bool sandboxed);
  PADDOCK_DECLARE_VALUE(AgentParts);

  AgentSpec spec;
};

PADDOCK_INLINE void add_capability(AgentSpec& agent, CapabilitySpec&& capability);

/// Makes all copies of `agent` share their callbacks, as they share their tools. A callback's state then does not
/// depend on whether a run borrows the agent or copies it.
PADDOCK_INLINE void share_functions(AgentSpec& agent);

PADDOCK_INLINE const AgentSpec* find_agent(std::span<const AgentSpec> team, std::string_view name);

/// Throws UserError for any mistake that would not have compiled in typed form. `backend` is empty if there is none.
PADDOCK_INLINE void check_team(std::span<const AgentSpec> team, std::optional<Feature> backend);

}  // namespace detail
}  // namespace paddock

#ifndef PADDOCK_COMPILED
#include <paddock/detail/agent/agent_spec.ipp>
#endif
