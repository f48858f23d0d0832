#pragma once

#include <string>
#include <utility>

#include <paddock/agent/agent.hpp>
#include <paddock/capabilities/compaction.hpp>
#include <paddock/capabilities/filesystem.hpp>
#include <paddock/capabilities/shell.hpp>

namespace paddock {
namespace detail {

template <Name AgentName, class Output, class... Parts>
Agent<AgentName, Output, true, Parts...> make_sandbox_agent(AgentOptions&& options, Parts... parts) {
  return Agent<AgentName, Output, true, Parts...>(
      lower_agent<AgentName, Output, true>(std::move(options), std::move(parts)...));
}

}  // namespace detail

/// Makes an agent that works in a sandbox. It accepts the same parts as `agent`, and also capabilities, a default
/// Manifest, `run_as` and `needs<...>`. If no capability is given, the agent gets Filesystem, Shell and Compaction.
/// Otherwise it has only the capabilities that are given.
template <Name AgentName, class Output = std::string, class... Parts>
[[nodiscard]] auto sandbox_agent(AgentOptions options = {}, Parts... parts) {
  // The checks are made here, and not in a shared function, to keep the compiler's error short.
  if constexpr ((Capability<Parts> || ...)) {
    (void)detail::Report<typename detail::AgentFault<Output, true, Parts...>::type>{};
    return detail::make_sandbox_agent<AgentName, Output>(std::move(options), std::move(parts)...);
  } else {
    (void)detail::Report<typename detail::AgentFault<Output, true, Filesystem, Shell, Compaction, Parts...>::type>{};
    return detail::make_sandbox_agent<AgentName, Output>(std::move(options), Filesystem{}, Shell{}, Compaction{},
                                                         std::move(parts)...);
  }
}

}  // namespace paddock
