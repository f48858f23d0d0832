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

/// Gives a mounted file system other options, and takes set-user-id bits and devices from it. These three return false,
/// with errno set, on failure.
PADDOCK_INLINE bool remount(const char* path, const char* options, bool allows_programs);
PADDOCK_INLINE bool mount_overlay(const char* path, const char* options);
/// Unmounts even what is in use. It does not follow a symlink at the end.
PADDOCK_INLINE bool unmount(const char* path);

enum class Namespaces : std::uint8_t { user = 1, mount = 2, network = 4 };

constexpr Namespaces operator|(Namespaces a, Namespaces b) {
  return static_cast<Namespaces>(static_cast<unsigned>(a) | static_cast<unsigned>(b));
}

/// Moves the caller into namespaces of `process`. These three are for a process that `run_in_child` has made.
PADDOCK_INLINE void enter_namespaces(const Fd& process, Namespaces namespaces);
/// Gives the caller a mount namespace of its own.
PADDOCK_INLINE void unshare_mounts();
/// Gives the caller a table of descriptors of its own, with only the standard three.
PADDOCK_INLINE void unshare_descriptors();

/// Writes a file of /proc/PID, such as "uid_map".
PADDOCK_INLINE void write_process_file(int pid, std::string_view name, std::string_view text);

}  // namespace paddock::detail

#ifndef PADDOCK_COMPILED
#include <paddock/detail/platform/mount.ipp>
#endif
