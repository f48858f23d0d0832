#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <paddock/detail/sandbox/permissions.hpp>
#include <paddock/sandbox/driver.hpp>
#include <paddock/sandbox/manifest_spec.hpp>
#include <paddock/sandbox/session_paths.hpp>

namespace paddock::detail {

/// A path policy, resolved through the symlinks that are in the workspace now.
struct Protection {
  PathPolicy targets{};              ///< The subtrees that the policy's paths lead to.
  std::vector<std::string> links{};  ///< The symlinks on the way there, which must stay as they are.
};

/// Turns paths as commands see them into a driver's paths, and applies the manifest's rules to them. The driver follows
/// no symlink, so one that appears after a path was checked makes the call fail.
class SessionPaths {
 public:
  SessionPaths(SessionDriver& driver, const ManifestSpec& manifest) : driver_(driver), manifest_(manifest) {
    for (const auto& entry : manifest.entries) {
      if (std::holds_alternative<source::Mount>(entry.source)) mounts_.push_back(&entry);
    }
  }

  /// `path` starts at `cwd`, itself a driver's path. Throws PathError unless the policy and `rights` allow `access`
  /// where it leads.
  [[nodiscard]] std::string resolve(std::string_view cwd, std::string_view path, Access access, Symlinks last,
                                    const Rights& rights) const {
    ResolvedPath resolved = follow(cwd, path, last);
    const Protection protected_now = protection();
    const PathPolicy rules = policy(protected_now);
    for (const auto& link : resolved.links) {
      if (link.starts_with('/')) continue;
      rules.check_read(link);
      rights.check_read(link);
    }
    if (!resolved.end) {
      const std::string_view how = resolved.links.empty() ? "is" : "leads through a symbolic link to a place";
      refuse_path(path, concat({how, " outside the workspace, ", driver_.identity().root}));
    }

    const std::string& end = *resolved.end;
    if (end.starts_with('/')) {
      const PathGrant& grant = *grant_holding(end);
      if (access != Access::read && !grant.writable) refuse_path(path, "cannot be changed: it is granted read-only");
      const auto is_removed_too = [&](const PathGrant& other) { return is_within(other.path.native(), end); };
      if (access == Access::remove && std::ranges::any_of(manifest_.grants, is_removed_too)) {
        refuse_path(path, "cannot be removed: it is a grant, or holds one");
      }
      const auto is_inside = [&](const HostPath& folder) { return is_within(folder.host, end); };
      if (access == Access::remove && std::ranges::any_of(driver_.identity().host_paths, is_inside)) {
        refuse_path(path, "cannot be removed: it holds the host folder of a part of the workspace");
      }
      return end;
    }

    rules.check_read(end);
    rights.check_read(end);
    if (access == Access::read) return end;
    rules.check_write(end);
    rights.check_write(end);
    check_mounts(end, access);
    if (access == Access::remove) {
      if (end == ".") refuse_path(path, "cannot be removed: it is the workspace's root");
      rules.check_remove(end);
      rights.check_remove(end);
      for (const auto& link : protected_now.links) {
        if (is_within(link, end)) refuse_path(path, "cannot be removed: a protected path leads through it");
      }
    }
    return end;
  }

  /// Like `resolve`, but purely lexical: it follows no symlink and applies no policy.
  [[nodiscard]] std::string join(std::string_view cwd, std::string_view path) const {
    auto end = follow(cwd, path, std::nullopt).end;
    if (!end) refuse_path(path, "is outside the workspace, " + driver_.identity().root);
    return *std::move(end);
  }

  [[nodiscard]] Protection protection() const {
    Protection found;
    const auto add = [&](const std::vector<std::string>& paths, std::vector<std::string>& targets) {
      for (const auto& path : paths) {
        ResolvedPath resolved;
        try {
          resolved = follow(".", path, Symlinks::follow);
        } catch (const PathError&) {
          resolved.links = {path};  // one bad path, such as a symlink loop, must not break every call
        }
        const bool inside = resolved.end && !resolved.end->starts_with('/');
        if (inside && (resolved.end == path || !is_within(path, *resolved.end))) targets.push_back(*resolved.end);
        for (auto& link : resolved.links) {
          if (!link.starts_with('/')) found.links.push_back(std::move(link));
        }
      }
    };
    add(manifest_.policy.read_only, found.targets.read_only);
    add(manifest_.policy.denied, found.targets.denied);
    return found;
  }

  /// Returns the manifest's policy, extended with the targets of its symlinks.
  [[nodiscard]] PathPolicy policy(const Protection& protection) const {
    PathPolicy policy = manifest_.policy;
    const PathPolicy& more = protection.targets;
    policy.read_only.insert(policy.read_only.end(), more.read_only.begin(), more.read_only.end());
    policy.denied.insert(policy.denied.end(), more.denied.begin(), more.denied.end());
    return policy;
  }

 private:
  struct ResolvedPath {
    std::optional<std::string> end{};  ///< Empty if it is out of bounds.
    std::vector<std::string> links{};
  };

  /// If `last` is empty, no file is examined. Otherwise the driver is called once for each run of components between
  /// symlinks and `..`.
  [[nodiscard]] ResolvedPath follow(std::string_view cwd, std::string_view path, std::optional<Symlinks> last) const {
    if (path.empty() || path.size() > limits::path_bytes || path.find('\0') != std::string_view::npos) {
      (void)normal_path(path.starts_with('/') ? concat({".", path}) : path);  // throws with the specific reason
    }
    ResolvedPath resolved;
    std::string pending = path.starts_with('/') ? std::string(path) : concat({absolute(cwd), "/", path});
    std::string here;  // absolute, and empty for "/"
    for (std::string_view rest = pending;;) {
      auto name = pop_name(rest);
      for (; !name.empty() && name != ".."; name = pop_name(rest)) here.append("/").append(name);

      resolved.end = locate(here);
      std::optional<FileInfo> link;
      if (last && resolved.end && *resolved.end != ".") {
        const bool granted = resolved.end->starts_with('/');
        (void)normal_path(std::string_view(*resolved.end).substr(granted ? 1 : 0));  // checks the limits
        link = driver_.first_symlink(*resolved.end, granted ? grant_holding(here)->path.native().size() : 0);
      }
      if (link && name.empty() && last == Symlinks::no_follow && link->path == resolved.end) return resolved;

      if (link) {
        if (resolved.links.size() == limits::symlinks_per_path)
          refuse_path(path, "leads through too many symbolic links");
        resolved.links.push_back(link->path);
        // A relative target starts from the link's folder, under the name by which it was reached.
        const std::string_view beyond = std::string_view(*resolved.end).substr(link->path.size());
        std::string at = here.substr(0, here.size() - std::min(here.size(), beyond.size()));
        if (!here.ends_with(beyond) || locate(at) != link->path) at = absolute(link->path);
        pending = concat({link->target, beyond, "/", name, "/", rest});
        rest = pending;
        here = link->target.starts_with('/') ? "" : at.substr(0, at.rfind('/'));
      } else if (name.empty()) {
        return resolved;
      } else if (!here.empty()) {
        here.resize(here.rfind('/'));
      }
    }
  }

  [[nodiscard]] std::string absolute(std::string_view path) const {
    return path.starts_with('/') ? std::string(path) : join_path(driver_.identity().root, path);
  }

  [[nodiscard]] std::optional<std::string> locate(const std::string& absolute) const {
    const std::string& root = driver_.identity().root;
    if (is_within(absolute, root)) return std::string(relative_path(absolute, root));
    // A host path covers what a grant of a folder above it would show.
    for (const HostPath& folder : driver_.identity().host_paths) {
      if (is_within(absolute, folder.host)) return join_path(folder.path, relative_path(absolute, folder.host));
    }
    if (grant_holding(absolute) != nullptr) return absolute;
    return std::nullopt;
  }

  [[nodiscard]] const PathGrant* grant_holding(std::string_view absolute) const {
    const PathGrant* innermost = nullptr;
    for (const auto& grant : manifest_.grants) {
      const bool inner = innermost == nullptr || is_within(grant.path.native(), innermost->path.native());
      if (inner && is_within(absolute, grant.path.native())) innermost = &grant;
    }
    return innermost;
  }

  void check_mounts(const std::string& path, Access access) const {
    const Entry* innermost = nullptr;
    for (const Entry* mount : mounts_) {
      if (is_within(path, mount->path)) innermost = mount;
      if (access == Access::remove && is_within(mount->path, path)) {
        refuse_path(path, concat({"cannot be removed: '", mount->path, "' is a mount"}));
      }
    }
    if (innermost != nullptr && !std::get<source::Mount>(innermost->source).writable) {
      refuse_path(path, concat({"cannot be changed: the mount '", innermost->path, "' is read-only"}));
    }
  }

  SessionDriver& driver_;
  const ManifestSpec& manifest_;
  std::vector<const Entry*> mounts_;  // outer ones first
};

}  // namespace paddock::detail
