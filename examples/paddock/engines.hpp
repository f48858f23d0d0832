#pragma once

#include <map>
#include <string>

#include <paddock/backends/docker.hpp>

#include "context.hpp"

// The Docker engines that runs use.
namespace program {

/// A run keeps to the engine that it began with. Throws UsageError for a bad address or image name.
pd::Docker docker_of(const Launch& flags, const Context& context);

/// Sweeps each engine that a run of the state folder used, and contacts no other. Warns of one that does not answer.
/// Returns the others, by run.
std::map<std::string, pd::Docker> sweep_engines(const Context& context);

}  // namespace program
