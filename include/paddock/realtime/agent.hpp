#pragma once

#include <optional>
#include <string>
#include <type_traits>
#include <utility>

#include <paddock/agent/agent.hpp>

namespace paddock {

struct RealtimeAgentOptions {
  Instructions instructions{};
  std::string description{};  ///< Shown to other agents, to help them choose a handoff.
  std::string voice{};        ///< Used only if no audio has been spoken when this agent becomes active.
  std::optional<Prompt> prompt{};
  /// Its `tool_choice`, `parallel_tool_calls`, `max_output_tokens`, `reasoning_effort` and `extra_body` apply.
  ModelSettings settings{};
  Hooks hooks{};
  ToolSearchOptions tool_search{};  ///< The search is always paddock's own.
};

namespace detail {

template <class Output>
struct a_realtime_agent_cannot_have_the_output {
  static_assert(never<Output>,
                "paddock: a realtime agent speaks or writes plain text, so it cannot have a typed output. Give it a "
                "tool that takes this type.");
};

template <class Output>
using SpokenOutputFault =
    FaultIf<!std::is_same_v<Output, std::string>, a_realtime_agent_cannot_have_the_output<Output>>;

inline AgentOptions lower_options(RealtimeAgentOptions options) {
  if (!options.voice.empty()) options.settings.extra_body["audio"]["output"]["voice"] = std::move(options.voice);
  return {.instructions = std::move(options.instructions),
          .description = std::move(options.description),
          .prompt = std::move(options.prompt),
          .settings = std::move(options.settings),
          .hooks = std::move(options.hooks),
          .tool_search = options.tool_search};
}

}  // namespace detail

/// An agent for a RealtimeRunner. Its parts are tools, MCP servers, handoffs, and output and tool guardrails.
template <Name AgentName, class Output = std::string, class... Parts>
[[nodiscard]] Agent<AgentName, std::string, false, Parts...> realtime_agent(RealtimeAgentOptions options = {},
                                                                            Parts... parts) {
  (void)detail::Report<detail::FirstOf<detail::SpokenOutputFault<Output>,
                                       typename detail::AgentFault<std::string, false, Parts...>::type>>{};
  return Agent<AgentName, std::string, false, Parts...>(detail::lower_agent<AgentName, std::string, false>(
      detail::lower_options(std::move(options)), std::move(parts)...));
}

}  // namespace paddock
