#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <paddock/core/config.hpp>
#include <paddock/detail/sandbox/permissions.hpp>
#include <paddock/sandbox/driver.hpp>
#include <paddock/sandbox/manifest_spec.hpp>
#include <paddock/sandbox/session_paths.hpp>

namespace paddock::detail {

/// What a path policy comes to, given the symlinks that are in the workspace now.
struct Protection {
  PathPolicy targets{};              ///< The subtrees that the policy's paths lead to.
  std::vector<std::string> links{};  ///< The symlinks on the way there, which must stay as they are.
};

/// Turns paths as commands see them into a driver's paths, and applies the manifest's rules to them. The driver follows
/// no symlink, so one that appears after a path was checked makes the call fail.
class SessionPaths {
 public:
  PADDOCK_INLINE SessionPaths(SessionDriver& driver, const ManifestSpec& manifest);

  /// `path` starts at `cwd`, itself a driver's path. Throws PathError unless the policy and `rights` allow `access`
  /// where it leads.
  [[nodiscard]] PADDOCK_INLINE std::string resolve(std::string_view cwd, std::string_view path, Access access,
                                                   Symlinks last, const Rights& rights) const;

  /// As `resolve`, by names alone.
  [[nodiscard]] PADDOCK_INLINE std::string join(std::string_view cwd, std::string_view path) const;

  [[nodiscard]] PADDOCK_INLINE Protection protection() const;

  /// The manifest's policy, extended to where its paths lead.
  [[nodiscard]] PADDOCK_INLINE PathPolicy policy(const Protection& protection) const;

 private:
  struct Trail {
    std::optional<std::string> end{};  ///< Empty if it is out of bounds.
    std::vector<std::string> links{};
  };

  [[nodiscard]] PADDOCK_INLINE Trail follow(std::string_view cwd, std::string_view path,
                                            std::optional<Symlinks> last) const;
  [[nodiscard]] PADDOCK_INLINE std::string absolute(std::string_view path) const;
  [[nodiscard]] PADDOCK_INLINE std::optional<std::string> locate(const std::string& absolute) const;
  [[nodiscard]] PADDOCK_INLINE const PathGrant* grant_holding(std::string_view absolute) const;
  PADDOCK_INLINE void check_mounts(const std::string& path, Access access) const;

  SessionDriver& driver_;
  const ManifestSpec& manifest_;
  std::vector<const Entry*> mounts_;  // outer ones first
};

}  // namespace paddock::detail

#ifndef PADDOCK_COMPILED
#include <paddock/detail/sandbox/session_paths.ipp>
#endif
