#pragma once

#include <paddock/compose/sandbox_agent.hpp>

namespace paddock::detail {

PADDOCK_INLINE void Part<DefaultCapabilities>::add(AgentSpec& agent, DefaultCapabilities /*part*/) {
  add_capability(agent, lower(Filesystem{}));
  add_capability(agent, lower(Shell{}));
  add_capability(agent, lower(Compaction{}));
}

}  // namespace paddock::detail
