#pragma once

#include <array>
#include <string>
#include <string_view>

// The folders that a confined sandbox has of its own, by the paths at which commands see them.
namespace paddock::detail {

inline constexpr std::string_view sandbox_workspace = "/workspace";

inline std::string sandbox_home(std::string_view user) { return std::string("/home/").append(user); }

/// An empty folder and an empty file that nobody may open, to be mounted over what is denied.
inline constexpr const char* denied_folder = "/.paddock/folder";
inline constexpr const char* denied_file = "/.paddock/file";

/// An empty file that all may read, to be mounted over a credential file.
inline constexpr const char* withheld_file = "/.paddock/withheld";

/// Shown at a host path while the workspace lacks the folder.
inline constexpr const char* empty_folder = "/.paddock/empty";

/// A host folder must not be mounted inside or over any of these.
inline constexpr auto sandbox_system_folders = std::to_array<std::string_view>(
    {"/.paddock", "/bin", "/dev", "/etc", "/lib", "/lib32", "/lib64", "/libx32", "/proc", "/sbin", "/sys", "/usr/bin",
     "/usr/lib", "/usr/lib32", "/usr/lib64", "/usr/libx32", "/usr/sbin"});

}  // namespace paddock::detail
