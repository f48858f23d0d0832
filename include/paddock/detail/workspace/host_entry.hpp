#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>

#include <paddock/detail/platform/fd.hpp>
#include <paddock/detail/platform/holes.hpp>
#include <paddock/detail/sandbox/file_status.hpp>
#include <paddock/sandbox/driver.hpp>
#include <paddock/sandbox/path.hpp>

// An entry of a host folder: its place, status and times.
namespace paddock::detail {

inline std::string_view host_parent(std::string_view path) { return path.rfind('/') == 0 ? "/" : parent_path(path); }

inline std::array<timespec, 2> only_mtime(std::int64_t ns) {
  const std::int64_t fraction = (ns % ns_per_second + ns_per_second) % ns_per_second;
  return {timespec{0, UTIME_OMIT}, timespec{ns / ns_per_second - (ns % ns_per_second < 0 ? 1 : 0), fraction}};
}

/// Fills all of `info` but its path. An empty name means `folder` itself.
inline bool describe_host_entry(const Fd& folder, const char* name, FileInfo& info) {
  struct stat status{};
  if (::fstatat(folder.get(), name, &status, AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH) != 0) return false;
  info.kind = file_kind_of(status.st_mode);
  info.mode = status.st_mode & ALLPERMS;
  info.size = static_cast<std::uint64_t>(status.st_size);
  info.mtime_ns = file_time_ns(status.st_mtim.tv_sec, status.st_mtim.tv_nsec);
  info.ctime_ns = file_time_ns(status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
  info.device = status.st_dev;
  info.inode = status.st_ino;
  info.links = status.st_nlink;
  info.hole_bytes = estimate_hole_bytes(info.size, static_cast<std::uint64_t>(status.st_blocks));
  info.unlistable = false;
  info.target.clear();
  if (info.kind != FileKind::symlink) return true;

  std::array<char, PATH_MAX> target{};
  const auto length = ::readlinkat(folder.get(), name, target.data(), target.size());
  if (length < 0 && errno == EINVAL) errno = ENOENT;  // the link has just been replaced
  if (length >= 0) info.target.assign(target.data(), static_cast<std::size_t>(length));
  return length >= 0;
}

}  // namespace paddock::detail
