#pragma once

#include <string>

#include <paddock/core/config.hpp>
#include <paddock/sandbox/comparison.hpp>

namespace paddock::detail {

/// The differences as `git diff --binary` would give them.
PADDOCK_INLINE std::string git_patch(const Comparison& comparison, const DiffOptions& options);

}  // namespace paddock::detail

#ifndef PADDOCK_COMPILED
#include <paddock/sandbox/git_patch.ipp>
#endif
