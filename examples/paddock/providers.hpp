#pragma once

#include <optional>
#include <string>

#include <paddock/sandbox/client.hpp>

#include "context.hpp"

// The hosted backends.
namespace program {

/// Empty unless `flags.backend` is one. Throws UsageError for a variable that is missing, or a flag that it cannot
/// obey.
std::optional<pd::AnySandboxClient> provider_of(const Launch& flags, const Context& context);

/// That of a recorded run, if it has one and its variables are set.
std::optional<pd::AnySandboxClient> provider_of_run(const std::string& run, const Context& context);

/// Whether `flags.backend` is one that cannot keep commands off the network.
bool has_open_egress(const Launch& flags);

/// As "a, b, c".
std::string provider_names();

}  // namespace program
