#pragma once

#include <paddock/detail/backends/isolated/policy_mounts.hpp>

#include <algorithm>
#include <cerrno>

#include <paddock/detail/backends/isolated/isolated_view.hpp>
#include <paddock/detail/platform/files.hpp>
#include <paddock/detail/platform/mount.hpp>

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

inline void mount_guard(const Fd& root, std::string_view folder, const std::string& path, Guard guard) {
  const auto examine = [&](const Fd& file) {
    const auto found = describe_mounted(file);
    if (!found) os_check(-1, concat({"cannot protect '", printable(path), "'"}));
    return *found;
  };
  const Fd target = open_beneath(root, join_path(folder.substr(1), path).c_str(), Open::path | Open::no_follow);
  if (!target && errno == EACCES && guard == Guard::pinned) return;  // commands have fewer rights still
  const MountedFile found = examine(target);

  if (guard != Guard::denied) {
    if (found.is_mount_root && (guard == Guard::pinned || is_read_only(target) == (guard == Guard::read_only))) return;
    const Fd clone = clone_mount(target, guard != Guard::read_only);
    if (guard == Guard::writable) make_mount_writable(clone);
    return attach_mount(clone, target);
  }
  const Fd cover = os::open(found.is_folder ? denied_folder : denied_file, Open::path);
  if (!examine(cover).is_same_file(found)) attach_mount(clone_mount(cover, false), target);
}

PADDOCK_INLINE void mount_guards(const Guards& guards, std::string_view folder) {
  const Fd root = open_root();
  if (guards.contains(".")) mount_guard(root, folder, ".", guards.at("."));  // first, though some names sort before it
  for (const auto& [path, guard] : guards) mount_guard(root, folder, path, guard);
}

}  // namespace paddock::detail
