#pragma once

#include <cstdint>

#include <paddock/core/config.hpp>
#include <paddock/os/fd.hpp>

// Mounts by handle, so that no path is looked up twice. Failures are std::system_errors.
namespace paddock::detail {

/// A mount of `source` and all beneath it that is attached nowhere yet. Set-user-id bits and devices do not work in it,
/// and no mount spreads into or out of it.
PADDOCK_INLINE Fd clone_mount(const Fd& source, bool writable);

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
#include <paddock/os/mount.ipp>
#endif
