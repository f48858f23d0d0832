#pragma once

#include <paddock/backends/policy_mounts.hpp>

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/statvfs.h>

#include <algorithm>
#include <tuple>

#include <paddock/backends/isolated_view.hpp>
#include <paddock/os/mount.hpp>

namespace paddock::detail {

PADDOCK_INLINE Guards plan_guards(const Protection& protection,
                                  const std::function<std::optional<FileInfo>(const std::string&)>& stat,
                                  const std::function<bool(const std::string&, bool)>& make_missing,
                                  std::span<const std::string> writable) {
  Guards guards;
  const auto add = [&](const std::string& path, Guard guard) {
    for (std::size_t end = 0; end < path.size();) {
      end = std::min(path.find('/', end + 1), path.size());
      const std::string step = path.substr(0, end);
      const bool is_last = end == path.size();
      const auto info = stat(step);
      if (!info && !make_missing(step, is_last)) return;
      Guard& strongest = guards[step];
      if (is_last) strongest = std::max(strongest, guard);
      if (info && info->kind != FileKind::directory) return;
    }
  };
  for (const auto& link : protection.links) add(link, Guard::pinned);
  for (const auto& path : writable) add(path, Guard::writable);
  for (const auto& path : protection.targets.read_only) add(path, Guard::read_only);
  for (const auto& path : protection.targets.denied) add(path, Guard::denied);

  std::erase_if(guards, [&](const auto& entry) {
    return std::ranges::any_of(protection.targets.denied, [&](const std::string& denied) {
      return entry.first != denied && is_within(entry.first, denied);
    });
  });
  return guards;
}

inline void mount_guard(const Fd& root, const std::string& path, Guard guard) {
  const std::string what = concat({"cannot protect '", printable(path), "'"});
  const Fd target = open_beneath(root, join_path(isolated_root.substr(1), path).c_str(), O_PATH | O_NOFOLLOW);
  struct statx status{};
  struct statvfs mount{};
  os_check(::statx(os_check(target.get(), what), "", AT_EMPTY_PATH, STATX_BASIC_STATS, &status), what);
  os_check(::fstatvfs(target.get(), &mount), what);
  const bool is_mount = (status.stx_attributes & STATX_ATTR_MOUNT_ROOT) != 0;

  if (guard != Guard::denied) {
    const bool read_only = (mount.f_flag & ST_RDONLY) != 0;
    if (is_mount && (guard == Guard::pinned || read_only == (guard == Guard::read_only))) return;
    const Fd clone = clone_mount(target, guard != Guard::read_only);
    if (guard == Guard::writable) make_mount_writable(clone);
    return attach_mount(clone, target);
  }
  const Fd cover(os_check(::open(S_ISDIR(status.stx_mode) ? denied_folder : denied_file, O_PATH | O_CLOEXEC), what));
  struct statx covering{};
  os_check(::statx(cover.get(), "", AT_EMPTY_PATH, STATX_BASIC_STATS, &covering), what);
  const auto key = [](const struct statx& of) { return std::tuple(of.stx_dev_major, of.stx_dev_minor, of.stx_ino); };
  if (key(status) != key(covering)) attach_mount(clone_mount(cover, false), target);
}

PADDOCK_INLINE void mount_guards(const Guards& guards) {
  const Fd root(os_check(::open("/", O_PATH | O_CLOEXEC), "cannot open the sandbox's root"));
  if (guards.contains(".")) mount_guard(root, ".", guards.at("."));  // first, though some names sort before it
  for (const auto& [path, guard] : guards) mount_guard(root, path, guard);
}

}  // namespace paddock::detail
