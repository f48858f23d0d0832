#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>
#include <variant>

#include <paddock/agent/context.hpp>
#include <paddock/sandbox/session.hpp>

// What capabilities share in putting copies of the harness's files in a workspace.
namespace paddock::detail {

/// As the default user, since the agent's own may only be able to read.
inline Session root_of(const RunContext& run) { return run.sandbox().as(default_user).in(run.sandbox().root()); }

/// Whether `path` lies in a mounted folder of the user's, where a run that owns its sandbox must leave nothing behind.
inline bool must_leave_no_copies(const RunContext& run, std::string_view path) {
  return run.owns_sandbox() && std::ranges::any_of(run.sandbox().manifest().entries, [&](const Entry& entry) {
           return std::holds_alternative<source::Mount>(entry.source) && is_within(path, entry.path);
         });
}

/// Calls `copy`. Returns why the workspace would not take the files, as a read-only one will not.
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

/// Removes `folder`, and the folders above it that this leaves empty. `folder` is resolved.
inline void remove_copy(const Session& root, std::string_view folder) {
  root.remove_all(folder);
  for (folder = parent_path(folder); folder != "."; folder = parent_path(folder)) {
    if (!ignoring_errors([&] { root.remove(folder); })) break;
  }
}

}  // namespace paddock::detail
