#pragma once

#include <string>

#include <paddock/sandbox/bound_secret.hpp>

namespace program {

/// Reads the value of one `--secret`, `NAME=[METHOD,... ]HOST[:PORT],...[/PREFIX]`, and the variable that it names.
/// Throws UsageError.
paddock::BoundSecret secret_of_flag(const std::string& given);

}  // namespace program
