#pragma once

#include <cerrno>
#include <concepts>
#include <span>
#include <string>
#include <vector>

#include <paddock/detail/backends/isolated/isolated_view.hpp>
#include <paddock/detail/platform/files.hpp>
#include <paddock/detail/platform/mount.hpp>
#include <paddock/detail/sandbox/session_paths.hpp>

// The mounts that keep isolated commands from the credential files of mounted folders.
namespace paddock::detail {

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

/// Mounts an empty file over each that lacks one. The caller is in the sandbox's user and mount namespaces.
inline void cover_withheld(std::span<const std::string> paths) {
  if (paths.empty()) return;
  const Fd root = open_root();
  const Fd cover = os_check(os::open(withheld_file, Open::path), "cannot open the stand-in for credential files");
  const auto wanted = describe_mounted(cover);
  for (const std::string& path : paths) {
    const Fd target =
        open_beneath(root, join_path(isolated_root.substr(1), path).c_str(), Open::path | Open::no_follow);
    const auto found = describe_mounted(target);
    if (!found && errno == ENOENT) continue;
    if (!found) os_check(-1, concat({"cannot withhold '", printable(path), "'"}));
    if (!found->is_folder && !(wanted && wanted->is_same_file(*found))) attach_mount(clone_mount(cover, false), target);
  }
}

}  // namespace paddock::detail
