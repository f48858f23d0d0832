#pragma once

#include <span>
#include <string>
#include <vector>

#include <paddock/core/json.hpp>
#include <paddock/run/store.hpp>
#include <paddock/sandbox/change.hpp>

#include "context.hpp"

// Changed files that hold the value of a credential.
namespace program {

/// Adds what an earlier process found in the run's latest snapshot, and keeps the names for later ones. They may lack
/// the variables that the run had, and no value is stored.
void add_remembered(std::vector<pd::CredentialInFile>& files, const pd::RunSummary& run, const Context& context);

/// Throws UsageError if a file has lost a credential to its mask, and `apply` lacks the variable to tell which.
void require_variables_for_apply(const pd::RunSummary& run, const Context& context);

void warn_of_credentials(Console& console, std::span<const pd::CredentialInFile> files);

}  // namespace program
