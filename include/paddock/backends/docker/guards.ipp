#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <paddock/backends/docker/workspace.ipp>
#include <paddock/backends/policy_mounts.hpp>
#include <paddock/sandbox/permissions.hpp>

namespace paddock::detail::docker {

/// The path policy and the users' rights as mounts. Any thread may call `is_placeholder`, and one at a time the rest.
///
/// The engine would follow a link in a mount's source, on its own machine. So a path that one user's container mounts
/// is mounted in all, where no command can then move it while another container starts.
class GuardPlan {
 public:
  GuardPlan(Workspace& workspace, const ManifestSpec& manifest)
      : workspace_(workspace), manifest_(manifest), mounted_(manifest.policy) {
    for (const auto& user : users_of(manifest)) {
      for (const Rights rights(manifest, user); const auto& change : rights.changes()) {
        if (change.first != ".") mounted_.read_only.push_back(change.first);
      }
    }
  }

  [[nodiscard]] bool is_placeholder(const FileInfo& info) const {
    const auto names_it = [&](const auto& paths) { return std::ranges::find(paths, info.path) != paths.end(); };
    return info.kind == FileKind::directory && info.mode == placeholder_mode &&
           (names_it(mounted_.read_only) || names_it(mounted_.denied));
  }

  /// Whether a file call would take away a mount's place, so that commands must start afresh.
  [[nodiscard]] bool is_upset_by(const std::string& path, bool replaces) const {
    const auto loses = [&](const auto& guard) { return replaces && Areas::holds(path, guard.first); };
    const auto fills = [&](const std::string& placeholder) { return Areas::holds(placeholder, path); };
    return std::ranges::any_of(is_folder_, loses) || std::ranges::any_of(placeholders_, fills);
  }

  /// The first call since `clear` makes places for the mounts, and no command may be running then.
  Json mounts_for(const std::string& user) {
    if (!planned_) plan();
    planned_ = true;
    return workspace_.areas().mounts_for_commands(manifest_, user, is_folder_);
  }

  /// No command may be running.
  void clear() {
    planned_ = false;
    is_folder_.clear();
    placeholders_.clear();
    for (const auto* paths : {&mounted_.read_only, &mounted_.denied}) {
      for (const auto& path : *paths) {
        ignoring_errors([&] {
          if (const auto status = workspace_.files().stat(path); status && is_placeholder(*status))
            workspace_.remove(path, false);
        });
      }
    }
  }

 private:
  /// An empty folder of this mode stands in for a protected path that does not exist, since a mount needs a place.
  /// File calls do not see it.
  static constexpr std::uint32_t placeholder_mode = 01555;

  void plan() {
    std::map<std::string, bool> seen;
    const auto look = [&](const std::string& path) -> std::optional<FileInfo> {
      const auto status = workspace_.files().stat(path);
      if (status && status->kind == FileKind::symlink) {
        throw SandboxUnavailableError(concat({"Docker cannot protect a path that leads through the symbolic link '",
                                              printable(path), "'. Name the link's target in the manifest instead"}));
      }
      seen[path] = !status || status->kind == FileKind::directory;
      return status;
    };
    const auto make = [&](const std::string& path, bool is_protected) {
      if (!workspace_.areas().holding(path).writable) return false;
      const NewEntry folder{
          .path = path, .kind = NewEntry::Kind::directory, .mode = is_protected ? placeholder_mode : 0755};
      workspace_.write({&folder, 1});
      if (is_protected) placeholders_.push_back(path);
      return true;
    };
    for (const auto& guard : plan_guards({.targets = mounted_}, look, make))
      is_folder_[guard.first] = seen.at(guard.first);
  }

  Workspace& workspace_;
  const ManifestSpec& manifest_;
  PathPolicy mounted_;
  bool planned_ = false;
  std::map<std::string, bool> is_folder_;  // of each path that is mounted
  std::vector<std::string> placeholders_;
};

}  // namespace paddock::detail::docker
