#pragma once

#include <paddock/agent/agent_spec.hpp>

#include <algorithm>

namespace paddock {

PADDOCK_INLINE ToolUseBehavior stop_on_first_tool() {
  return [](RunContext&, std::span<const ToolOutcome> outcomes) { return std::string(outcomes.front().output); };
}

PADDOCK_INLINE ToolUseBehavior stop_at_tools(std::vector<std::string> tools) {
  return [tools = std::move(tools)](RunContext&, std::span<const ToolOutcome> outcomes) -> std::optional<std::string> {
    for (const auto& outcome : outcomes) {
      if (std::ranges::count(tools, outcome.tool) != 0) return std::string(outcome.output);
    }
    return std::nullopt;
  };
}

namespace detail {

template <class Result, class... Arguments>
void share_function(std::function<Result(Arguments...)>& function) {
  if (!function) return;
  function = [shared = std::make_shared<std::function<Result(Arguments...)>>(std::move(function))](
                 Arguments... arguments) { return (*shared)(std::forward<Arguments>(arguments)...); };
}

inline void share_guardrails(std::vector<ToolGuardrail>& guardrails) {
  for (ToolGuardrail& guardrail : guardrails) {
    share_function(guardrail.before);
    share_function(guardrail.after);
  }
}

inline void share_tool_options(std::vector<ToolSpec>& tools) {
  for (ToolSpec& tool : tools) {
    share_function(tool.options.is_enabled);
    share_guardrails(tool.options.guardrails);
    Approval<std::string>& approval = tool.options.needs_approval;
    if (approval.never()) continue;
    approval = [shared = std::make_shared<Approval<std::string>>(std::move(approval))](
                   RunContext& run, const std::string& arguments) { return (*shared)(run, arguments); };
  }
}

PADDOCK_INLINE void share_functions(AgentSpec& agent) {
  // The binding stops compiling if a hook is added.
  auto& [agent_start, agent_end, model_start, model_end, tool_start, tool_end, handed_off, overflow] =
      agent.options.hooks;
  [](auto&... each) { (share_function(each), ...); }(agent_start, agent_end, model_start, model_end, tool_start,
                                                     tool_end, handed_off, overflow, agent.options.tool_use_behavior);
  share_tool_options(agent.tools);
  share_guardrails(agent.tool_guardrails);
  for (auto& capability : agent.capabilities) share_tool_options(capability.tools);
  for (auto& source : agent.tool_sources) share_function(source.list);
  for (auto& guardrail : agent.input_guardrails) share_function(guardrail.check);
  for (auto& guardrail : agent.output_guardrails) share_function(guardrail.check);
  for (auto& each : agent.handoffs) {
    share_function(each.options.is_enabled);
    share_function(each.options.on_handoff);
    share_function(each.options.filter);
  }
}

[[noreturn]] inline void refuse_agent(const AgentSpec& agent, std::initializer_list<std::string_view> why) {
  throw UserError(concat({"the agent '", agent.name, "' ", concat(why)}));
}

inline void check_tools(const AgentSpec& agent, std::span<const AgentSpec> team) {
  std::vector<std::string> names;
  for_each_tool(agent, [&](const ToolSpec& tool) {
    names.push_back(tool.definition.name);
    if (tool.invoke || std::holds_alternative<HostedInput>(tool.definition.input)) return;
    refuse_agent(agent, {"has the tool '", tool.definition.name, "', which has no function"});
  });
  for (const auto& handoff : agent.handoffs) {
    names.push_back(handoff_name(handoff.agent));
    if (find_agent(team, handoff.agent) != nullptr) continue;
    refuse_agent(agent, {"hands off to '", handoff.agent, "', which is not in the team"});
  }
  std::ranges::sort(names);
  if (const auto twice = std::ranges::adjacent_find(names); twice != names.end()) {
    refuse_agent(agent, {"has two tools named '", *twice, "'"});
  }
  if (const auto refused = std::ranges::find_if_not(names, is_tool_name); refused != names.end()) {
    refuse_agent(agent, {"has the tool '", *refused, "', but a name must be 1 to 64 letters, digits, '_' or '-'"});
  }
}

inline void check_tool_sources(const AgentSpec& agent) {
  for (const auto& source : agent.tool_sources) {
    if (!source.list) refuse_agent(agent, {"has the tool source '", source.name, "', which has no function"});
    if (std::ranges::count(agent.tool_sources, source.name, &ToolSource::name) == 1) continue;
    refuse_agent(agent, {"has two servers or tool sources named '", source.name, "'"});
  }
}

inline void check_capabilities(const AgentSpec& agent, std::optional<Feature> backend) {
  const auto count = [&](const std::string& name) {
    return std::ranges::count(agent.capabilities, name, &CapabilitySpec::name);
  };
  if (!agent.sandboxed && !agent.run_as.empty()) refuse_agent(agent, {"has run_as, but is not a sandbox agent"});
  Feature wanted = agent.features | (agent.run_as.empty() ? Feature::none : Feature::users);
  for (const auto& capability : agent.capabilities) {
    if (!agent.sandboxed) refuse_agent(agent, {"has the capability ", capability.name, ", but is not a sandbox agent"});
    if (count(capability.name) > 1) refuse_agent(agent, {"has the capability ", capability.name, " twice"});
    for (const auto& need : capability.needs) {
      if (count(need) == 0) refuse_agent(agent, {"has ", capability.name, ", which needs ", need});
    }
    wanted = wanted | capability.features;
  }
  if (!agent.sandboxed) return;
  if (!backend) refuse_agent(agent, {"is a sandbox agent, but the runner has no backend"});
  if (const auto [lacking, name] = first_lacking(*backend, wanted); lacking != Feature::none) {
    refuse_agent(agent, {"needs ", name, ", which the backend lacks"});
  }
}

PADDOCK_INLINE AgentParts::AgentParts(std::string_view name, AgentOptions&& options, bool sandboxed)
    : spec{.name = std::string(name), .options = std::move(options), .sandboxed = sandboxed} {}
PADDOCK_DEFINE_VALUE(AgentParts);

PADDOCK_INLINE void add_capability(AgentSpec& agent, CapabilitySpec&& capability) {
  agent.capabilities.push_back(std::move(capability));
}

PADDOCK_INLINE const AgentSpec* find_agent(std::span<const AgentSpec> team, std::string_view name) {
  const auto found = std::ranges::find(team, name, &AgentSpec::name);
  return found == team.end() ? nullptr : &*found;
}

PADDOCK_INLINE void check_team(std::span<const AgentSpec> team, std::optional<Feature> backend) {
  if (team.empty()) throw UserError("a team needs at least one agent");
  for (const auto& agent : team) {
    if (agent.name.empty()) throw UserError("an agent needs a name");
    if (find_agent(team, agent.name) != &agent) refuse_agent(agent, {"is in the team twice"});
    check_tools(agent, team);
    check_tool_sources(agent);
    check_capabilities(agent, backend);
  }
}

}  // namespace detail
}  // namespace paddock
