#pragma once

#include <linux/fs.h>
#include <linux/magic.h>
#include <sys/ioctl.h>
#include <sys/statfs.h>
#include <sys/xattr.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include <paddock/detail/core/ascii.hpp>
#include <paddock/detail/platform/files.hpp>

// What differs from one file system to another.
namespace paddock::detail {

/// Whether every change to a file there passes through this kernel, and moves the file's ctime. Neither holds for a
/// network's or a FUSE file system, nor the second for one in memory.
inline bool is_on_local_disk(const std::string& path) {
  constexpr std::uint32_t zfs = 0x2FC12FC1;
  constexpr std::uint32_t bcachefs = 0xCA451A4E;
  constexpr std::array<std::uint32_t, 7> kinds{
      EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC, BTRFS_SUPER_MAGIC, F2FS_SUPER_MAGIC, OVERLAYFS_SUPER_MAGIC, zfs, bcachefs};
  struct statfs system{};
  return ::statfs(path.c_str(), &system) == 0 &&
         std::ranges::count(kinds, static_cast<std::uint32_t>(system.f_type)) != 0;
}

/// Gives the empty file `to` the content of `from` by a reflink, which takes no room until either is written.
inline bool share_blocks(const Fd& from, const Fd& to) {
  return from && to && ::ioctl(to.get(), FICLONE, from.get()) == 0;
}

/// What a folder's owner can set on it beside its mode and times.
struct FolderAttributes {
  std::uint32_t user = 0;
  std::uint32_t group = 0;
  unsigned flags = 0;      ///< Those of chattr(1).
  std::string extended{};  ///< The names and values of its extended attributes, which include access control lists.

  bool operator==(const FolderAttributes&) const = default;
};

/// `folder` must be open for reading. The labels of security modules, which only their policy sets, are left out.
inline std::optional<FolderAttributes> attributes_of(const Fd& folder) {
  const auto status = os::status(folder);
  if (!status) return std::nullopt;
  FolderAttributes attributes{status->user, status->group};
  if (::ioctl(folder.get(), FS_IOC_GETFLAGS, &attributes.flags) != 0) attributes.flags = 0;
  // The kernel sets these three by itself.
  attributes.flags &= ~static_cast<unsigned>(FS_INDEX_FL | FS_EXTENT_FL | FS_INLINE_DATA_FL);
  std::array<char, 4096> names;
  std::array<char, 4096> value;
  const ssize_t listed = ::flistxattr(folder.get(), names.data(), names.size());
  if (listed < 0) return errno == ENOTSUP ? std::optional(attributes) : std::nullopt;
  for (std::string_view rest(names.data(), static_cast<std::size_t>(listed)); !rest.empty();) {
    const std::string name(ascii::take_until(rest, {"\0", 1}));
    if (name == "security.selinux" || name.starts_with("security.SMACK")) continue;
    const ssize_t size = ::fgetxattr(folder.get(), name.c_str(), value.data(), value.size());
    if (size < 0) return std::nullopt;
    attributes.extended.append(name).append(1, '\0').append(value.data(), static_cast<std::size_t>(size));
  }
  return attributes;
}

/// Differs after every start of the machine. What was written before that, and not synced, may have been lost.
inline std::string boot_id() { return os::read_file("/proc/sys/kernel/random/boot_id"); }

}  // namespace paddock::detail
