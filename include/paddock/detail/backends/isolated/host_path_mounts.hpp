#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <paddock/core/text.hpp>
#include <paddock/detail/backends/host_paths.hpp>
#include <paddock/detail/platform/fd.hpp>
#include <paddock/detail/platform/files.hpp>
#include <paddock/detail/platform/mount.hpp>
#include <paddock/detail/platform/this_process.hpp>
#include <paddock/detail/sandbox/sandbox_folders.hpp>
#include <paddock/sandbox/driver.hpp>

namespace paddock::detail {

/// Returns an empty Fd unless the path is a folder that can be reached without following a symlink.
inline Fd open_sandbox_directory(const Fd& root, std::string_view absolute) {
  return open_beneath(root, concat({".", absolute}).c_str(), Open::path | Open::directory);
}

inline Fd open_binding_source(const Fd& root, const HostPath& folder) {
  return open_sandbox_directory(root, join_path(sandbox_workspace, folder.path));
}

inline void cover_with_empty_folder(const Fd& root, const Fd& target) {
  attach_mount(clone_mount(open_sandbox_directory(root, empty_folder), false), target);
}

/// Pins the parents of `host`. Otherwise a command could move one of them, and the mount along with it.
inline void pin_parent_folders(const Fd& root, const std::string& host) {
  const auto top = describe_mounted(root);
  for (const std::string& step : path_prefixes(parent_path(host))) {
    const Fd folder = open_sandbox_directory(root, step);
    const auto found = describe_mounted(folder);
    if (!found || found->is_mount_root || found->mount == top->mount || is_read_only(folder)) continue;
    attach_mount(clone_mount(folder, true), folder);
  }
}

/// Covers a read-only folder with one in memory that has the same entries and also the mount point `missing`.
inline void add_to_read_only_folder(const Fd& root, const std::string& path, const std::string& missing) {
  const std::string what = concat({"cannot make a mount point at '", printable(missing), "'"});
  const Fd original = open_sandbox_directory(root, path);
  attach_mount(make_memory_mount(), original);
  const Fd copy = open_sandbox_directory(root, path);
  std::filesystem::create_directories(missing);
  for_each_name(open_beneath(original, ".", Open::read), [&](const char* name) {
    const Fd entry = open_beneath(original, name, Open::path | Open::no_follow);
    const auto found = describe_mounted(entry);
    if (!found || is_within(missing, join_path(path, name))) return;
    os_require(found->is_folder ? os::make_folder({copy, name}, 0755) : os::make_empty_file({copy, name}, 0), what);
    attach_mount(clone_mount(entry, false), open_beneath(copy, name, Open::path));
  });
  make_mount_read_only(path.c_str());
}

/// Makes the folders that are missing on the way to `host`, but none in a writable grant, which is the user's.
inline void make_parent_folders(const Fd& root, const std::string& host, std::string_view home,
                                std::optional<std::uint32_t> owner) {
  const std::string what = concat({"cannot make a mount point at '", printable(host), "'"});
  for (const std::string& step : path_prefixes(host)) {
    if (open_sandbox_directory(root, step)) continue;
    const std::string above(parent_path(step));
    const std::string name(base_name(step));
    const Fd parent = open_sandbox_directory(root, above);
    if (is_read_only(parent)) return add_to_read_only_folder(root, above, host);
    const auto is_in = [&, mount = describe_mounted(parent)->mount](std::string_view top) {
      const auto found = describe_mounted(open_sandbox_directory(root, top));
      return found && found->mount == mount;
    };
    const bool commands_own_it = is_in(home) || is_in("/tmp") || is_in("/var/tmp");
    if (!is_in("/") && !commands_own_it) return;
    // The home folder outlasts a stop, so an earlier command may have left a link or a file here.
    if (is_in(home)) os::rename({parent, name}, {parent, "displaced-" + random_hex(8)});
    os_require(os::make_folder({parent, name}, 0755), what);
    if (owner && commands_own_it) {
      os_require(os::set_link_owner({parent, name}, *owner, *owner), what);
    }
  }
}

/// The mounts that show parts of the workspace at their host paths, in one mount namespace of an isolated sandbox.
///
/// Each receives what is later mounted in the workspace, by mount propagation. So the kernel applies the path policy
/// to both names at once, for running processes too.
class HostPathMounts {
 public:
  explicit HostPathMounts(std::span<const HostPath> folders) {
    for (const HostPath& folder : folders) bindings_.push_back({.folder = folder});
  }

  /// Makes the mount points, covers each with an empty folder, and pins the folders that lead to them. The caller is in
  /// the sandbox's user and mount namespaces, before its root is read-only and before any command has run. What is made
  /// in `home` or /tmp is given to `owner`.
  static void make_mount_points(std::span<const HostPath> folders, std::string_view home,
                                std::optional<std::uint32_t> owner) {
    if (folders.empty()) return;
    const Fd root = open_root();
    for (const HostPath& folder : folders) make_parent_folders(root, folder.host, home, owner);
    for (const HostPath& folder : folders) {
      pin_parent_folders(root, folder.host);
      if (const Fd point = open_sandbox_directory(root, folder.host)) cover_with_empty_folder(root, point);
    }
    share_mounts(open_sandbox_directory(root, sandbox_workspace));
  }

  /// Whether nothing has been replaced since `refresh`. `root` is the sandbox's.
  [[nodiscard]] bool is_current(const Fd& root) const {
    return std::ranges::all_of(bindings_, [&](const Binding& binding) { return binding.is_current(root); });
  }

  /// Mounts what the workspace has now. The caller is in the sandbox's user and mount namespaces.
  void refresh() {
    const Fd root = open_root();
    for (Binding& binding : bindings_) {
      if (binding.is_current(root)) continue;
      const std::string& host = binding.folder.host;
      const auto open_target = [&] { return open_sandbox_directory(root, host); };
      binding.source = binding.target = std::nullopt;

      // Nothing can be mounted over a deleted folder. Any other mount is only covered: unmounting would detach the
      // mounts inside it, and show what they hide to a process that is still there.
      auto top = describe_mounted(open_target());
      for (; top && top->is_mount_root && top->is_deleted; top = describe_mounted(open_target())) {
        detach_mount(open_target());
      }
      if (!top) continue;         // the mount point was in a grant, and the user has removed it
      if (!top->is_mount_root) {  // or replaced it
        pin_parent_folders(root, host);
        cover_with_empty_folder(root, open_target());
      }
      if (const Fd source = open_binding_source(root, binding.folder)) {
        attach_mount(mirror_mount(source), open_target());
        binding.source = describe_mounted(source);
      } else {
        cover_with_empty_folder(root, open_target());
      }
      binding.target = describe_mounted(open_target());
    }
  }

  /// Whether `refresh` found the folder and mounted it.
  [[nodiscard]] bool shows(const HostPath& folder) const {
    const auto found = std::ranges::find(bindings_, folder, &Binding::folder);
    return found != bindings_.end() && found->source.has_value();
  }

 private:
  struct Binding {
    HostPath folder{};
    std::optional<MountedFile> source{};  ///< This and `target` are as `refresh` left them.
    std::optional<MountedFile> target{};

    [[nodiscard]] bool is_current(const Fd& root) const {
      return target && describe_mounted(open_binding_source(root, folder)) == source &&
             describe_mounted(open_sandbox_directory(root, folder.host)) == target;
    }
  };

  std::vector<Binding> bindings_;
};

}  // namespace paddock::detail
