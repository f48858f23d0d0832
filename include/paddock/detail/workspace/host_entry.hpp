#pragma once

#include <algorithm>
#include <array>
#include <cerrno>

#include <paddock/detail/platform/files.hpp>
#include <paddock/detail/platform/holes.hpp>
#include <paddock/detail/sandbox/file_status.hpp>
#include <paddock/sandbox/driver.hpp>
#include <paddock/sandbox/path.hpp>

// An entry of a host folder: its place, status and times.
namespace paddock::detail {

inline std::string_view host_parent(std::string_view path) { return path.rfind('/') == 0 ? "/" : parent_path(path); }

/// Fills all of `info` but its path. An empty name means `folder` itself.
inline bool describe_host_entry(const Fd& folder, const char* name, FileInfo& info) {
  const auto status = *name == '\0' ? os::status(folder) : os::link_status({folder, name});
  if (!status) return false;
  info.kind = file_kind_of(status->type);
  info.mode = status->mode;
  info.size = status->size;
  info.mtime_ns = file_time_ns(status->modified.tv_sec, status->modified.tv_nsec);
  info.ctime_ns = file_time_ns(status->changed.tv_sec, status->changed.tv_nsec);
  info.device = status->device;
  info.inode = status->inode;
  info.links = status->links;
  info.hole_bytes = estimate_hole_bytes(info.size, status->blocks);
  info.unlistable = false;
  info.target.clear();
  if (info.kind != FileKind::symlink) return true;

  std::array<char, os::longest_path> buffer;
  const auto target = os::read_link({folder, name}, buffer);
  if (!target && errno == EINVAL) errno = ENOENT;  // the link has just been replaced
  if (target) info.target = *target;
  return target.has_value();
}

}  // namespace paddock::detail
