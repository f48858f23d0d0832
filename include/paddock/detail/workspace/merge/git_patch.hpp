#pragma once

#include <string>
#include <vector>

#include <paddock/core/config.hpp>
#include <paddock/detail/workspace/merge/comparison.hpp>

namespace paddock::detail {

/// The differences as `git diff --binary` would give them.
PADDOCK_INLINE std::string git_patch(const Comparison& comparison, const DiffOptions& options);

/// The size of each change, as `git diff --numstat` would give it.
PADDOCK_INLINE std::vector<ChangeSize> change_sizes(const Comparison& comparison, const std::stop_token& stop);

}  // namespace paddock::detail

#ifndef PADDOCK_COMPILED
#include <paddock/detail/workspace/merge/git_patch.ipp>
#endif
