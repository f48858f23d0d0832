#pragma once

#include <fcntl.h>
#include <linux/close_range.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include <paddock/core/text.hpp>
#include <paddock/detail/platform/files.hpp>
#include <paddock/detail/platform/launch.hpp>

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

// From <linux/mount.h>, which cannot be included beside some versions of <sys/mount.h>.
namespace mount_abi {
inline constexpr unsigned clone = 0x1, recursive = 0x8000, both_by_handle = 0x4 | 0x40;
inline constexpr unsigned close_on_exec = 0x1, set_string = 1, create = 6;
inline constexpr std::uint64_t read_only = 0x1, no_suid = 0x2, no_devices = 0x4, id_mapped = 0x100000;

struct Attributes {
  std::uint64_t set = 0;
  std::uint64_t clear = 0;
  std::uint64_t propagation = 0;
  std::uint64_t user_namespace = 0;
};

inline long set_all(const Fd& mount, Attributes attributes) {
  return ::syscall(SYS_mount_setattr, mount.get(), "", AT_EMPTY_PATH | recursive, &attributes, sizeof attributes);
}

inline Fd clone_tree(const Fd& source) {
  constexpr unsigned flags = clone | recursive | AT_EMPTY_PATH | O_CLOEXEC;
  return Fd(os_check(::syscall(SYS_open_tree, source.get(), "", flags), "cannot clone a mount"));
}
}  // namespace mount_abi

/// Empty, with errno saying why, if `file` could not be opened or cannot be examined.
inline std::optional<MountedFile> describe_mounted(const Fd& file) {
  struct statx status{};
  if (!file || ::statx(file.get(), "", AT_EMPTY_PATH, STATX_BASIC_STATS | STATX_MNT_ID, &status) != 0) {
    return std::nullopt;
  }
  return MountedFile{.mount = status.stx_mnt_id,
                     .device = makedev(status.stx_dev_major, status.stx_dev_minor),
                     .inode = status.stx_ino,
                     .is_folder = S_ISDIR(status.stx_mode),
                     .is_mount_root = (status.stx_attributes & STATX_ATTR_MOUNT_ROOT) != 0,
                     .is_deleted = status.stx_nlink == 0};
}

/// Whether the mount that holds `file` is read-only.
inline bool is_read_only(const Fd& file) {
  struct statvfs mount{};
  os_check(::fstatvfs(file.get(), &mount), "cannot examine a mount");
  return (mount.f_flag & ST_RDONLY) != 0;
}

/// The root folder of the calling process.
inline Fd open_root() { return os_check(os::open("/", Open::path), "cannot open the root folder"); }

/// Returns a detached mount of `source` and everything beneath it. Set-user-id bits and devices do not work in it, and
/// no mounts propagate into or out of it.
inline Fd clone_mount(const Fd& source, bool writable) {
  namespace abi = mount_abi;
  Fd mount = abi::clone_tree(source);
  const std::uint64_t set = abi::no_suid | abi::no_devices | (writable ? 0 : abi::read_only);
  os_check(abi::set_all(mount, {.set = set, .propagation = MS_PRIVATE}), "cannot restrict a mount");
  return mount;
}

/// Lets later mounts in or beneath `mount` propagate to its mirrors.
inline void share_mounts(const Fd& mount) {
  os_check(mount_abi::set_all(mount, {.propagation = MS_SHARED}), "cannot share a mount");
}

/// Returns a detached mount of `source` and everything beneath it, with their flags. Later mounts propagate to it from
/// a shared original, but not back.
inline Fd mirror_mount(const Fd& source) {
  Fd mount = mount_abi::clone_tree(source);
  os_check(mount_abi::set_all(mount, {.propagation = MS_SLAVE}), "cannot mirror a mount");
  return mount;
}

/// Returns an empty, detached tmpfs of mode 0755.
inline Fd make_memory_mount() {
  namespace abi = mount_abi;
  constexpr const char* what = "cannot make a folder in memory";
  const Fd system(os_check(::syscall(SYS_fsopen, "tmpfs", abi::close_on_exec), what));
  os_check(::syscall(SYS_fsconfig, system.get(), abi::set_string, "mode", "0755", 0), what);
  os_check(::syscall(SYS_fsconfig, system.get(), abi::create, nullptr, nullptr, 0), what);
  return Fd(os_check(::syscall(SYS_fsmount, system.get(), abi::close_on_exec, abi::no_suid | abi::no_devices), what));
}

/// Unmounts a folder even if it is in use. It changes the working folder.
inline void detach_mount(const Fd& mount) {
  os_check(::fchdir(mount.get()), "cannot enter a mount");
  os_check(::umount2(".", MNT_DETACH), "cannot detach a mount");
}

/// Writes a file of /proc/PID, such as "uid_map".
inline void write_process_file(int pid, std::string_view name, std::string_view text) {
  const std::string what = concat({"cannot write a process's ", name});
  const Fd file = os_check(os::open(concat({"/proc/", std::to_string(pid), "/", name}), Open::write), what);
  os_check(::write(file.get(), text.data(), text.size()), what);
}

/// Makes the files of `user` and `group` in a mount that is not yet attached appear as those of `shown_as`. Returns
/// false if the file system cannot do that. Needs root.
inline bool map_mount_owner(const Fd& mount, std::uint32_t user, std::uint32_t group, std::uint32_t shown_as) {
  // The kernel takes the mapping from a user namespace, and only a process can make one.
  const Child holder = run_in_child([] {}, CLONE_NEWUSER);
  const auto map = [&](std::uint32_t id) { return concat({std::to_string(id), " ", std::to_string(shown_as), " 1"}); };
  write_process_file(holder.pid(), "uid_map", map(user));
  write_process_file(holder.pid(), "gid_map", map(group));
  const std::string path = concat({"/proc/", std::to_string(holder.pid()), "/ns/user"});
  const Fd mapping = os_check(os::open(path), "cannot open a user namespace");
  const auto handle = static_cast<std::uint64_t>(mapping.get());
  return mount_abi::set_all(mount, {.set = mount_abi::id_mapped, .user_namespace = handle}) == 0;
}

/// Lifts the read-only flag of a mount that is not yet attached, and leaves the mounts beneath it as they are.
inline void make_mount_writable(const Fd& mount) {
  mount_abi::Attributes attributes{.clear = mount_abi::read_only};
  os_check(::syscall(SYS_mount_setattr, mount.get(), "", AT_EMPTY_PATH, &attributes, sizeof attributes),
           "cannot make a mount writable");
}

/// `target` may be a symlink, which is then covered rather than followed.
inline void attach_mount(const Fd& mount, const Fd& target) {
  os_check(::syscall(SYS_move_mount, mount.get(), "", target.get(), "", mount_abi::both_by_handle),
           "cannot attach a mount");
}

/// Leaves the mounts beneath it as they are.
inline void make_mount_read_only(const char* path) {
  mount_abi::Attributes attributes{.set = mount_abi::read_only};
  os_check(::syscall(SYS_mount_setattr, AT_FDCWD, path, 0, &attributes, sizeof attributes),
           "cannot make a mount read-only");
}

/// Gives a mounted file system other options, and takes set-user-id bits and devices from it. These three return false,
/// with errno set, on failure.
inline bool remount(const char* path, const char* options, bool allows_programs) {
  constexpr unsigned long flags = MS_REMOUNT | MS_NOSUID | MS_NODEV;
  return ::mount(nullptr, path, nullptr, allows_programs ? flags : flags | MS_NOEXEC, options) == 0;
}

inline bool mount_overlay(const char* path, const char* options) {
  return ::mount("overlay", path, "overlay", MS_NOSUID | MS_NODEV, options) == 0;
}

/// Unmounts even what is in use. It does not follow a symlink at the end.
inline bool unmount(const char* path) { return ::umount2(path, MNT_DETACH | UMOUNT_NOFOLLOW) == 0; }

enum class Namespaces : std::uint8_t { user = 1, mount = 2, network = 4 };

constexpr Namespaces operator|(Namespaces a, Namespaces b) {
  return static_cast<Namespaces>(static_cast<unsigned>(a) | static_cast<unsigned>(b));
}

/// Moves the caller into namespaces of `process`. These three are for a process that `run_in_child` has made.
inline void enter_namespaces(const Fd& process, Namespaces namespaces) {
  const auto flag = [&](Namespaces one, int value) { return (namespaces | one) == namespaces ? value : 0; };
  const int flags = flag(Namespaces::user, CLONE_NEWUSER) | flag(Namespaces::mount, CLONE_NEWNS) |
                    flag(Namespaces::network, CLONE_NEWNET);
  os_check(::setns(process.get(), flags), "cannot enter the sandbox");
}

/// Gives the caller a mount namespace of its own.
inline void unshare_mounts() { os_check(::unshare(CLONE_NEWNS), "cannot copy the host's mounts"); }

/// Gives the caller a table of descriptors of its own, with only the standard three.
inline void unshare_descriptors() {
  os_check(::syscall(SYS_close_range, 3, ~0U, CLOSE_RANGE_UNSHARE), "cannot close descriptors");
}

}  // namespace paddock::detail
