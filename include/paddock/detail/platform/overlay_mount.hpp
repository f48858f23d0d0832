#pragma once

#include <sys/syscall.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <string>
#include <string_view>
#include <utility>

#include <paddock/detail/core/ascii.hpp>
#include <paddock/detail/platform/files.hpp>
#include <paddock/detail/platform/mount.hpp>
#include <paddock/detail/platform/this_process.hpp>

// Overlays that behave as an ordinary file system does, which only root can mount.
namespace paddock::detail::overlays {

/// A quick test that rules out most machines. Before Linux 6.8, a process's memory map gives a file that has been
/// copied up another inode number than `stat` does, so that writes through the mapping would be missed.
inline bool may_mount() {
  utsname system{};
  if (os::user_id() != 0 || ::uname(&system) != 0) return false;
  std::string_view release = system.release;
  const auto next_number = [&] { return ascii::number<unsigned>(ascii::take_until(release, ".")).value_or(0); };
  const std::pair version{next_number(), next_number()};
  return version >= std::pair(6U, 8U) &&
         Fd(static_cast<int>(::syscall(SYS_fsopen, "overlay", mount_abi::close_on_exec)));
}

/// Returns a mount that is attached nowhere, and ends when its last user does. On failure it is empty, and errno says
/// why: EBUSY if an earlier mount still has `upper`. `work` must not have served an earlier mount.
inline Fd make_mount(const Fd& lower, const Fd& upper, const Fd& work) {
  namespace abi = mount_abi;
  constexpr unsigned set_flag = 0;
  if (!lower || !upper || !work) return {};
  const Fd system(static_cast<int>(::syscall(SYS_fsopen, "overlay", abi::close_on_exec)));
  const auto set = [&](const char* name, const std::string& value) {
    return ::syscall(SYS_fsconfig, system.get(), abi::set_string, name, value.c_str(), 0) == 0;
  };
  // Commands can read these options, so they must not hold the host's paths. Without `volatile`, each copy-up would
  // wait for the disk, and unmounting would sync the whole of the host's file system.
  const bool is_made = system && set("lowerdir", lower.proc_path()) && set("upperdir", upper.proc_path()) &&
                       set("workdir", work.proc_path()) && set("redirect_dir", "on") && set("index", "on") &&
                       set("metacopy", "off") && set("nfs_export", "off") &&
                       ::syscall(SYS_fsconfig, system.get(), set_flag, "volatile", nullptr, 0) == 0 &&
                       ::syscall(SYS_fsconfig, system.get(), abi::create, nullptr, nullptr, 0) == 0;
  if (!is_made) return {};
  return Fd(static_cast<int>(::syscall(SYS_fsmount, system.get(), abi::close_on_exec, abi::no_suid | abi::no_devices)));
}

/// Tries an overlay in an empty folder, and leaves files there. Where the file system lacks what renamed folders and
/// hard links need, the kernel mounts one all the same.
inline bool works_in(const Fd& folder) {
  for (const char* name : {"lower", "lower/folder", "upper", "work"}) os::make_folder({folder, name}, perms::owner_all);
  os::make_empty_file({folder, "lower/file"}, perms::owner_all);
  os::make_hard_link({folder, "lower/file"}, {folder, "lower/link"});
  const auto open = [&](const char* name) { return os::open({folder, name}, Open::path | Open::directory); };
  const Fd mount = make_mount(open("lower"), open("upper"), open("work"));
  return mount && os::rename({mount, "folder"}, {mount, "renamed"}) &&
         write_all(os::open({mount, "file"}, Open::write), "x") && os::read_file({mount, "link"}) == "x";
}

}  // namespace paddock::detail::overlays
