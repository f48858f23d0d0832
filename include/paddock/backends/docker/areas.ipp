#pragma once

#include <sys/stat.h>

#include <algorithm>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <paddock/backends/docker/accounts.ipp>
#include <paddock/backends/docker/file_view.ipp>
#include <paddock/backends/local_driver.hpp>
#include <paddock/sandbox/permissions.hpp>

namespace paddock::detail::docker {

inline constexpr std::string_view workspace_root = "/workspace";

// The files container has the workspace a second time, with nothing mounted in it.
inline constexpr std::string_view bare_workspace_view = "/.v";

/// A sandbox's workspace volume, mounts and grants, and how each container gets them.
class Areas {
 public:
  struct Area {
    std::string path;    ///< As a driver's path.
    std::string source;  ///< On the engine's machine.
    bool writable = true;
    bool is_file = false;
    bool is_volume = false;
    std::pair<dev_t, ino_t> identity{};
  };

  /// Throws UserError for a mount or grant that cannot be given.
  Areas(const Engine& engine, std::string sandbox, const ManifestSpec& manifest) : sandbox_(std::move(sandbox)) {
    std::vector<std::string> own_folders{std::string(workspace_root), "/proc"};
    for (const auto& user : users_of(manifest)) own_folders.push_back(home_of(user));
    for (const auto& area : open_host_areas(manifest)) {
      if (!engine.is_local()) {
        throw UserError(concat({"cannot mount or grant '", printable(area.host.native()), "': the Docker engine at ",
                                engine.shown(), " may be on another machine. Copy it with local_dir instead"}));
      }
      for (const std::string& own : own_folders) {
        if (!area.path.starts_with('/') || !(is_within(area.path, own) || is_within(own, area.path))) continue;
        throw UserError(concat({"cannot grant '", printable(area.path), "': the sandbox has its own ", own,
                                ". Mount the folder inside the workspace instead"}));
      }
      areas_.push_back({area.path, area.host, area.writable, area.is_file, false, identity_of(area.host)});
    }
    for (const Area& inner : areas_) check_not_nested(inner);
    if (areas_.empty() || areas_.front().path != ".") areas_.insert(areas_.begin(), {".", "", true, false, true});
  }

  /// Outer ones first.
  [[nodiscard]] const std::vector<Area>& all() const { return areas_; }

  [[nodiscard]] const Area& holding(std::string_view path) const {
    const auto found =
        std::find_if(areas_.rbegin(), areas_.rend(), [&](const Area& area) { return holds(area.path, path); });
    if (found == areas_.rend() || path.find('\0') != std::string_view::npos ||
        ascii::contains(concat({"/", path, "/"}), "/../")) {
      refuse_path(path, "is outside the workspace");
    }
    return *found;
  }

  /// The engine finds each source afresh by its path, following links, for every upload and every container.
  void check_sources() const {
    for (const Area& area : areas_) {
      if (area.is_volume) continue;
      std::error_code gone;
      const bool is_direct = std::filesystem::canonical(area.source, gone) == area.source;
      if (is_direct && (area.is_file || identity_of(area.source) == area.identity)) continue;
      throw SandboxUnavailableError(
          concat({"'", printable(area.source), "' has been moved or replaced since the sandbox was opened"}));
    }
  }

  /// Whether commands could see `host_path`, which need not exist.
  [[nodiscard]] bool expose(const std::filesystem::path& host_path) const {
    std::error_code ignored;
    const std::string real = std::filesystem::weakly_canonical(host_path, ignored);
    return std::ranges::any_of(areas_,
                               [&](const Area& area) { return !area.is_volume && is_within(real, area.source); });
  }

  static bool holds(std::string_view folder, std::string_view path) {
    return path.starts_with('/') == folder.starts_with('/') && is_within(path, folder);
  }

  /// The files container sees everything, and no policy applies to it.
  [[nodiscard]] Json mounts_for_files() const {
    Json mounts = Json::array({volume_mount({sandbox_, "workspace"}, bare_workspace_view),
                               volume_mount({sandbox_, "private"}, private_view)});
    for (const Area& area : areas_) mounts.push_back(mount(area, area.path, viewed(area.path), area.writable));
    return mounts;
  }

  /// Learns where the engine keeps the volumes, so that parts of them can be mounted.
  void locate_volumes(const Container& files) {
    for (const Json inspected = files.inspect(); const Json& mounted : member(inspected, "Mounts")) {
      const std::string_view target = string_member(mounted, "Destination");
      if (target == private_view) private_source_ = string_member(mounted, "Source");
      if (target == workspace_view && areas_.front().is_volume)
        areas_.front().source = string_member(mounted, "Source");
    }
  }

  /// `is_folder` tells what each guarded path is. None is a link or lies beyond one: the engine would follow it on its
  /// own machine.
  [[nodiscard]] Json mounts_for_commands(const ManifestSpec& manifest, const std::string& user,
                                         const std::map<std::string, bool>& is_folder) const {
    const PathPolicy& policy = manifest.policy;
    const Rights rights(manifest, user);
    const auto is_open = [&](std::string_view path) { return policy.can_read(path) && rights.at(path) != Right::none; };
    std::map<std::string, Json> by_target;
    const auto add_private = [&](const std::string& name, const std::string& target, bool writable) {
      by_target[target] = bind_mount(join_path(private_source_, name), target, writable);
    };
    const auto add = [&](const std::string& path, bool folder) {
      const Area& area = holding(path);
      const std::string target = path.starts_with('/') ? path : join_path(workspace_root, path);
      if (path.starts_with('/')) {
        by_target[target] = mount(area, path, target, area.writable);
      } else if (is_open(path)) {
        const bool writable = area.writable && policy.can_write(path) && rights.at(path) == Right::write;
        by_target[target] = mount(area, path, target, writable);
      } else if (path == "." || is_open(parent_path(path))) {
        add_private(folder ? "shut-folder" : "shut-file", target, false);
      }
    };
    add_private("passwd-" + user, "/etc/passwd", false);
    add_private("group-" + user, "/etc/group", false);
    add_private("home-" + user, home_of(user), true);
    for (const Area& area : areas_) add(area.path, true);
    for (const auto& [path, folder] : is_folder) add(path, folder);
    Json mounts = Json::array();
    for (auto& entry : by_target) mounts.push_back(std::move(entry.second));
    return mounts;
  }

  /// Fills the private volume, and gives the workspace's to its owner.
  static std::string setup_script(const ManifestSpec& manifest, Owner owner) {
    return concat({"set -e; cd ", private_view,
                   "; mkdir -p shut-folder; : >shut-file; chmod 000 shut-folder shut-file\n",
                   accounts_script(manifest, owner), "\nhand_over ", bare_workspace_view});
  }

 private:
  static std::pair<dev_t, ino_t> identity_of(const std::string& source) {
    struct stat status{};
    return ::lstat(source.c_str(), &status) == 0 ? std::pair(status.st_dev, status.st_ino) : std::pair<dev_t, ino_t>();
  }

  void check_not_nested(const Area& inner) const {
    for (const Area& outer : areas_) {
      if (!outer.writable || inner.source == outer.source || !is_within(inner.source, outer.source)) continue;
      throw UserError(concat({"Docker cannot mount or grant '", printable(inner.source), "' beside the writable '",
                              printable(outer.source), "' that holds it: a command could put a link in its place"}));
    }
  }

  [[nodiscard]] Json mount(const Area& area, const std::string& path, std::string_view target, bool writable) const {
    if (area.is_volume && path == area.path) return volume_mount({sandbox_, "workspace"}, target, writable);
    return bind_mount(join_path(area.source, relative_path(path, area.path)), target, writable);
  }

  std::string sandbox_;
  std::vector<Area> areas_;
  std::string private_source_;
};

}  // namespace paddock::detail::docker
