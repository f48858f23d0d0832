#pragma once

#include <cstdint>
#include <filesystem>

#include <paddock/sandbox/driver.hpp>
#include <paddock/sandbox/network.hpp>
#include <paddock/sandbox/resource_limits.hpp>

namespace paddock {

struct IsolatedOptions {
  /// Where sandboxes live. By default, a folder of this user's own under TMPDIR.
  std::filesystem::path folder{};
  /// The bubblewrap program. By default, the one that the build found, else `bwrap` on the PATH.
  std::filesystem::path bubblewrap{};
  /// If this program runs as root, commands run with this user and group id on the host.
  std::uint32_t unprivileged_user = 65534;
  Network network{};
  ResourceLimits limits{};
  /// A folder of the cgroup v2 tree in which to make the sandboxes' cgroups. By default, this process's own or its
  /// parent.
  std::filesystem::path cgroup{};
  /// Whether commands also see copied and mounted folders at their host paths, and whether they start there.
  HostPaths host_paths = HostPaths::shown;
  ProxyOptions proxy{};
  /// Whether closing a large sandbox, or sweeping one up, leaves the deletion of its files to a process of its own.
  bool deletes_in_background = false;
};

}  // namespace paddock
