#pragma once

#include <algorithm>
#include <cstdint>

#include <paddock/detail/platform/files.hpp>
#include <paddock/sandbox/driver.hpp>

// Converts the results of `stat`, on the host or in a sandbox, to the members of a FileInfo.
namespace paddock::detail {

inline constexpr std::int64_t ns_per_second = 1'000'000'000;

/// Times beyond the years 1678 to 2262 are clamped.
inline std::int64_t file_time_ns(std::int64_t seconds, std::int64_t nanoseconds) {
  constexpr std::int64_t latest = INT64_MAX / ns_per_second - 1;
  return std::clamp(seconds, -latest, latest) * ns_per_second + nanoseconds;
}

inline FileKind file_kind_of(os::FileType type) {
  if (type == os::FileType::file) return FileKind::file;
  if (type == os::FileType::directory) return FileKind::directory;
  return type == os::FileType::symlink ? FileKind::symlink : FileKind::other;
}

/// Takes a complete mode with its type bits, as `stat` prints it.
inline FileKind file_kind_of(std::uint32_t mode) { return file_kind_of(os::type_in_mode(mode)); }

}  // namespace paddock::detail
