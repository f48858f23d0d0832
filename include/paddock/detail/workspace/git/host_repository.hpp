#pragma once

#include <algorithm>
#include <filesystem>
#include <optional>
#include <string>

#include <paddock/detail/io/crypto.hpp>
#include <paddock/detail/platform/files.hpp>
#include <paddock/detail/platform/small_files.hpp>
#include <paddock/detail/platform/this_process.hpp>
#include <paddock/detail/workspace/git/git_process.hpp>
#include <paddock/detail/workspace/git/git_refs.hpp>
#include <paddock/sandbox/path.hpp>

// Finds the repository of a host folder.
namespace paddock::detail {

/// A git repository on the host. Symlinks in its paths are resolved.
struct HostRepository {
  std::filesystem::path top{};         ///< The root of the working tree.
  std::filesystem::path git_dir{};     ///< Has that tree's HEAD and index.
  std::filesystem::path common_dir{};  ///< Has the objects and the branches. It differs for a linked worktree.
  std::string subfolder = ".";         ///< The project's folder, from `top`.

  [[nodiscard]] bool is_subfolder() const { return subfolder != "."; }
  [[nodiscard]] std::filesystem::path folder() const { return is_subfolder() ? top / subfolder : top; }

  /// Returns a Git for read-only commands. It is given the repository's location, so it can read another user's
  /// repository too.
  [[nodiscard]] Git reader(const std::stop_token& stop) const {
    Git git = Git::offline(folder(), stop);
    git.set_variable("GIT_DIR", git_dir);
    git.set_variable("GIT_WORK_TREE", top);
    return git;
  }

  /// Empty before the first commit.
  [[nodiscard]] std::string head(const std::stop_token& stop) const {
    return reader(stop).attempt({"rev-parse", "--quiet", "--verify", "HEAD"}).line();
  }

  /// A digest that changes with HEAD, the branches other than paddock's, and the stashes.
  [[nodiscard]] std::string state(const std::stop_token& stop) const {
    const Git git = reader(stop);
    const auto listed =
        git.attempt({"for-each-ref", "--format=%(refname) %(objectname)%(HEAD)", "refs/heads", "refs/stash"});
    std::string state = head(stop);
    for (const auto line : split_records(listed.out)) {
      if (!line.starts_with("refs/heads/paddock") || line.ends_with('*')) state += line;
    }
    return sha256(state).hex();
  }
};

/// The repository whose `.git` is in `folder`: a git folder, a link to one, or a file that names one. It runs no
/// program.
inline std::optional<HostRepository> repository_at(const std::filesystem::path& folder) {
  constexpr std::string_view label = "gitdir: ";
  HostRepository found{.top = real_path_or_empty(folder), .git_dir = real_path_or_empty(folder / ".git")};
  if (const std::string text = read_small_file(found.git_dir); text.starts_with(label)) {
    found.git_dir = real_path_or_empty(found.top / ascii::trim(std::string_view(text).substr(label.size())));
  }
  if (found.git_dir.empty() || real_path_or_empty(found.git_dir / "HEAD").empty()) return std::nullopt;
  found.common_dir = real_path_or_empty(found.git_dir / ascii::trim(read_small_file(found.git_dir / "commondir")));
  if (found.common_dir.empty() || real_path_or_empty(found.common_dir / "objects").empty()) return std::nullopt;
  return found;
}

/// Whether `folder` has a `.git` other than an empty folder, which git passes over.
inline bool has_git_entry(const std::filesystem::path& folder) {
  std::error_code error;
  const auto status = std::filesystem::symlink_status(folder / ".git", error);
  return exists(status) && !(is_directory(status) && std::filesystem::is_empty(folder / ".git", error));
}

/// Finds the repository that contains `folder`. Like git, it stays on one file system, stops at
/// GIT_CEILING_DIRECTORIES, and avoids other users' repositories. It returns nothing for a folder that the repository
/// ignores. Throws GitError.
inline std::optional<HostRepository> repository_of(const std::filesystem::path& folder, const std::stop_token& stop) {
  if (has_git_entry(folder)) return repository_at(folder);
  const auto real = real_path_or_empty(folder);
  const std::string ceilings = ascii::variable("GIT_CEILING_DIRECTORIES");
  const auto own = os::status(real);
  if (!own) return std::nullopt;
  for (auto top = real; top.has_relative_path();) {
    top = top.parent_path();
    const auto is_top = [&](std::string_view ceiling) { return real_path_or_empty(ceiling) == top; };
    if (std::ranges::any_of(split_records(ceilings, ':'), is_top)) break;
    if (!has_git_entry(top)) continue;

    auto found = repository_at(top);
    const auto outer = found ? os::link_status(top / ".git") : std::nullopt;
    if (!outer || outer->device != own->device || (outer->user != own->user && outer->user != os::user_id()) ||
        is_within(real.native(), found->common_dir.native())) {
      break;
    }
    found->subfolder = real.lexically_relative(top);
    if (found->reader(stop).attempt({"check-ignore", "--quiet", "--", "."}).ok) break;
    return found;
  }
  return std::nullopt;
}

/// Finds a repository nested in the project. Its `.git` came with the project and could point to any of the user's
/// repositories. It is therefore accepted only if its git folder is inside the project or `outer`, or belongs to a
/// worktree that points back to it.
inline std::optional<HostRepository> nested_repository_at(const std::filesystem::path& folder,
                                                          const std::filesystem::path& project,
                                                          const std::optional<HostRepository>& outer) {
  auto found = repository_at(folder);
  if (!found) return found;
  const auto objects = real_path_or_empty(found->common_dir / "objects");
  const auto named = found->git_dir / ascii::trim(read_small_file(found->git_dir / "gitdir"));
  const bool is_worktree = is_within(found->git_dir.native(), (found->common_dir / "worktrees").native()) &&
                           real_path_or_empty(named) == found->top / ".git";
  const bool belongs = is_worktree || is_within(objects.native(), real_path_or_empty(project).native()) ||
                       (outer && is_within(objects.native(), outer->common_dir.native()));
  return belongs ? found : std::nullopt;
}

}  // namespace paddock::detail
