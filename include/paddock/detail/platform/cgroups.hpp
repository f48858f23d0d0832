#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <paddock/core/config.hpp>
#include <paddock/detail/platform/fd.hpp>
#include <paddock/sandbox/resource_limits.hpp>

// Limits on memory and processes, through cgroups of either version. A `Limit` here is one of those two.
namespace paddock::detail {

struct CgroupFolder {
  std::filesystem::path path{};
  bool unified = false;  ///< Version 2.

  bool operator==(const CgroupFolder&) const = default;
};

/// A process's cgroup for a controller, given the text of its /proc files `cgroup` and `mountinfo`.
PADDOCK_INLINE std::optional<CgroupFolder> find_cgroup(Limit limit, std::string_view membership,
                                                       std::string_view mounts);

/// Lets the children of a version 2 cgroup have the limit. Returns false where that cannot be done.
PADDOCK_INLINE bool enable_cgroup_controller(const std::filesystem::path& parent, Limit limit);

/// Sets the limit in a cgroup, and opens the file that counts how often it bites. Throws std::system_error.
PADDOCK_INLINE Fd set_cgroup_limit(const CgroupFolder& folder, Limit limit, std::uint64_t most);

/// That count, now.
PADDOCK_INLINE std::uint64_t count_cgroup_events(const Fd& events, Limit limit);

/// Removes the cgroups that were made for the sandbox in this folder, whose processes have been killed.
PADDOCK_INLINE void remove_cgroups_of(const std::filesystem::path& sandbox_folder);

/// The cgroups of one sandbox. They are noted in its folder before they are made, so that `remove_cgroups_of` finds
/// them after a crash too.
class Cgroups {
 public:
  /// Does nothing for limits that are not set. `parent` is as `IsolatedOptions::cgroup`. Where `processes_optional`,
  /// that limit is left out if no cgroup can be had for it. Throws SandboxUnavailableError with the remedy.
  PADDOCK_INLINE Cgroups(const ResourceLimits& wanted, const std::filesystem::path& parent,
                         const std::filesystem::path& sandbox_folder, bool processes_optional);

  [[nodiscard]] PADDOCK_INLINE bool enforces(Limit limit) const;

  /// A process joins by writing "0" to each.
  [[nodiscard]] PADDOCK_INLINE std::vector<int> entrances() const;

  /// A function that tells which limit has bitten since this call. It must not outlive this object.
  [[nodiscard]] PADDOCK_INLINE std::function<std::optional<Limit>()> watch() const;

 private:
  struct Enforced {
    Limit limit;
    Fd entrance;
    Fd events;
  };

  std::vector<Enforced> enforced_;
};

}  // namespace paddock::detail

#ifndef PADDOCK_COMPILED
#include <paddock/detail/platform/cgroups.ipp>
#endif
