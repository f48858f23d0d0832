#pragma once

#include <paddock/detail/workspace/git/mounted_git.hpp>

#include <algorithm>
#include <deque>
#include <mutex>

#include <paddock/detail/workspace/copy_entries.hpp>
#include <paddock/detail/workspace/copy_plan.hpp>
#include <paddock/detail/workspace/credentials/mounted_credentials.hpp>
#include <paddock/detail/workspace/git/agent_commits.hpp>
#include <paddock/detail/workspace/git/repository_disabler.hpp>
#include <paddock/detail/workspace/workspace_state.hpp>

namespace paddock::detail {

class MountedGit {
 public:
  struct Mount {
    std::string path{};
    std::filesystem::path host{};
    bool writable = false;
    std::set<std::string> user_owned{};  ///< Paths named `.git` or `HEAD`, from the mount's top.
    bool may_have_new_repository = false;
  };

  struct Repository {
    std::string project{};
    std::filesystem::path folder{};
    std::optional<HostRepository> host{};  ///< Empty if it is damaged.
  };

  MountedGit(ManifestSpec& manifest, const std::stop_token& stop) : manifest_(&manifest), stop_(stop) {
    for (const Entry& entry : manifest.entries) {
      const auto* mount = std::get_if<source::Mount>(&entry.source);
      if (mount == nullptr || mount->cloud) continue;
      // The backend reports the error for a missing mount.
      if (auto host = real_path_or_empty(mount->host); is_directory(host)) {
        add_mount(mounts.emplace_back(Mount{entry.path, std::move(host), mount->writable}));
      }
    }
    manifest_ = nullptr;
  }

  MountedGit(const MountedGit&) = delete;
  MountedGit& operator=(const MountedGit&) = delete;

  ~MountedGit() {
    std::error_code gone;
    for (const auto& file : placeholders_) {
      if (std::filesystem::is_empty(file, gone)) std::filesystem::remove(file, gone);
    }
  }

  std::deque<Mount> mounts;
  /// Scripts that a hook would run if they existed.
  std::vector<std::pair<const Mount*, std::string>> absent_hooks;
  std::vector<Repository> repositories;
  std::vector<std::string> warnings;
  std::mutex mutex;  ///< Held while the host is being changed.

 private:
  /// Whether a path of the mount is within another entry, which covers it.
  [[nodiscard]] bool is_covered(const Mount& mount, const std::string& path) const {
    return std::ranges::any_of(manifest_->entries, [&](const Entry& other) {
      return other.path != mount.path && is_within(other.path, mount.path) && is_within(path, other.path);
    });
  }

  void add_mount(Mount& mount) {
    std::optional<HostRepository> outer;
    try {
      // Nothing can be mounted at a missing `.git` of a read-only folder.
      if (mount.writable || has_git_entry(mount.host)) outer = repository_of(mount.host, stop_);
    } catch (const GitError& error) {
      warnings.push_back(concat({"git does not work in the sandbox, since ", error.what()}));
    }
    if (outer || has_git_entry(mount.host)) add_repository(mount, ".", outer);
    if (!mount.writable) return;
    std::vector<std::string> nested;
    const HostFolder host(mount.host);
    host.walk(".", [&](const FileInfo& info) {
      throw_if_stopped(stop_);
      if (info.name() == "HEAD" && is_head_of_repository(host, info.path)) mount.user_owned.insert(info.path);
      if (info.name() == ".git" && info.path != ".git") nested.emplace_back(parent_path(info.path));
      return info.name() != ".git" && path_fault(info.path) == PathFault::none;
    });
    std::ranges::sort(nested);
    for (const std::string& inner : nested) {
      if (!has_git_entry(mount.host / inner)) continue;
      add_repository(mount, inner, nested_repository_at(mount.host / inner, mount.host, outer));
    }
  }

  void add_repository(Mount& mount, const std::string& inner, const std::optional<HostRepository>& host) {
    const std::string project = join_path(mount.path, inner);
    const std::string path = join_path(project, ".git");
    mount.user_owned.insert(join_path(inner, ".git"));
    if (is_covered(mount, path)) return;
    const bool can_cover = !is_symlink(mount.host / inner / ".git") && (host || inner == ".") &&
                           repositories.size() < limits::mounted_repositories;
    if (can_cover && manifest_->policy.can_read(path)) {
      manifest_->git_folders.push_back(path);
      repositories.push_back({project, mount.host / inner, host});
    } else {
      protect(mount, mount.host / inner / ".git", manifest_->policy.read_only);
    }
    if (!host) return;
    for (const auto& folder : {host->git_dir, host->common_dir}) {
      if (!ascii::contains(folder.native() + '/', "/.git/")) protect(mount, folder, manifest_->policy.denied);
    }
    try {
      if (mount.writable) protect_programs(mount, *host);
    } catch (const GitError&) {
      return;  // filling its git folder fails too, and warns
    }
  }

  /// Adds a host path to one of the policy's lists, if the path or its resolved target is inside the mount.
  void protect(const Mount& mount, const std::filesystem::path& path, std::vector<std::string>& list) const {
    std::error_code unresolved;
    const auto real = std::filesystem::weakly_canonical(path, unresolved);
    const auto named = std::filesystem::weakly_canonical(path.parent_path(), unresolved) / path.filename();
    for (const auto& candidate : {path.lexically_normal(), named, real}) {
      if (candidate.empty() || !is_within(candidate.native(), mount.host.native())) continue;
      const std::string inner = candidate.lexically_relative(mount.host);
      if (path_fault(inner) != PathFault::none || normal_path(inner) == ".") continue;
      // What lies in a git folder is out of reach already.
      if (is_in_git_folder(parent_path(normal_path(inner)))) continue;
      const std::string subtree = normal_path(join_path(mount.path, inner));
      if (std::ranges::count(list, subtree) == 0) list.push_back(subtree);
      return;
    }
  }

  /// Makes a file read-only, and creates it empty if it is missing. The backend would otherwise create a folder there,
  /// which git rejects.
  void protect_file(const Mount& mount, const std::filesystem::path& file) {
    auto& list = manifest_->policy.read_only;
    const std::size_t before = list.size();
    protect(mount, file, list);
    if (list.size() == before) return;
    const std::string path(relative_path(list.back(), mount.path));
    ignoring_errors([&] {
      const HostFolder host(mount.host);
      std::vector<std::filesystem::path> missing;
      for (std::string_view step = path; !host.stat(std::string(step)); step = parent_path(step)) {
        missing.push_back(mount.host / step);
      }
      const NewEntry empty{.path = path};
      if (!missing.empty()) host.write({&empty, 1});
      placeholders_.insert(placeholders_.begin(), missing.begin(), missing.end());
    });
  }

  /// A script that git tracks stays writable, because the diff shows any change to it.
  void protect_unless_tracked(const Mount& mount, const HostRepository& host, const std::filesystem::path& program) {
    if (is_directory(real_path_or_empty(program))) return;
    const auto tracked = host.reader(stop_).attempt({"ls-files", "--", ":(literal)" + program.native()});
    if (tracked.out.empty()) protect_file(mount, program);
  }

  void protect_hooks(const Mount& mount, const HostRepository& host, const std::filesystem::path& hooks) {
    protect(mount, hooks, manifest_->policy.read_only);
    const auto real = real_path_or_empty(hooks);
    for (const char* name :
         {"applypatch-msg", "commit-msg", "post-applypatch", "post-checkout", "post-commit", "post-index-change",
          "post-merge", "post-rewrite", "pre-applypatch", "pre-auto-gc", "pre-commit", "pre-merge-commit", "pre-push",
          "pre-rebase", "prepare-commit-msg", "reference-transaction"}) {
      if (real == mount.host) protect_file(mount, hooks / name);
      // Husky's hooks are in `_`, and each runs the script of the same name in the parent folder, if it exists.
      if (real.filename() != "_" || !is_within(real.parent_path().native(), mount.host.native())) continue;
      const auto script = real.parent_path() / name;
      if (exists(symlink_status(script))) {
        protect_unless_tracked(mount, host, script);
      } else {
        absent_hooks.emplace_back(&mount, script.lexically_relative(mount.host));
      }
    }
    for (std::error_code missing; const auto& hook : std::filesystem::directory_iterator(hooks, missing)) {
      if (!hook.is_symlink()) continue;
      protect_unless_tracked(mount, host,
                             std::filesystem::weakly_canonical(hooks / read_symlink(hook.path()), missing));
    }
  }

  /// Protects the project files that a setting's command refers to.
  void protect_command(const Mount& mount, const HostRepository& host, std::string_view command) {
    for (bool is_first = true; !command.empty(); is_first = false) {
      const auto word = ascii::take_until(command, " \t\"';&|");
      const auto file = git_setting_path(word.substr(word.starts_with('!') ? 1 : 0), host.top);
      const bool is_file = is_regular_file(real_path_or_empty(file)) || (is_first && ascii::contains(word, "/"));
      if (is_file && is_within(file.lexically_normal().native(), mount.host.native()))
        protect_unless_tracked(mount, host, file);
    }
  }

  /// Makes every path that git reads programs or settings from read-only.
  void protect_programs(const Mount& mount, const HostRepository& host) {
    const Git git = host.reader(stop_);
    protect_hooks(mount, host, host.common_dir / "hooks");
    for (const GitSetting& setting : read_git_settings(git)) {
      const auto file = host.folder() / setting.file;
      protect(mount, file, manifest_->policy.read_only);
      if (runs_a_program(setting)) protect_command(mount, host, setting.value);
      if (setting.key == "core.hookspath") protect_hooks(mount, host, git_setting_path(setting.value, host.top));
      if (setting.section().starts_with("include") && setting.name() == "path") {
        protect_file(mount, git_setting_path(setting.value, file.parent_path()));
      }
    }
    protect_file(mount, git_setting_path("~/.gitconfig", {}));
    protect_file(mount, user_git_file("config"));
    // `git status` enters a submodule as soon as it has a `.git`, and fails on an empty one.
    const std::string staged = git.output({"ls-files", "--stage", "-z"});
    for (const auto entry : split_records(staged, '\0')) {
      if (!entry.starts_with("160000 ")) continue;
      const auto submodule = host.folder() / entry.substr(entry.find('\t') + 1);
      if (!has_git_entry(submodule)) protect(mount, submodule, manifest_->policy.read_only);
    }
  }

  ManifestSpec* manifest_;  // only during construction
  std::stop_token stop_;
  std::vector<std::filesystem::path> placeholders_;  // each before its folder
};

PADDOCK_INLINE std::shared_ptr<MountedGit> plan_mounted_git(ManifestSpec& manifest, const std::stop_token& stop) {
  manifest.git_folders.clear();
  auto plan = std::make_shared<MountedGit>(manifest, stop);
  return plan->mounts.empty() ? nullptr : std::move(plan);
}

PADDOCK_INLINE void begin_mounted_git(const Session& session, std::shared_ptr<MountedGit> plan,
                                      const std::stop_token& stop) {
  if (!plan) return;
  CopyPlan copies(session, stop);
  copies.warnings = plan->warnings;
  for (std::string& path : withheld_in_mounts(session)) copies.withheld.insert(std::move(path));
  if (!session.driver().identity().has_git_folders) plan->repositories.clear();
  for (const auto& [project, folder, host] : plan->repositories) {
    if (session.driver().stat(join_path(project, ".git/HEAD"))) continue;
    host ? void(copies.add_git_folder(project, *host))
         : copies.warn_about_git(folder, "its .git is damaged or points to a missing folder");
  }
  write_copies(session, copies, {}, {stop});
  workspace_of(session)->mounted_git = std::move(plan);
}

PADDOCK_INLINE bool has_mounted_git(const Session& session) {
  return !session.closed() && workspace_of(session)->mounted_git != nullptr;
}

inline std::vector<std::string> warnings_for_disabled(const std::filesystem::path& folder,
                                                      std::vector<std::string> paths) {
  for (std::string& text : paths) {
    text = concat({"'", printable((folder / text).native()), "' is new, and could make your git run a program. It now ",
                   "has '", RepositoryDisabler::suffix, "' at the end of its name"});
  }
  return paths;
}

PADDOCK_INLINE bool disable_new_repositories(const Session& session, const Tree* changed_entries) {
  const auto plan = workspace_of(session)->mounted_git;
  if (!plan) return false;
  const std::lock_guard lock(plan->mutex);
  bool changed = false;
  for (const auto& [mount, path] : plan->absent_hooks) {
    if (!HostFolder(mount->host).stat(path)) continue;
    add_warning(session,
                warnings_for_disabled(mount->host, RepositoryDisabler(mount->host, {}).disable_file(path)).front());
    changed = true;
  }
  for (MountedGit::Mount& mount : plan->mounts) {
    const auto is_new = [&](const TreeEntry& entry) {
      const bool is_candidate = is_named_dot_git(entry.path) || base_name(entry.path) == "HEAD" ||
                                (entry.is_folder() && (entry.mode & 0500U) != 0500U);
      return is_candidate && !is_in_git_folder(parent_path(entry.path)) && !mount.user_owned.contains(entry.path);
    };
    if (changed_entries != nullptr && mount.path == "." && std::ranges::any_of(*changed_entries, is_new))
      mount.may_have_new_repository = true;
    if (!mount.writable || (changed_entries != nullptr && !mount.may_have_new_repository)) continue;
    const auto is_user_owned = [&](const auto& path) { return mount.user_owned.contains(path); };
    const auto disabled = RepositoryDisabler(mount.host, is_user_owned).disable();
    for (auto& warning : warnings_for_disabled(mount.host, disabled.set_aside))
      add_warning(session, std::move(warning));
    changed = changed || disabled.has_new_marks || !disabled.set_aside.empty();
  }
  return changed;
}

PADDOCK_INLINE std::vector<std::string> disable_new_repositories(const ManifestSpec& manifest, const Tree& before) {
  const source::Mount* root = root_mount(manifest);
  if (root == nullptr || !root->writable) return {};
  const Subtrees unseen = left_out_by(manifest);
  const auto is_user_owned = [&](const auto& path) { return unseen.hold(path) || find_entry(before, path); };
  return warnings_for_disabled(root->host, RepositoryDisabler(root->host, is_user_owned).disable().set_aside);
}

PADDOCK_INLINE Tree list_mounted_git_folders(const Session& session) {
  const auto plan = workspace_of(session)->mounted_git;
  Tree tree;
  TreeBudget budget;
  for (const auto& repository : plan ? std::span(plan->repositories) : std::span<MountedGit::Repository>()) {
    const std::string path = join_path(repository.project, ".git");
    tree.push_back({.path = path, .kind = FileKind::directory});
    session.driver().walk(path, [&](const FileInfo& info) {
      if (path_fault(info.path) != PathFault::none) return false;
      budget.add(tree.emplace_back(to_tree_entry(info)));
      return true;
    });
  }
  std::ranges::sort(tree, PathOrder{}, &TreeEntry::path);
  return tree;
}

PADDOCK_INLINE void deliver_mounted_commits(const Session& session, std::string_view name) {
  if (!has_mounted_git(session)) return;
  disable_new_repositories(session);
  const Tree tree = list_mounted_git_folders(session);
  const auto plan = workspace_of(session)->mounted_git;
  const std::lock_guard lock(plan->mutex);
  const DeliveryOptions options{.name = std::string(name), .scratch = session.driver().identity().private_folder};
  const auto files = WorkspaceFiles::live(tree, session.driver());
  for (const LeftOut& refused : deliver_commits(files, Tree(), session.manifest(), options).left_out) {
    add_warning(session, concat({"in '", printable(refused.path), "', ", refused.explanation}));
  }
}

}  // namespace paddock::detail
