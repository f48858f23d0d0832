#pragma once

#include <paddock/detail/workspace/credentials/mounted_credentials.hpp>

#include <algorithm>
#include <atomic>
#include <map>
#include <mutex>
#include <optional>
#include <system_error>

#include <paddock/detail/workspace/credentials/mount_scanner.hpp>
#include <paddock/detail/workspace/credentials/stubs.hpp>
#include <paddock/detail/workspace/git/withheld_objects.hpp>

namespace paddock::detail {

/// Scans all the mounts of one sandbox. Paths are relative to the workspace. Thread-safe.
class MountedCredentials {
 public:
  /// Returns whether there is any mount.
  bool search(ManifestSpec& manifest, const std::stop_token& stop) {
    for (const Entry& entry : manifest.entries) {
      const auto* mount = std::get_if<source::Mount>(&entry.source);
      const auto host = mount != nullptr && !mount->cloud ? real_path_or_empty(mount->host) : std::filesystem::path();
      if (!is_directory(host)) continue;  // the backend says what is wrong with a mount that is not there
      Subtrees exempt;
      for (const auto* paths : {&manifest.revealed, &manifest.policy.denied}) {
        for (const std::string& path : *paths) exempt.add(path);
      }
      for (const Entry& inner : manifest.entries) {
        if (inner.path != entry.path && is_within(inner.path, entry.path)) exempt.add(inner.path);
      }
      const auto is_exempt = [exempt, at = entry.path](const std::string& path) {
        return exempt.hold(join_path(at, path));
      };
      mounts_.try_emplace(entry.path, host, mount->writable, is_exempt);
    }
    if (mounts_.empty()) return false;
    deny_uncovered_repositories(manifest, scan(ChangeAuthor::user, stop));
    return true;
  }

  /// Returns what is withheld.
  std::vector<std::string> scan(ChangeAuthor author, const std::stop_token& stop = {}) {
    const std::lock_guard lock(mutex_);
    if (author == ChangeAuthor::undecided && active_calls == 0) author = ChangeAuthor::user;
    std::vector<std::string> paths;
    try {
      for (auto& [at, mount] : mounts_) {
        mount.scan(author, stop);
        for (const std::string& path : mount.withheld()) paths.push_back(join_path(at, path));
      }
      if (author == ChangeAuthor::agent) save_agent_files();
    } catch (const std::system_error& error) {
      throw SandboxError(concat({"cannot search a mounted folder for credential files: ", error.what()}));
    }
    std::ranges::sort(paths, PathOrder{});
    return paths;
  }

  void adopt(const Tree& earlier) {
    const std::lock_guard lock(mutex_);
    for (auto& [at, mount] : mounts_) {
      for (const std::string& path : mount.withheld()) {
        if (const TreeEntry* entry = find_entry(earlier, join_path(at, path))) mount.adopt(path, *entry);
      }
    }
    save_agent_files();
  }

  /// Loads the list of the agent's files that an earlier process saved in `file`, and saves later updates there.
  void load_agent_files(std::filesystem::path file) {
    const std::string saved = read_small_file(file, limits::file_read_bytes);
    record_ = std::move(file);
    Tree earlier;
    for (auto row : split_records(saved, '\0')) {
      const auto size = ascii::number<std::uint64_t>(ascii::take_until(row, " "));
      const auto time = ascii::number<std::int64_t>(ascii::take_until(row, " "));
      if (size && time) earlier.push_back({.path = std::string(row), .mtime_ns = *time, .size = *size});
    }
    std::ranges::sort(earlier, PathOrder{}, &TreeEntry::path);
    adopt(earlier);
  }

  std::atomic<int> active_calls = 0;  ///< How many commands and file calls are under way.

  std::mutex covering;  ///< Guards `covered`. A finishing command never waits for it.
  /// The files that are hidden from commands. Unset before the first command.
  std::optional<std::vector<std::string>> covered;

 private:
  void save_agent_files() {
    std::string rows;
    for (const auto& [at, mount] : mounts_) {
      for (const TreeEntry& file : mount.own()) {
        rows += concat({std::to_string(file.size), " ", std::to_string(file.mtime_ns), " ", join_path(at, file.path)});
        rows += '\0';
      }
    }
    // The folder is gone once the sandbox has closed.
    if (rows == saved_ || !host::is_folder(record_.parent_path())) return;
    write_small_file(record_, rows);
    saved_ = std::move(rows);
  }

  /// Denies a `.git` that is not replaced and may hold credentials. Commands would otherwise see it as it is on the
  /// host, including its stashes and everything that was ever staged.
  void deny_uncovered_repositories(ManifestSpec& manifest, const std::vector<std::string>& withheld) const {
    for (const auto& [at, mount] : mounts_) {
      for (const std::string& inner : mount.git_entries()) {
        const std::string path = join_path(at, inner);
        if (std::ranges::count(manifest.git_folders, path) != 0 || !manifest.policy.can_read(path)) continue;
        const auto is_inside = [&](const std::string& file) { return is_within(file, parent_path(path)); };
        const auto host = repository_at((mount.folder() / inner).parent_path());
        const bool is_suspect = std::ranges::any_of(withheld, is_inside) ||
                                (host && has_stash(*host) && !is_revealed(manifest, parent_path(path)));
        if (is_suspect) manifest.policy.denied.push_back(path);
      }
    }
  }

  std::mutex mutex_;
  std::map<std::string, MountScanner> mounts_;

  std::filesystem::path record_;
  std::string saved_;
};

inline std::shared_ptr<MountedCredentials> mounted_credentials(const Session& session) {
  return has(session.features(), Feature::mounts) ? workspace_of(session)->mounted_credentials : nullptr;
}

inline void withhold_in_backend(const Session& session, const std::vector<std::string>& paths) {
  if (paths.size() > limits::withheld_mounted_files) {
    throw SandboxUnavailableError(
        concat({"the mounted folders hold more than ", std::to_string(limits::withheld_mounted_files),
                " credential files, such as '", printable(paths.back()), "'. Reveal their folder, or copy it"}));
  }
  session.driver().withhold(paths);
}

PADDOCK_INLINE std::shared_ptr<MountedCredentials> plan_mounted_credentials(ManifestSpec& manifest,
                                                                            const std::stop_token& stop) {
  auto plan = std::make_shared<MountedCredentials>();
  return plan->search(manifest, stop) ? std::move(plan) : nullptr;
}

PADDOCK_INLINE void begin_mounted_credentials(const Session& session, std::shared_ptr<MountedCredentials> plan) {
  if (!plan) return;
  plan->load_agent_files(session.driver().identity().private_folder / "own-credential-files");
  withhold_in_backend(session, plan->scan(ChangeAuthor::user));
  workspace_of(session)->mounted_credentials = std::move(plan);
}

PADDOCK_INLINE std::vector<std::string> withheld_in_mounts(const Session& session) {
  const auto plan = mounted_credentials(session);
  return plan ? plan->scan(ChangeAuthor::undecided) : std::vector<std::string>();
}

PADDOCK_INLINE std::string withheld_files_notice(const Session& session) {
  const auto plan = mounted_credentials(session);
  if (!plan) return {};
  const std::lock_guard lock(plan->covering);
  const auto paths = new_to_model(session, plan->covered.value_or(std::vector<std::string>()));
  return paths.empty() ? std::string() : concat({"\n[", describe_withheld(paths), "]"});
}

PADDOCK_INLINE void note_users_changes(const Session& session) {
  if (const auto plan = mounted_credentials(session)) plan->scan(ChangeAuthor::user);
}

PADDOCK_INLINE std::function<void()> begin_agents_changes(const Session& session) {
  auto plan = mounted_credentials(session);
  if (!plan) return nullptr;
  {
    const std::lock_guard lock(plan->covering);
    if (auto paths = plan->scan(ChangeAuthor::user); paths != plan->covered) {
      withhold_in_backend(session, paths);
      keep_stubs_out_of_commits(session, paths);
      plan->covered = std::move(paths);
    }
  }
  // A command that never starts, or is lost, drops the function without a call.
  ++plan->active_calls;
  const std::shared_ptr<MountedCredentials> working(plan.get(), [plan](MountedCredentials*) { --plan->active_calls; });
  // If this scan fails, the changes are attributed to the user, which errs on the safe side.
  return [working] { ignoring_errors([&] { working->scan(ChangeAuthor::agent); }); };
}

PADDOCK_INLINE void change_as_agent(const Session& session, const std::function<void()>& change) {
  const auto end = begin_agents_changes(session);
  change();
  if (end) end();
}

PADDOCK_INLINE void adopt_own_credentials(const Session& session, const Tree& snapshot) {
  if (const auto plan = mounted_credentials(session)) plan->adopt(snapshot);
}

PADDOCK_INLINE void check_not_withheld(const Session& session, const std::string& path, Access access) {
  if (path.starts_with('/')) return;
  for (const std::string& file : withheld_in_mounts(session)) {
    if (file == path) refuse_path(path, "is a credential file of the user's, which is withheld");
    if (access == Access::remove && is_within(file, path)) {
      refuse_path(path, concat({"cannot be moved or removed: it holds the withheld file '", printable(file), "'"}));
    }
  }
}

}  // namespace paddock::detail
