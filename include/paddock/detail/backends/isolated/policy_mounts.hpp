#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <string_view>

#include <paddock/core/config.hpp>
#include <paddock/detail/sandbox/session_paths.hpp>

// A path policy as mounts, so that it holds for commands.
namespace paddock::detail {

/// In rising order of strength. What is pinned can be changed within, but not moved, removed or replaced. What is
/// writable is pinned too, and stays writable beneath a read-only guard.
enum class Guard : std::uint8_t { pinned, writable, read_only, denied };

using Guards = std::map<std::string, Guard>;

/// What to mount where. The folders and links that lead to a protected path are pinned, or a command could move them
/// aside and start afresh. `make_missing` is asked for each folder that is not there, so that no command can make it,
/// and returns whether it made one.
PADDOCK_INLINE Guards plan_guards(const Protection& protection,
                                  const std::function<std::optional<FileInfo>(const std::string&)>& stat,
                                  const std::function<bool(const std::string& path, bool is_protected)>& make_missing,
                                  std::span<const std::string> writable = {});

/// Mounts those that are not in place. Their paths start at `folder`. The caller is in the sandbox's user and mount
/// namespaces.
PADDOCK_INLINE void mount_guards(const Guards& guards, std::string_view folder);

}  // namespace paddock::detail

#ifndef PADDOCK_COMPILED
#include <paddock/detail/backends/isolated/policy_mounts.ipp>
#endif
