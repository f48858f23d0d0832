#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include <paddock/core/config.hpp>
#include <paddock/detail/platform/fd.hpp>

// Mounts by handle, so that no path is looked up twice. Failures are std::system_errors.
namespace paddock::detail {

/// A file, and the mount through which it was reached.
struct MountedFile {
  std::uint64_t mount = 0;
  std::uint64_t device = 0;
  std::uint64_t inode = 0;
  bool is_folder = false;
  bool is_mount_root = false;
  bool is_deleted = false;

  [[nodiscard]] bool is_same_file(const MountedFile& other) const {
    return device == other.device && inode == other.inode;
  }
  bool operator==(const MountedFile&) const = default;
};

/// Empty, with errno saying why, if `file` could not be opened or cannot be examined.
PADDOCK_INLINE std::optional<MountedFile> describe_mounted(const Fd& file);

/// Whether the mount that holds `file` is read-only.
PADDOCK_INLINE bool is_read_only(const Fd& file);

/// The root folder of the calling process.
PADDOCK_INLINE Fd open_root();

/// A mount of `source` and all beneath it that is attached nowhere yet. Set-user-id bits and devices do not work in it,
/// and no mount spreads into or out of it.
PADDOCK_INLINE Fd clone_mount(const Fd& source, bool writable);

/// Lets what is later mounted in `mount`, or beneath it, spread to its mirrors.
PADDOCK_INLINE void share_mounts(const Fd& mount);

/// A mount of `source` and all beneath it, with their flags, that is attached nowhere yet. It receives what is later
/// mounted in a shared original, and nothing spreads back.
PADDOCK_INLINE Fd mirror_mount(const Fd& source);

/// An empty tmpfs of mode 0755 that is attached nowhere yet.
PADDOCK_INLINE Fd make_memory_mount();

/// Unmounts a folder even if it is in use. It changes the working folder.
PADDOCK_INLINE void detach_mount(const Fd& mount);

/// Makes the files of `user` and `group` in a mount that is not yet attached appear as those of `shown_as`. Returns
/// false if the file system cannot do that. Needs root.
PADDOCK_INLINE bool map_mount_owner(const Fd& mount, std::uint32_t user, std::uint32_t group, std::uint32_t shown_as);

/// Lifts the read-only flag of a mount that is not yet attached, and leaves the mounts beneath it as they are.
PADDOCK_INLINE void make_mount_writable(const Fd& mount);

/// `target` may be a symlink, which is then covered rather than followed.
PADDOCK_INLINE void attach_mount(const Fd& mount, const Fd& target);

/// Leaves the mounts beneath it as they are.
PADDOCK_INLINE void make_mount_read_only(const char* path);

/// Writes a file of /proc/PID, such as "uid_map".
PADDOCK_INLINE void write_process_file(int pid, std::string_view name, std::string_view text);

}  // namespace paddock::detail

#ifndef PADDOCK_COMPILED
#include <paddock/detail/platform/mount.ipp>
#endif
