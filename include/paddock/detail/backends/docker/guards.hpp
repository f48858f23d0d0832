#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <paddock/detail/backends/docker/areas.hpp>
#include <paddock/detail/backends/docker/workspace.hpp>
#include <paddock/detail/backends/egress/trust_files.hpp>
#include <paddock/detail/backends/host_paths.hpp>
#include <paddock/detail/backends/isolated/policy_mounts.hpp>
#include <paddock/detail/backends/placeholders.hpp>
#include <paddock/detail/core/ranges.hpp>
#include <paddock/detail/platform/fd.hpp>
#include <paddock/detail/platform/mount.hpp>
#include <paddock/detail/platform/this_process.hpp>
#include <paddock/detail/sandbox/permissions.hpp>
#include <paddock/detail/sandbox/session_paths.hpp>

// The mounts of the containers that run commands.
namespace paddock::detail::docker {

/// What was found at the mount points while no command ran. None is a symlink or lies beyond one, because the engine
/// would follow it on its own machine.
struct MountPlaces {
  std::map<std::string, bool> guarded{};      ///< Whether each guarded path is a folder.
  std::map<std::string, bool> git_entries{};  ///< The same for each `.git` of the host that exists.
  std::vector<HostPath> host_paths{};         ///< Those that have a mount point.
  std::set<std::string> present{};            ///< The workspace paths of those whose folder exists.
  std::set<std::string> withheld{};           ///< The guarded paths that are credential files.
};

/// Returns the folder of the private volume that is mounted at `step`, a parent of a host path, so that commands cannot
/// move it. Returns nothing unless `step` is in a home folder or a temporary folder.
inline std::optional<std::string> private_parent(std::string_view user, const std::string& step) {
  const auto is_inside = [&](std::string_view top) { return step != top && is_within(step, top); };
  if (const std::string home = home_of(user); is_inside(home)) {
    return concat({"home-", user, "/", relative_path(step, home)});
  }
  if (is_inside("/tmp") || is_inside("/var/tmp")) return concat({"scratch/", user, step});
  return std::nullopt;
}

/// Creates the folders that `private_parent` names. The home folder outlasts a stop, so an earlier command may have
/// left a link or a file there.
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

/// Enforces the path policy and the users' rights with mounts, and mounts git folders and host paths. Any thread may
/// call `is_placeholder`, but only one at a time may call the other functions.
///
/// The engine would follow a link in a mount's source, on its own machine. So a path that one user's container mounts
/// is mounted in all, where no command can then move it while another container starts.
class GuardPlan {
 public:
  GuardPlan(Workspace& workspace, const ManifestSpec& manifest, std::span<const HostPath> host_paths,
            const std::filesystem::path& sandbox_folder)
      : workspace_(workspace),
        manifest_(manifest),
        host_paths_(host_paths),
        mounted_(manifest.policy),
        held_(sandbox_folder) {
    for (const auto& user : users_of(manifest)) {
      for (const Rights rights(manifest, user); const auto& change : rights.changes()) {
        if (change.first != ".") mounted_.read_only.push_back(change.first);
      }
    }
  }

  [[nodiscard]] bool is_placeholder(const FileInfo& info) const {
    const auto names_it = [&](const auto& paths) { return std::ranges::find(paths, info.path) != paths.end(); };
    return info.kind == FileKind::directory && info.mode == Placeholders::protected_mode &&
           (names_it(mounted_.read_only) || names_it(mounted_.denied));
  }

  /// Whether a file operation would remove or fill a mount point, so that the containers must be restarted.
  [[nodiscard]] bool needs_restart_for(const std::string& path, bool replaces) const {
    const auto loses = [&](const auto& guard) { return replaces && Areas::holds(path, guard.first); };
    const auto fills = [&](const std::string& placeholder) { return Areas::holds(placeholder, path); };
    return std::ranges::any_of(places_.guarded, loses) || std::ranges::any_of(placeholders_, fills);
  }

  /// Whether something that a mount shows or covers has been replaced, so that the containers must be restarted.
  [[nodiscard]] bool is_stale() {
    const auto host_differs = [](const auto& watched) {
      const auto before = describe_mounted(watched.second);
      const auto now = describe_mounted(open_host_entry(watched.first));
      return before && now ? !before->is_same_file(*now) : before != now;
    };
    const auto copy_differs = [&](const auto& copy) { return folder_inode(copy.first) != copy.second; };
    return std::ranges::any_of(on_host_, host_differs) || std::ranges::any_of(copies_, copy_differs);
  }

  /// Sets the credential files to cover from the next plan on. Returns whether the containers must be restarted for
  /// that.
  [[nodiscard]] bool withhold(const std::vector<std::string>& paths) {
    const bool has_new =
        std::ranges::any_of(paths, [&](const auto& path) { return std::ranges::count(withheld_, path) == 0; });
    withheld_ = paths;
    return planned_ && has_new;
  }

  /// Whether the containers have the folder at its host path.
  [[nodiscard]] bool shows(const HostPath& folder) const { return places_.present.contains(folder.path); }

  /// The first call since `clear` makes places for the mounts, and no command may be running then.
  Json mounts_for(const std::string& user) {
    if (!planned_) plan();
    planned_ = true;
    return CommandMounts(workspace_.areas(), manifest_, places_, user).list();
  }

  /// No command may be running.
  void clear() {
    planned_ = false;
    places_ = {};
    placeholders_.clear();
    on_host_.clear();
    copies_.clear();
    held_.release_all();
    for (const auto* paths : {&mounted_.read_only, &mounted_.denied}) {
      for (const auto& path : *paths) {
        ignoring_errors([&] {
          const auto status = workspace_.stat(path);
          if (!status || !is_placeholder(*status)) return;
          const auto host = host_name(workspace_.areas().git_folders().relocate(path));
          if (!host || !Placeholders::is_in_use(*host)) workspace_.remove(path, false);
        });
      }
    }
  }

 private:
  static Fd open_host_entry(const std::string& host) {
    return Placeholders::open_host(host, Open::path | Open::no_follow);
  }

  /// Returns the path on the host, or nothing if it is in a volume.
  [[nodiscard]] std::optional<std::string> host_name(const std::string& stored) const {
    const Areas::Area& area = workspace_.areas().holding(stored);
    if (area.is_volume) return std::nullopt;
    return join_path(area.source, relative_path(stored, area.path));
  }

  /// The file is kept open, so that a new file cannot get its inode number.
  std::optional<MountedFile> watch(const std::string& host) {
    return describe_mounted(on_host_[host] = open_host_entry(host));
  }

  std::optional<std::uint64_t> folder_inode(const std::string& path) {
    try {
      const auto status = workspace_.stat(path);
      return status && status->kind == FileKind::directory ? std::optional(status->inode) : std::nullopt;
    } catch (const PathError&) {
      return std::nullopt;  // It lies beyond a symlink.
    }
  }

  /// Makes a placeholder with this process's own rights. Returns whether anything is at `host` now.
  bool hold(const std::string& path, const std::string& host, std::uint32_t mode) {
    const Fd parent = Placeholders::open_host(std::filesystem::path(host).parent_path(), Open::path | Open::directory);
    return parent && held_.hold(parent, path, host, mode);
  }

  void plan() {
    places_ = {};
    Protection protection{.targets = mounted_};
    for (const OwnGitFolder& git : workspace_.areas().git_folders().all()) plan_git_entry(git, protection.links);
    place_host_paths(protection.links);
    for (const std::string& path : withheld_) {
      // The engine would follow a link. What one leads to in the mount is withheld itself.
      const auto status = workspace_.stat(path);
      if (!status || status->kind != FileKind::file) continue;
      places_.withheld.insert(path);
      protection.links.push_back(path);
    }
    plan_guarded(protection);
  }

  void plan_git_entry(const OwnGitFolder& git, std::vector<std::string>& pinned) {
    const Areas::Area& area = workspace_.areas().holding(git.path);
    const std::string host = *host_name(git.path);
    for (const std::string& step : path_prefixes(git.path)) {
      if (is_within(area.path, step)) continue;
      if (!hold(step, *host_name(step), step == git.path ? Placeholders::git_mode : Placeholders::parent_mode)) break;
    }
    const auto found = watch(host);
    const std::string parent(parent_path(git.path));
    const auto refuse = [&](std::string_view cause) {
      return SandboxUnavailableError(concat({"Docker cannot keep commands out of '", printable(host), "': ", cause}));
    };
    if (!found) {
      if (area.writable && folder_inode(parent)) throw refuse("this user may not make a mount point there");
      return;
    }
    if (std::filesystem::is_symlink(host)) throw refuse("it is a symbolic link. Copy the project, or use Isolated");
    places_.git_entries[git.path] = found->is_folder;
    if (parent != ".") pinned.push_back(parent);
  }

  void place_host_paths(std::vector<std::string>& pinned) {
    if (host_paths_.empty()) return;
    const Areas& areas = workspace_.areas();
    for (const HostPath& folder : host_paths_) {
      if (areas.find(folder.host) != nullptr) {
        const auto original = watch(folder.host);
        if (!original || !original->is_folder) continue;
      }
      places_.host_paths.push_back(folder);
      if (folder.path != "." && areas.holding(folder.path).is_volume) {
        const auto inode = folder_inode(folder.path);
        copies_[folder.path] = inode;
        if (!inode) continue;
        // Only another user's command can be running while a container starts.
        if (!manifest_.users.empty()) pinned.push_back(folder.path);
      }
      places_.present.insert(folder.path);
    }
    const auto made =
        workspace_.files().shells().run(private_parents_script(manifest_, host_paths_, workspace_.owner()));
    if (!made.ok)
      throw SandboxUnavailableError("cannot make the mount point of a host path: " + printable(made.output));
  }

  void plan_guarded(const Protection& protection) {
    const Areas& areas = workspace_.areas();
    const auto host_of = [&](const std::string& path) { return host_name(areas.git_folders().relocate(path)); };
    std::map<std::string, bool> seen;
    const auto look = [&](const std::string& path) -> std::optional<FileInfo> {
      const auto status = workspace_.stat(path);
      if (status && status->kind == FileKind::symlink) {
        throw SandboxUnavailableError(concat({"Docker cannot protect a path that leads through the symbolic link '",
                                              printable(path), "'. Name the link's target in the manifest instead"}));
      }
      seen[path] = !status || status->kind == FileKind::directory;
      // Another sandbox may have made it, and must not remove it while this one needs it.
      if (const auto host = host_of(path); host && status && is_placeholder(*status)) {
        hold(path, *host, Placeholders::protected_mode);
      }
      return status;
    };
    const auto make = [&](const std::string& path, bool is_protected) {
      if (!areas.commands_can_write(path)) return false;
      const std::uint32_t mode = is_protected ? Placeholders::protected_mode : Placeholders::parent_mode;
      if (const auto host = host_of(path); !host || !hold(path, *host, mode)) {
        const NewEntry folder{.path = path, .kind = NewEntry::Kind::directory, .mode = mode};
        workspace_.write({&folder, 1});
      }
      if (is_protected) placeholders_.push_back(path);
      return true;
    };
    for (const auto& guard : plan_guards(protection, look, make)) {
      places_.guarded[guard.first] = seen.at(guard.first);
      if (const auto host = host_of(guard.first)) watch(*host);
    }
  }

  Workspace& workspace_;
  const ManifestSpec& manifest_;
  const std::span<const HostPath> host_paths_;
  PathPolicy mounted_;
  std::vector<std::string> withheld_;
  bool planned_ = false;
  MountPlaces places_;
  /// Empty folders stand in for protected paths that do not exist, since a mount needs a place. File calls do not see
  /// them.
  std::vector<std::string> placeholders_;
  Placeholders held_;                                           // The placeholders in the host's folders.
  std::map<std::string, Fd> on_host_;                           // What is mounted or covered there, by host path.
  std::map<std::string, std::optional<std::uint64_t>> copies_;  // The inodes of folders that have host paths.
};

}  // namespace paddock::detail::docker
