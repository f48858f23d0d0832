#pragma once

#include <sys/statvfs.h>

#include <cerrno>
#include <cstdint>
#include <filesystem>
#include <optional>

namespace paddock::detail {

/// What an ordinary user can still write in a folder, which need not exist yet. Empty if its file system does not say.
inline std::optional<std::uint64_t> free_bytes_in(const std::filesystem::path& folder) {
  struct statvfs status{};
  if (::statvfs(folder.c_str(), &status) != 0) {
    return errno == ENOENT && folder.has_relative_path() ? free_bytes_in(folder.parent_path()) : std::nullopt;
  }
  return status.f_blocks == 0 ? std::nullopt : std::optional<std::uint64_t>(status.f_bavail * status.f_frsize);
}

}  // namespace paddock::detail
