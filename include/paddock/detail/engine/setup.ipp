#pragma once

#include <paddock/detail/engine/setup.hpp>

namespace paddock::detail {

PADDOCK_INLINE Host::Host(AnyModel default_model) : model(std::move(default_model)) {}
PADDOCK_DEFINE_VALUE(Host);

PADDOCK_INLINE void Host::use(AnySandboxClient client) { backend = std::move(client); }
PADDOCK_INLINE void Host::use(const ManifestSpec& spec) { manifest = spec; }

PADDOCK_INLINE ManifestSpec given_manifest(const RunSetup& setup) {
  if (setup.options.sandbox.manifest) return *setup.options.sandbox.manifest;
  if (setup.host.manifest) return *setup.host.manifest;
  for (const AgentSpec& agent : setup.team) {
    if (agent.manifest) return *agent.manifest;
  }
  return {};
}

}  // namespace paddock::detail
