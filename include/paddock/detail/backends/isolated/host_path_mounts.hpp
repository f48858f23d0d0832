#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include <paddock/core/config.hpp>
#include <paddock/detail/platform/fd.hpp>
#include <paddock/detail/platform/mount.hpp>
#include <paddock/sandbox/driver.hpp>

namespace paddock::detail {

/// The mounts that show parts of the workspace at their host paths, in one mount namespace of an isolated sandbox.
///
/// Each receives what is later mounted in the workspace, by mount propagation. So the kernel applies the path policy
/// to both names at once, for running processes too.
class HostPathMounts {
 public:
  PADDOCK_INLINE explicit HostPathMounts(std::span<const HostPath> folders);

  /// Makes the mount points, covers each with an empty folder, and pins the folders that lead to them. The caller is in
  /// the sandbox's user and mount namespaces, before its root is read-only and before any command has run. What is made
  /// in `home` or /tmp is given to `owner`.
  static PADDOCK_INLINE void make_mount_points(std::span<const HostPath> folders, std::string_view home,
                                               std::optional<std::uint32_t> owner);

  /// Whether nothing has been replaced since `refresh`. `root` is the sandbox's.
  [[nodiscard]] PADDOCK_INLINE bool is_current(const Fd& root) const;

  /// Mounts what the workspace has now. The caller is in the sandbox's user and mount namespaces.
  PADDOCK_INLINE void refresh();

  /// Whether `refresh` found the folder and mounted it.
  [[nodiscard]] PADDOCK_INLINE bool shows(const HostPath& folder) const;

 private:
  struct Binding {
    HostPath folder{};
    std::optional<MountedFile> source{};  ///< This and `target` are as `refresh` left them.
    std::optional<MountedFile> target{};

    [[nodiscard]] PADDOCK_INLINE bool is_current(const Fd& root) const;
  };

  std::vector<Binding> bindings_;
};

}  // namespace paddock::detail

#ifndef PADDOCK_COMPILED
#include <paddock/detail/backends/isolated/host_path_mounts.ipp>
#endif
