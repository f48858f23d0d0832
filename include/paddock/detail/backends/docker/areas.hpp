#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <paddock/detail/backends/docker/file_view.hpp>
#include <paddock/detail/backends/egress/egress_proxy.hpp>
#include <paddock/detail/backends/egress/trust_files.hpp>
#include <paddock/detail/backends/git_folders.hpp>
#include <paddock/detail/backends/host_paths.hpp>
#include <paddock/detail/backends/local/local_driver.hpp>
#include <paddock/detail/core/ranges.hpp>
#include <paddock/detail/platform/files.hpp>
#include <paddock/sandbox/manifest_spec.hpp>

// What a sandbox's containers are given: its volumes, mounts and grants, and its users' accounts. The users share one
// user id. Each has a container of its own, whose mounts give it its rights, its home folder and its name.
namespace paddock::detail::docker {

struct Owner {
  std::uint32_t user = 0;
  std::uint32_t group = 0;

  [[nodiscard]] std::string text() const { return concat({std::to_string(user), ":", std::to_string(group)}); }
};

/// The manifest's users, and the default user.
inline std::vector<std::string> users_of(const ManifestSpec& manifest) {
  std::vector<std::string> users = manifest.users;
  users.emplace_back(default_user);
  return users;
}

inline std::string home_of(std::string_view user) { return concat({"/home/", user}); }

/// The numeric id of the manifest's group at this index.
inline std::string group_id(std::size_t index) { return std::to_string(60'000 + index); }

inline std::vector<std::string> group_ids_of(const ManifestSpec& manifest, const std::string& user) {
  std::vector<std::string> ids;
  for (const auto& [index, group] : ranges::views::enumerate(manifest.groups)) {
    if (std::ranges::count(group.users, user) != 0) ids.push_back(group_id(index));
  }
  return ids;
}

/// Makes `passwd-USER`, `group-USER` and `home-USER` in the working folder. The image's own accounts come second.
inline std::string accounts_script(const ManifestSpec& manifest, Owner owner) {
  std::string groups;
  for (const auto& [index, group] : ranges::views::enumerate(manifest.groups)) {
    groups += word(concat({group.name, ":x:", group_id(index), ":"}));
  }
  std::string script = concat({"owner=", owner.text(), R"sh(
    hand_over() { [ "$(stat -c %u:%g "$1")" = $owner ] || chown -hR $owner "$@"; }
    login_shell=$(command -v bash) || login_shell=/bin/sh
    account() {
      { echo "$1:x:$owner::$2:$login_shell"; cat /etc/passwd || :; } >"passwd-$1" 2>/dev/null
      { printf '%s\n' "$1:x:${owner#*:}:")sh",
                               groups, R"sh(; cat /etc/group || :; } >"group-$1" 2>/dev/null
      mkdir -p "home-$1"; hand_over "home-$1"
    })sh"});
  for (const auto& user : users_of(manifest)) script += concat({"\naccount", word(user), word(home_of(user))});
  return script;
}

/// Writes the plan's trust files into the private volume. The bundle gets the image's own authorities too.
inline std::string trust_script(const EgressPlan& egress) {
  if (egress.trust_files.empty()) return {};
  constexpr std::size_t argument_bytes = 64 * limits::kib;  // In some shells, `printf` is a program.
  const std::string folder = join_path(private_view, base_name(trust_folder));
  std::string script = concat({"\nmkdir -p", word(folder)});
  for (const auto& [name, content] : egress.trust_files) {
    script += "\n{";
    for (std::size_t at = 0; at < content.size(); at += argument_bytes) {
      script += concat({" printf %s", word(content.substr(at, argument_bytes)), ";"});
    }
    if (name == bundle_file_name) {
      script += " for own in";
      for (const char* path : system_bundle_paths) script += word(path);
      script += R"sh(; do if [ -f "$own" ]; then cat "$own"; break; fi; done;)sh";
    }
    script += concat({" } >", word(join_path(folder, name))});
  }
  return script;
}

inline constexpr std::string_view workspace_root = "/workspace";

// The files container has the workspace a second time, with nothing mounted in it.
inline constexpr std::string_view bare_workspace_view = "/.v";

// The folder of the private volume that holds the git folders.
inline constexpr std::string_view git_store = base_name(git_folders_root);

/// A sandbox's workspace volume, mounts, git folders and grants. Its paths are a driver's, with those in git folders
/// relocated: the files container cannot mount a folder over a `.git` that is a file.
class Areas {
 public:
  struct Area {
    std::string path;    ///< The path that the driver uses.
    std::string source;  ///< The path on the engine's machine.
    bool writable = true;
    bool is_file = false;
    bool is_volume = false;
    os::FileId identity{};
  };

  /// Throws UserError for a mount or grant that cannot be given.
  Areas(const Engine& engine, std::string sandbox, const ManifestSpec& manifest)
      : sandbox_(std::move(sandbox)), git_folders_(manifest) {
    for (const auto& area : open_host_areas(manifest)) {
      if (!engine.is_local()) {
        throw UserError(concat({"cannot mount or grant '", printable(area.host.native()), "': the Docker engine at ",
                                engine.shown(), " may be on another machine. Copy it with local_dir instead"}));
      }
      if (area.path.starts_with('/')) check_grant_path(area.path, manifest);
      areas_.push_back(
          {git_folders_.relocate(area.path), area.host, area.writable, area.is_file, false, identity_of(area.host)});
    }
    for (const Area& inner : areas_) check_not_nested(inner);
    if (areas_.empty() || areas_.front().path != ".") areas_.insert(areas_.begin(), {".", "", true, false, true});
    if (!git_folders_.all().empty()) {
      areas_.insert(areas_.begin() + 1, {std::string(git_folders_root), "", true, false, true});
    }
  }

  /// An area comes before those inside it.
  [[nodiscard]] const std::vector<Area>& all() const { return areas_; }

  [[nodiscard]] const OwnGitFolders& git_folders() const { return git_folders_; }

  /// Returns the innermost area that contains `path`, or null.
  [[nodiscard]] const Area* find(std::string_view path) const {
    const auto found =
        std::find_if(areas_.rbegin(), areas_.rend(), [&](const Area& area) { return holds(area.path, path); });
    return found == areas_.rend() ? nullptr : &*found;
  }

  [[nodiscard]] const Area& holding(std::string_view path) const {
    const Area* found = find(path);
    if (found == nullptr || path.find('\0') != std::string_view::npos ||
        ascii::contains(concat({"/", path, "/"}), "/../")) {
      refuse_path(path, "is outside the workspace");
    }
    return *found;
  }

  /// `path` must not have been relocated.
  [[nodiscard]] bool commands_can_write(const std::string& path) const {
    const Area& area = holding(git_folders_.relocate(path));
    return area.path == git_folders_root ? git_folders_.holding(path)->writable : area.writable;
  }

  /// Throws if a source has been replaced. The engine resolves its path again, following symlinks, for every upload and
  /// every container.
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
  [[nodiscard]] bool exposes(const std::filesystem::path& host_path) const {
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
    for (const Area& area : areas_) {
      mounts.push_back(area.path == git_folders_root
                           ? volume_mount({sandbox_, "private"}, container_path(parent_path(git_folders_root)))
                           : mount(area, area.path, container_path(area.path), area.writable));
    }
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

  /// Mounts `path`, which is in `area`.
  [[nodiscard]] Json mount(const Area& area, const std::string& path, std::string_view target, bool writable) const {
    if (area.is_volume && path == ".") return volume_mount({sandbox_, "workspace"}, target, writable);
    const std::string_view inner = relative_path(path, area.path);
    if (area.path == git_folders_root) return private_mount(join_path(git_store, inner), target, writable);
    return bind_mount(join_path(area.source, inner), target, writable);
  }

  [[nodiscard]] Json private_mount(std::string_view name, std::string_view target, bool writable) const {
    return bind_mount(join_path(private_source_, name), target, writable);
  }

  /// Fills the private volume, and gives the workspace volume to its owner.
  [[nodiscard]] std::string setup_script(const ManifestSpec& manifest, Owner owner) const {
    std::string script = concat({"set -e; cd ", private_view,
                                 "; mkdir -p empty shut-folder; : >shut-file; chmod 000 shut-folder shut-file\n",
                                 "[ -e withheld-file ] || : >withheld-file; chmod 444 withheld-file\n",
                                 accounts_script(manifest, owner), "\nhand_over ", bare_workspace_view});
    for (const OwnGitFolder& git : git_folders_.all()) {
      const std::string folder = word(join_path(git_store, git.name));
      const std::string gitfile = word(join_path(git_store, git.gitfile_name()));
      script += concat({"\nmkdir -p", folder, "; printf %s", word(git.gitfile_content()), " >", gitfile,
                        "; chown $owner", gitfile, "; hand_over", folder});
    }
    return script;
  }

 private:
  static os::FileId identity_of(const std::string& source) {
    return os::link_status(source).value_or(os::FileStatus()).id();
  }

  void check_not_nested(const Area& inner) const {
    for (const Area& outer : areas_) {
      if (!outer.writable || inner.source == outer.source || !is_within(inner.source, outer.source)) continue;
      throw UserError(concat({"Docker cannot mount or grant '", printable(inner.source), "' beside the writable '",
                              printable(outer.source), "' that holds it: a command could put a link in its place"}));
    }
  }

  std::string sandbox_;
  OwnGitFolders git_folders_;
  std::vector<Area> areas_;
  std::string private_source_;
};

}  // namespace paddock::detail::docker
