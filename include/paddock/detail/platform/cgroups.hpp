#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include <paddock/core/config.hpp>
#include <paddock/detail/platform/fd.hpp>

// Limits on memory and processes, through cgroups of either version.
namespace paddock::detail {

enum class Controller : std::uint8_t { memory, processes };

struct CgroupFolder {
  std::filesystem::path path{};
  bool unified = false;  ///< Version 2.

  bool operator==(const CgroupFolder&) const = default;
};

/// A process's cgroup for a controller, given the text of its /proc files `cgroup` and `mountinfo`.
PADDOCK_INLINE std::optional<CgroupFolder> find_cgroup(Controller controller, std::string_view membership,
                                                       std::string_view mounts);

/// Lets the children of a version 2 cgroup have the limit. Returns false where that cannot be done.
PADDOCK_INLINE bool enable_cgroup_controller(const std::filesystem::path& parent, Controller controller);

/// Sets the limit in a cgroup, and opens the file that counts how often it is reached. Throws std::system_error.
PADDOCK_INLINE Fd set_cgroup_limit(const CgroupFolder& folder, Controller controller, std::uint64_t most);

/// That count, now.
PADDOCK_INLINE std::uint64_t count_cgroup_events(const Fd& events, Controller controller);

/// Removes the cgroups that were made for the sandbox in this folder, whose processes have been killed.
PADDOCK_INLINE void remove_cgroups_of(const std::filesystem::path& sandbox_folder);

struct Cgroup {
  Controller controller;
  Fd entrance;  ///< A process joins by writing "0" to it.
  Fd events;
};

/// Makes a cgroup with a limit, in `parent` or else as near this process's as it can. It is noted in the sandbox's
/// folder first, so that `remove_cgroups_of` finds it after a crash too. Throws std::runtime_error.
PADDOCK_INLINE Cgroup make_cgroup(Controller controller, std::uint64_t most, const std::filesystem::path& parent,
                                  const std::filesystem::path& sandbox_folder);

}  // namespace paddock::detail

#ifndef PADDOCK_COMPILED
#include <paddock/detail/platform/cgroups.ipp>
#endif
