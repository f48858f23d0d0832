#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <paddock/detail/backends/docker/areas.hpp>
#include <paddock/detail/backends/egress/trust_files.hpp>
#include <paddock/detail/backends/host_paths.hpp>
#include <paddock/detail/core/ranges.hpp>
#include <paddock/detail/sandbox/permissions.hpp>

namespace paddock::detail::docker {

/// What was at the places of the mounts while no command ran. None is a link or lies beyond one: the engine would
/// follow it on its own machine.
struct MountPlaces {
  std::map<std::string, bool> guarded{};      ///< Whether each guarded path is a folder.
  std::map<std::string, bool> git_entries{};  ///< The same for each `.git` of the host that exists.
  std::vector<HostPath> host_paths{};         ///< Those that have a mount point.
  std::set<std::string> present{};            ///< The workspace paths of those whose folder exists.
  std::set<std::string> withheld{};           ///< The guarded paths that are credential files.
};

/// For a folder on the way to a host path, the folder of the private volume that is mounted there so that commands
/// cannot move it. Empty if it is not in a place that is meant for them to change.
inline std::optional<std::string> private_parent(std::string_view user, const std::string& step) {
  const auto is_inside = [&](std::string_view top) { return step != top && is_within(step, top); };
  if (const std::string home = home_of(user); is_inside(home)) {
    return concat({"home-", user, "/", relative_path(step, home)});
  }
  if (is_inside("/tmp") || is_inside("/var/tmp")) return concat({"scratch/", user, step});
  return std::nullopt;
}

/// Makes those folders. The home folder outlasts a stop, so an earlier command may have left a link or a file there.
inline std::string private_parents_script(const ManifestSpec& manifest, std::span<const HostPath> host_paths,
                                          Owner owner) {
  std::string script = concat({"(set -e; cd ", private_view, "; rm -rf scratch; for parent in"});
  for (const std::string& user : users_of(manifest)) {
    for (const HostPath& folder : host_paths) {
      for (const std::string& step : path_prefixes(folder.host)) {
        if (const auto parent = private_parent(user, step)) script += word(*parent);
      }
    }
  }
  return concat({script, R"sh(; do
    if [ -L "$parent" ] || [ -e "$parent" -a ! -d "$parent" ]; then mv "$parent" "${parent%/*}/displaced-)sh",
                 random_hex(8), R"sh("; fi
    [ -d "$parent" ] || { mkdir -p "$parent"; chown )sh",
                 owner.text(), R"sh( "$parent"; }
  done))sh"});
}

/// The mounts of one user's container for commands.
class CommandMounts {
 public:
  CommandMounts(const Areas& areas, const ManifestSpec& manifest, const MountPlaces& places, const std::string& user)
      : areas_(areas), policy_(manifest.policy), places_(places), user_(user), rights_(manifest, user) {
    add_private("passwd-" + user, "/etc/passwd", false);
    add_private("group-" + user, "/etc/group", false);
    add_private("home-" + user, home_of(user), true);
    if (!manifest.secrets.empty()) add_private(std::string(base_name(trust_folder)), std::string(trust_folder), false);
    for (const HostPath& folder : places.host_paths) add_host_path(folder);
    for (const PathGrant& grant : manifest.grants) {
      const Areas::Area& area = areas.holding(grant.path.native());
      add(areas.mount(area, area.path, area.path, area.writable));
    }
    add_in_workspace(".", true);
    for (const Entry& entry : manifest.entries) {
      if (std::holds_alternative<source::Mount>(entry.source)) add_in_workspace(entry.path, true);
    }
    for (const OwnGitFolder& git : areas.git_folders().all()) add_in_workspace(git.path, true);
    for (const auto& [path, is_folder] : places.guarded) add_in_workspace(path, is_folder);
  }

  [[nodiscard]] Json list() const { return by_target_ | ranges::views::values | ranges::to<Json::array_t>; }

 private:
  void add(Json mount) {
    const std::string target(string_member(mount, "Target"));
    by_target_[target] = std::move(mount);
  }

  void add_private(const std::string& name, const std::string& target, bool writable) {
    add(areas_.private_mount(name, target, writable));
  }

  [[nodiscard]] bool is_open(std::string_view path) const {
    return policy_.can_read(path) && rights_.at(path) != Right::none;
  }

  /// Shows a path of the workspace at `target`, as far as this user may use it.
  void show(const std::string& path, bool is_folder, const std::string& target) {
    if (!is_open(path)) return add_private(is_folder ? "shut-folder" : "shut-file", target, false);
    if (places_.withheld.contains(path)) return add_private("withheld-file", target, false);
    const bool writable =
        areas_.commands_can_write(path) && policy_.can_write(path) && rights_.at(path) == Right::write;
    const std::string stored = areas_.git_folders().relocate(path);
    add(areas_.mount(areas_.holding(stored), stored, target, writable));
  }

  /// The absolute paths under which commands reach a path of the workspace.
  [[nodiscard]] std::vector<std::string> names_of(const std::string& path) const {
    std::vector<std::string> names{join_path(workspace_root, path)};
    for (const HostPath& folder : places_.host_paths) {
      if (!is_within(path, folder.path) || !places_.present.contains(folder.path)) continue;
      names.push_back(join_path(folder.host, relative_path(path, folder.path)));
    }
    return names;
  }

  void add_in_workspace(const std::string& path, bool is_folder) {
    if (path != "." && !is_open(parent_path(path))) return;
    if (const OwnGitFolder* git = areas_.git_folders().holding(path)) {
      show(path, is_folder, areas_.git_folders().relocate(path));
      const auto entry = places_.git_entries.find(git->path);
      if (entry == places_.git_entries.end()) return;
      if (!entry->second) return path == git->path ? cover_git_file(*git) : void();
    }
    for (const std::string& name : names_of(path)) show(path, is_folder, name);
  }

  void cover_git_file(const OwnGitFolder& git) {
    const std::string cover = is_open(git.path) ? join_path(git_store, git.gitfile_name()) : "shut-file";
    for (const std::string& name : names_of(git.path)) add_private(cover, name, false);
  }

  void add_host_path(const HostPath& folder) {
    for (const std::string& step : remote::parent_folders(folder.host)) {
      if (const Areas::Area* grant = areas_.find(step)) {
        if (grant->writable) add(areas_.mount(*grant, step, step, true));
      } else if (const auto parent = private_parent(user_, step)) {
        add_private(*parent, step, true);
      }
    }
    if (!places_.present.contains(folder.path)) return add_private("empty", folder.host, false);
    show(folder.path, true, folder.host);
  }

  const Areas& areas_;
  const PathPolicy& policy_;
  const MountPlaces& places_;
  const std::string user_;
  const Rights rights_;
  std::map<std::string, Json> by_target_;
};

}  // namespace paddock::detail::docker
