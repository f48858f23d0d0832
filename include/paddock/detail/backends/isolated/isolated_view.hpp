#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <paddock/backends/limits.hpp>
#include <paddock/core/config.hpp>
#include <paddock/detail/backends/isolated/bubblewrap.hpp>
#include <paddock/detail/backends/local/local_driver.hpp>

// The file system that isolated commands see.
namespace paddock::detail {

inline constexpr std::string_view isolated_root = "/workspace";

inline std::string isolated_home(std::string_view user) { return std::string("/home/").append(user); }

/// An empty folder and an empty file that nobody may open, to be mounted over what is denied.
inline constexpr const char* denied_folder = "/.paddock/folder";
inline constexpr const char* denied_file = "/.paddock/file";

/// An empty file that all may read, to be mounted over a credential file.
inline constexpr const char* withheld_file = "/.paddock/withheld";

/// Shown at a host path while the workspace lacks the folder.
inline constexpr const char* empty_folder = "/.paddock/empty";

class ToolchainMounts;

/// What a view is made of, besides its areas.
struct ViewOptions {
  std::optional<std::uint32_t> host_user{};
  std::string_view user = default_user;
  std::span<const Group> groups{};
  ToolchainMounts* toolchains = nullptr;
  bool host_network = false;  ///< Whether commands need the host's name servers and host names.
  std::uint64_t tmp_bytes = limits::isolated_tmp_bytes;
  std::span<const HostPath> host_paths{};
  const OwnGitFolders* git_folders = nullptr;
  const std::map<std::string, std::string>* trust_files = nullptr;  ///< As in EgressPlan.
};

/// Mounts the areas, the home folder and /etc in a new sandbox, hides the processes that are not commands, and makes
/// the rest read-only. It prepares the mounts while bubblewrap starts, and then awaits that. Throws std::system_error,
/// or SandboxUnavailableError. Git folders are mounted only under `git_folders_root`, and host paths get only their
/// mount points.
PADDOCK_INLINE void build_mounts(Bubblewrap& sandbox, std::span<const Area> areas, const SandboxFolder& folder,
                                 const ViewOptions& options);

}  // namespace paddock::detail

#ifndef PADDOCK_COMPILED
#include <paddock/detail/backends/isolated/isolated_view.ipp>
#endif
