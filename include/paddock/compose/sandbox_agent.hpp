#pragma once

#include <string>
#include <utility>

#include <paddock/agent/agent.hpp>
#include <paddock/capabilities/compaction.hpp>
#include <paddock/capabilities/filesystem.hpp>
#include <paddock/capabilities/shell.hpp>

namespace paddock {
namespace detail {

/// Stands for Filesystem, Shell and Compaction, so that their code is compiled in the library and not in each program.
struct DefaultCapabilities {};

template <>
struct Part<DefaultCapabilities> : PartDefaults {
  static PADDOCK_INLINE void add(AgentSpec& agent, DefaultCapabilities part);
};

}  // namespace detail

/// Makes an agent that works in a sandbox. It accepts the same parts as `agent`, and also capabilities, a default
/// Manifest, `run_as` and `needs<...>`. If no capability is given, the agent gets Filesystem, Shell and Compaction.
/// Otherwise it has only the capabilities that are given.
template <Name AgentName, class Output = std::string, class... Parts>
// NOLINTNEXTLINE(performance-unnecessary-value-param): most parts are moved from
[[nodiscard]] auto sandbox_agent(AgentOptions options = {}, Parts... parts) {
  // The checks are made here, and not in a shared function, to keep the compiler's error short.
  if constexpr ((Capability<Parts> || ...)) {
    (void)detail::Report<typename detail::AgentFault<Output, true, Parts...>::type>{};
    return Agent<AgentName, Output, true, Parts...>(
        detail::lower_agent<AgentName, Output, true>(std::move(options), std::move(parts)...));
  } else {
    (void)detail::Report<typename detail::AgentFault<Output, true, Filesystem, Shell, Compaction, Parts...>::type>{};
    return Agent<AgentName, Output, true, Filesystem, Shell, Compaction, Parts...>(
        detail::lower_agent<AgentName, Output, true>(std::move(options), detail::DefaultCapabilities{},
                                                     std::move(parts)...));
  }
}

}  // namespace paddock

#ifndef PADDOCK_COMPILED
#include <paddock/detail/compose/sandbox_agent.ipp>
#endif
