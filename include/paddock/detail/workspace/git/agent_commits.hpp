#pragma once

#include <filesystem>
#include <functional>
#include <span>
#include <stop_token>
#include <string>
#include <vector>

#include <paddock/core/config.hpp>
#include <paddock/detail/store/tree.hpp>
#include <paddock/detail/workspace/git/host_repository.hpp>
#include <paddock/sandbox/change.hpp>
#include <paddock/sandbox/manifest_spec.hpp>

// The commits and stashes that an agent made in the git folders of its sandbox.
namespace paddock::detail {

/// A workspace's files, live or in a snapshot.
struct WorkspaceFiles {
  using Reader = std::function<void(std::size_t index, const ByteSource&)>;

  const Tree& tree;
  std::function<void(std::span<const TreeEntry* const>, const Reader&)> read;

  static PADDOCK_INLINE WorkspaceFiles stored(const Tree& tree, const Contents& contents);
  static PADDOCK_INLINE WorkspaceFiles live(const Tree& tree, SessionDriver& driver);
};

struct DeliveryOptions {
  std::string name{};  ///< Branches go under `paddock/NAME/`.
  bool dry_run = false;
  std::string folder = ".";         ///< Only repositories that lie in this folder of the workspace, or hold it.
  std::filesystem::path scratch{};  ///< By default, the folder for temporary files.
  std::stop_token stop{};
};

/// `name` if it is set, else the start of the id.
inline std::string branch_group(const std::string& name, std::string_view id) {
  return name.empty() ? std::string(id.substr(0, 12)) : name;
}

/// Gives the new commits of each git folder to its host repository, as branches. It fills in all of the summary but its
/// `changes`. What cannot arrive is left out with the reason; `before` tells which repositories are the agent's own.
PADDOCK_INLINE ChangeSummary deliver_commits(const WorkspaceFiles& files, const Tree& before,
                                             const ManifestSpec& manifest, const DeliveryOptions& options);

struct StaleGitFolder {
  std::string project{};
  HostRepository host{};
};

/// Those whose host repository has other refs by now, and that hold no commit that the host lacks. It is a dry run.
PADDOCK_INLINE std::vector<StaleGitFolder> stale_git_folders(const WorkspaceFiles& files, const ManifestSpec& manifest,
                                                             const DeliveryOptions& options);

/// Takes back a branch that `deliver_commits` made or moved, unless the user has built on it. Returns whether it did,
/// or would.
PADDOCK_INLINE bool withdraw_branch(const Branch& branch, const ManifestSpec& manifest, bool dry_run,
                                    const std::stop_token& stop);

}  // namespace paddock::detail

#ifndef PADDOCK_COMPILED
#include <paddock/detail/workspace/git/agent_commits.ipp>
#endif
