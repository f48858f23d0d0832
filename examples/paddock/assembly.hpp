#pragma once

#include <string>
#include <vector>

#include <paddock/agent/agent_spec.hpp>
#include <paddock/sandbox/client.hpp>

#include "context.hpp"
#include "launch.hpp"

namespace program {

/// What a run's flags stand for.
struct Assembly {
  pd::AnyModel model;
  pd::AnySandboxClient backend;
  pd::ManifestSpec manifest;
  pd::AgentSpec agent;
};

/// Throws UsageError if the flags clash, or the environment lacks what they need. It writes nothing.
Assembly assemble(const Launch& flags, const Context& context);

/// Settles the API of a new run, and notes whether its server is the user's own. Throws UsageError if neither the flags
/// nor the environment say which API is meant.
void choose_api(Launch& flags);

/// Throws UsageError if the environment lacks what the model needs. It contacts no server.
pd::AnyModel make_model(const Launch& flags);

/// Those whose sandboxes lie wholly in the state folder.
std::vector<pd::AnySandboxClient> local_backends(const Context& context);

/// The part of the manifest that says where the workspace's files come from.
pd::ManifestSpec workspace_manifest(const Launch& flags);

/// For help and messages.
std::string backend_names();

}  // namespace program
