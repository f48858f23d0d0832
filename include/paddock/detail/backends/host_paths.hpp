#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <paddock/core/config.hpp>
#include <paddock/sandbox/driver.hpp>
#include <paddock/sandbox/manifest_spec.hpp>

// Which copied and mounted folders commands also see at their host paths.
namespace paddock::detail {

/// The names that a backend can mount at.
enum class MountNames : std::uint8_t { any, utf8 };

/// Fills `host_paths`, `starts_at_host_paths` and `warnings`. No host path that it chooses lies within another.
PADDOCK_INLINE void plan_host_paths(const ManifestSpec& manifest, HostPaths mode, MountNames names,
                                    SessionDriver::Identity& identity);

/// The innermost of `folders` that holds a driver's path, else null.
PADDOCK_INLINE const HostPath* host_path_holding(std::span<const HostPath> folders, std::string_view path);

/// Whether a driver's path, which is then in a grant, is one at which commands see the workspace instead.
PADDOCK_INLINE bool is_host_path(std::span<const HostPath> folders, std::string_view path);

/// The paths from the first name of `path` to `path` itself: `/a`, `/a/b`, and so on.
PADDOCK_INLINE std::vector<std::string> path_prefixes(std::string_view path);

}  // namespace paddock::detail

#ifndef PADDOCK_COMPILED
#include <paddock/detail/backends/host_paths.ipp>
#endif
