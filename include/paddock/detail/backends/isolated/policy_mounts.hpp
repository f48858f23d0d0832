#pragma once

#include <algorithm>
#include <cerrno>
#include <concepts>
#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <paddock/detail/backends/host_paths.hpp>
#include <paddock/detail/platform/files.hpp>
#include <paddock/detail/platform/mount.hpp>
#include <paddock/detail/sandbox/sandbox_folders.hpp>
#include <paddock/detail/sandbox/session_paths.hpp>

// Enforces the path policy on commands, and hides credential files from them, by means of mounts.
namespace paddock::detail {

/// The kinds of protection, from weakest to strongest. The content of a pinned path can change, but the path cannot be
/// moved, removed or replaced. A writable path is pinned too, and stays writable beneath a read-only guard.
enum class Guard : std::uint8_t { pinned, writable, read_only, denied };

using Guards = std::map<std::string, Guard>;

/// Decides which guard each path needs. The folders and links that lead to a protected path are pinned, or a command
/// could move them aside and start afresh. `make_missing` is asked for each folder that is not there, so that no
/// command can make it, and returns whether it made one.
inline Guards plan_guards(const Protection& protection,
                          const std::function<std::optional<FileInfo>(const std::string&)>& stat,
                          const std::function<bool(const std::string& path, bool is_protected)>& make_missing,
                          std::span<const std::string> writable = {}) {
  Guards guards;
  const auto add = [&](const std::string& path, Guard guard) {
    for (const std::string& step : path_prefixes(path)) {
      const bool is_last = step.size() == path.size();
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
  if (!target && errno == EACCES && guard == Guard::pinned) return;  // commands have even fewer rights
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

/// Mounts the guards that are not yet in place. Their paths are relative to `folder`. The caller is in the sandbox's
/// user and mount namespaces.
inline void mount_guards(const Guards& guards, std::string_view folder) {
  const Fd root = open_root();
  if (guards.contains("."))
    mount_guard(root, folder, ".", guards.at("."));  // the root comes first, though some names sort before it
  for (const auto& [path, guard] : guards) mount_guard(root, folder, path, guard);
}

/// Pins the folders that hold withheld files. Returns the files to cover: those that are still there, and that no
/// denied folder hides.
template <std::invocable<const std::string&> Stat>
std::vector<std::string> pin_withheld(std::span<const std::string> withheld, Protection& protection, Stat stat) {
  std::vector<std::string> covered;
  for (const std::string& path : withheld) {
    if (!protection.targets.can_read(path) || !stat(path)) continue;
    covered.push_back(path);
    if (parent_path(path) != ".") protection.links.emplace_back(parent_path(path));
  }
  return covered;
}

/// Mounts an empty file over each path that is not yet covered. The caller is in the sandbox's user and mount
/// namespaces.
inline void cover_withheld(std::span<const std::string> paths) {
  if (paths.empty()) return;
  const Fd root = open_root();
  const Fd cover = os_check(os::open(withheld_file, Open::path), "cannot open the stand-in for credential files");
  const auto wanted = describe_mounted(cover);
  for (const std::string& path : paths) {
    const Fd target =
        open_beneath(root, join_path(sandbox_workspace.substr(1), path).c_str(), Open::path | Open::no_follow);
    const auto found = describe_mounted(target);
    if (!found && errno == ENOENT) continue;
    if (!found) os_check(-1, concat({"cannot withhold '", printable(path), "'"}));
    if (!found->is_folder && !(wanted && wanted->is_same_file(*found))) attach_mount(clone_mount(cover, false), target);
  }
}

}  // namespace paddock::detail
