#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include <paddock/detail/backends/docker/command_mounts.hpp>
#include <paddock/detail/backends/docker/workspace.hpp>
#include <paddock/detail/backends/isolated/policy_mounts.hpp>
#include <paddock/detail/backends/placeholders.hpp>
#include <paddock/detail/platform/fd.hpp>
#include <paddock/detail/platform/mount.hpp>
#include <paddock/detail/sandbox/permissions.hpp>
#include <paddock/detail/sandbox/session_paths.hpp>

namespace paddock::detail::docker {

/// The path policy, the users' rights, git folders and host paths as mounts. Any thread may call `is_placeholder`, and
/// one at a time the rest.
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

  /// Empty if a volume holds it.
  [[nodiscard]] std::optional<std::string> host_name(const std::string& stored) const {
    const Areas::Area& area = workspace_.areas().holding(stored);
    if (area.is_volume) return std::nullopt;
    return join_path(area.source, relative_path(stored, area.path));
  }

  /// Keeping it open keeps a new file from getting its inode number.
  std::optional<MountedFile> watch(const std::string& host) {
    return describe_mounted(on_host_[host] = open_host_entry(host));
  }

  std::optional<std::uint64_t> folder_inode(const std::string& path) {
    try {
      const auto status = workspace_.stat(path);
      return status && status->kind == FileKind::directory ? std::optional(status->inode) : std::nullopt;
    } catch (const PathError&) {
      return std::nullopt;  // it lies beyond a link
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
  Placeholders held_;                                           // those in the host's folders
  std::map<std::string, Fd> on_host_;                           // what is mounted or covered there, by host path
  std::map<std::string, std::optional<std::uint64_t>> copies_;  // the inodes of folders that have host paths
};

}  // namespace paddock::detail::docker
