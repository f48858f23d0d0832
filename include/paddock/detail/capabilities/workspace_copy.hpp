#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>
#include <variant>

#include <paddock/agent/context.hpp>
#include <paddock/sandbox/session.hpp>

// Helpers for capabilities that copy files from the host into a workspace.
namespace paddock::detail {

/// Returns a session at the workspace's root. It runs as the default user, because the agent's user may be read-only.
inline Session root_session(const RunContext& run) { return run.sandbox().as(default_user).in(run.sandbox().root()); }

/// Whether copies at `path` must be removed when the run ends. They must if the run owns its sandbox and `path` is
/// inside a mounted folder, which belongs to the user.
inline bool must_remove_copies(const RunContext& run, std::string_view path) {
  return run.owns_sandbox() && std::ranges::any_of(run.sandbox().manifest().entries, [&](const Entry& entry) {
           return std::holds_alternative<source::Mount>(entry.source) && is_within(path, entry.path);
         });
}

/// Calls `copy`. Returns the error message if the workspace rejects the files, for example because it is read-only.
template <class Copy>
std::optional<std::string> try_copying(const Copy& copy) {
  try {
    copy();
    return std::nullopt;
  } catch (const SandboxUnavailableError&) {
    throw;
  } catch (const SandboxError& error) {
    return error.what();
  }
}

/// Removes `folder`, and any parent folders that become empty. `folder` must be a resolved path.
inline void remove_copy(const Session& root, std::string_view folder) {
  root.remove_all(folder);
  for (folder = parent_path(folder); folder != "."; folder = parent_path(folder)) {
    if (!ignoring_errors([&] { root.remove(folder); })) break;
  }
}

}  // namespace paddock::detail
