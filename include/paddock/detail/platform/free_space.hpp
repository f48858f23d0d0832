#pragma once

#include <cerrno>
#include <cstdint>
#include <filesystem>
#include <optional>

#include <paddock/detail/platform/files.hpp>

namespace paddock::detail {

/// What an ordinary user can still write in a folder, which need not exist yet. Empty if its file system does not say.
inline std::optional<std::uint64_t> free_bytes_in(const std::filesystem::path& folder) {
  const auto disk = os::disk_space(folder);
  if (disk) return disk->total_bytes == 0 ? std::nullopt : std::optional(disk->free_bytes);
  return errno == ENOENT && folder.has_relative_path() ? free_bytes_in(folder.parent_path()) : std::nullopt;
}

}  // namespace paddock::detail
