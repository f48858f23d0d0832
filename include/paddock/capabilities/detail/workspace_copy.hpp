#pragma once

#include <string_view>

#include <paddock/agent/context.hpp>
#include <paddock/sandbox/session.hpp>

namespace paddock::detail {

/// Whether the workspace may be a folder of the user's, where a capability must leave nothing when its run ends.
inline bool must_leave_no_copies(const RunContext& run) {
  return run.owns_sandbox() && run.sandbox().manifest().writes_to_host();
}

/// Removes `folder`, and the folders above it that this leaves empty. `root` is a view of the workspace's root.
inline void remove_copy(const Session& root, std::string_view folder) {
  root.remove_all(folder);
  while ((folder = parent_path(folder)) != "." && root.list(folder).empty()) root.remove(folder);
}

}  // namespace paddock::detail
