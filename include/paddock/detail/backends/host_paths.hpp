#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include <paddock/core/text.hpp>
#include <paddock/detail/sandbox/sandbox_folders.hpp>
#include <paddock/sandbox/driver.hpp>
#include <paddock/sandbox/manifest_spec.hpp>

// Which copied and mounted folders commands also see at their host paths.
namespace paddock::detail {

/// The names that a backend can mount at.
enum class MountNames : std::uint8_t { any, utf8 };

/// The copies and mounts, with outer host folders first.
inline std::vector<HostPath> host_folders_of(const ManifestSpec& manifest) {
  std::vector<HostPath> folders;
  for (const Entry& entry : manifest.entries) {
    const auto* copy = std::get_if<source::LocalDir>(&entry.source);
    const auto* mount = std::get_if<source::Mount>(&entry.source);
    if (copy == nullptr && (mount == nullptr || mount->cloud || mount->from_cloud)) continue;
    const std::filesystem::path& named = copy != nullptr ? copy->host : mount->host;
    std::error_code error;
    std::string host = std::filesystem::weakly_canonical(std::filesystem::absolute(named), error);
    if (error) host = std::filesystem::absolute(named).lexically_normal();
    if (host.size() > 1 && host.ends_with('/')) host.pop_back();
    folders.push_back({entry.path, std::move(host)});
  }
  std::ranges::sort(folders, {}, &HostPath::host);
  return folders;
}

/// Returns the sandbox's own folder that a mount at `host` would hide or change, if any.
inline std::optional<std::string> sandbox_folder_at(const std::string& host, const ManifestSpec& manifest,
                                                    std::string_view root) {
  if (host == "/") return host;
  if (is_within(host, root)) return std::string(root);
  for (const std::string_view whole : sandbox_system_folders) {
    if (is_within(host, whole) || is_within(whole, host)) return std::string(whole);
  }
  // A project may lie inside one of these.
  std::vector<std::string> tops{"/tmp",
                                "/var/tmp",
                                "/usr/include",
                                "/usr/libexec",
                                "/usr/local/bin",
                                "/usr/local/lib",
                                "/usr/local/sbin",
                                "/usr/share",
                                sandbox_home(default_user)};
  for (const std::string& user : manifest.users) tops.push_back(sandbox_home(user));
  const auto hidden = std::ranges::find_if(tops, [&](const std::string& top) { return is_within(top, host); });
  return hidden == tops.end() ? std::nullopt : std::optional(*hidden);
}

/// Returns the reason why a grant prevents a mount at `host`, if one does.
inline std::optional<std::string> grant_conflict(const std::string& host, const ManifestSpec& manifest) {
  for (const PathGrant& grant : manifest.grants) {
    const std::string& granted = grant.path.native();
    if (is_within(granted, host)) return concat({"the grant of '", printable(granted), "' takes precedence"});
    std::error_code error;
    if (is_within(host, granted) && !std::filesystem::is_directory(host, error)) {
      return concat({"the folder no longer exists, and cannot be made in the grant of '", printable(granted), "'"});
    }
  }
  return std::nullopt;
}

/// Whether `outer`, which holds the host folder of `inner`, has it at the place where the workspace has it.
inline bool agrees_with_outer(const HostPath& inner, const HostPath& outer) {
  return outer.host != "/" && inner.path == join_path(outer.path, relative_path(inner.host, outer.host));
}

/// Returns the reason if a host folder would correspond to two places in the workspace.
inline std::optional<std::string> entry_conflict(const HostPath& folder, std::span<const HostPath> all) {
  for (const HostPath& other : all) {
    if (&other == &folder || !is_within(folder.host, other.host) || agrees_with_outer(folder, other)) continue;
    return concat({other.host == folder.host ? "the same folder is also in the workspace as '"
                                             : "it lies within the folder that is in the workspace as '",
                   printable(other.path), "'"});
  }
  return std::nullopt;
}

/// Fills `host_paths`, `starts_at_host_paths` and `warnings`. No host path that it chooses lies within another.
inline void plan_host_paths(const ManifestSpec& manifest, HostPaths mode, MountNames names,
                            SessionDriver::Identity& identity) {
  if (mode == HostPaths::hidden) return;
  identity.starts_at_host_paths = mode == HostPaths::preferred;
  const std::vector<HostPath> folders = host_folders_of(manifest);
  for (const HostPath& folder : folders) {
    const std::string in_workspace = join_path(identity.root, folder.path);
    const auto shows_it = [&](const HostPath& outer) {
      return is_within(folder.host, outer.host) && agrees_with_outer(folder, outer);
    };
    if (folder.host == in_workspace || std::ranges::any_of(identity.host_paths, shows_it)) continue;

    std::optional<std::string> cause = entry_conflict(folder, folders);
    if (!cause) cause = grant_conflict(folder.host, manifest);
    if (const auto own = sandbox_folder_at(folder.host, manifest, identity.root)) {
      cause = "the sandbox needs its own " + *own;
    }
    if (names == MountNames::utf8 && (to_utf8(folder.host) != folder.host || to_utf8(folder.path) != folder.path)) {
      cause = "the name is not UTF-8";
    }
    if (!cause) {
      identity.host_paths.push_back(folder);
      continue;
    }
    identity.warnings.push_back(concat({"Commands see ", printable(in_workspace), " only there, not at its host path '",
                                        printable(folder.host), "': ", *cause, "."}));
  }
}

/// Throws UserError if a grant of `path` would overlap a folder that the sandbox needs for itself.
inline void check_grant_path(std::string_view path, const ManifestSpec& manifest) {
  std::vector<std::string> own_folders{std::string(sandbox_workspace), sandbox_home(default_user), "/proc",
                                       "/.paddock"};
  for (const std::string& user : manifest.users) own_folders.push_back(sandbox_home(user));
  for (const std::string& own : own_folders) {
    if (!is_within(path, own) && !is_within(own, path)) continue;
    throw UserError(concat({"cannot grant '", printable(path), "': the sandbox has its own ", own,
                            ". Mount the folder inside the workspace instead"}));
  }
}

/// The innermost of `folders` that holds a driver's path, else null.
inline const HostPath* host_path_holding(std::span<const HostPath> folders, std::string_view path) {
  const HostPath* innermost = nullptr;
  for (const HostPath& folder : folders) {
    const bool is_inner = innermost == nullptr || is_within(folder.path, innermost->path);
    if (is_inner && !path.starts_with('/') && is_within(path, folder.path)) innermost = &folder;
  }
  return innermost;
}

/// Whether a driver's path, which is then in a grant, is one at which commands see the workspace instead.
inline bool is_host_path(std::span<const HostPath> folders, std::string_view path) {
  return path.starts_with('/') && std::ranges::find(folders, path, &HostPath::host) != folders.end();
}

/// Returns every prefix of `path` that ends at a component: `/a`, `/a/b`, and so on.
inline std::vector<std::string> path_prefixes(std::string_view path) {
  std::vector<std::string> prefixes;
  for (std::size_t end = 0; end < path.size();) {
    end = std::min(path.find('/', end + 1), path.size());
    prefixes.emplace_back(path.substr(0, end));
  }
  return prefixes;
}

}  // namespace paddock::detail
