#pragma once

#include <algorithm>
#include <iterator>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <paddock/detail/core/ascii.hpp>
#include <paddock/detail/store/partial_tree.hpp>
#include <paddock/detail/workspace/git/agent_commits.hpp>
#include <paddock/detail/workspace/merge/comparison.hpp>
#include <paddock/sandbox/manifest_spec.hpp>

namespace paddock::detail {

/// The git folders of a comparison's later tree that may have commits to deliver: those of the manifest's folders, of
/// the compared folder and of each folder in which something changed, and those of their submodules. Finding any other
/// would take a walk, and it can only have commits from before the earlier tree. Only refs are listed at first.
class StoredGitFolders {
 public:
  StoredGitFolders(const Comparison& comparison, const ManifestSpec& manifest)
      : tree_(comparison.in_after()),
        contents_(comparison.contents()),
        files_(WorkspaceFiles::stored(entries_, contents_)) {
    files_.list = [this](const std::string& folder) { return tree_.beneath(folder); };
    add_with_parents(comparison.folder());
    for (const Entry& entry : manifest.entries) add_with_parents(entry.path);
    for (const TreeEntry& entry : comparison.after()) {
      if (entry.is_folder()) add(entry.path);
    }
    while (!submodules_.empty()) {
      for (const std::string& project : std::exchange(submodules_, {})) add(project);
    }
    std::ranges::sort(entries_, PathOrder{}, &TreeEntry::path);
  }

  StoredGitFolders(const StoredGitFolders&) = delete;
  StoredGitFolders& operator=(const StoredGitFolders&) = delete;

  [[nodiscard]] const WorkspaceFiles& files() const { return files_; }

 private:
  void add_with_parents(std::string_view folder) {
    for (; folder != "."; folder = parent_path(folder)) add(folder);
    add(".");
  }

  void add(std::string_view project) {
    if (is_in_git_folder(project)) return;
    const TreeEntry* git = tree_.find(join_path(project, ".git"));
    if (git == nullptr || !seen_.insert(git->path).second) return;
    note_submodules(project);
    if (!git->is_folder()) return;
    entries_.push_back(*git);
    const auto add_file = [&](std::string_view name) {
      if (const TreeEntry* file = tree_.find(join_path(git->path, name))) entries_.push_back(*file);
    };
    add_file("HEAD");
    std::ranges::for_each(git_ref_lists, add_file);
    for (const std::string& name : tree_.names_in(git->path + "/worktrees")) {
      add_file(concat({"worktrees/", name, "/HEAD"}));
    }
    std::ranges::move(tree_.beneath(git->path + "/refs"), std::back_inserter(entries_));
  }

  void note_submodules(std::string_view project) {
    const TreeEntry* file = tree_.find(join_path(project, ".gitmodules"));
    if (file == nullptr || !file->is_file() || file->size > limits::ignore_file_bytes) return;
    const std::string text = read_entry(*file, contents_);
    for (std::string_view rest = text; !rest.empty();) {
      std::string_view line = ascii::take_until(rest, "\n");
      if (ascii::trim(ascii::take_until(line, "=")) != "path") continue;
      std::string_view path = ascii::trim(line);
      if (path.size() > 1 && path.starts_with('"') && path.ends_with('"')) path = path.substr(1, path.size() - 2);
      if (path_fault(path) == PathFault::none) submodules_.push_back(join_path(project, normal_path(path)));
    }
  }

  TreeView tree_;
  const Contents& contents_;
  Tree entries_;
  WorkspaceFiles files_;
  std::set<std::string_view> seen_;
  std::vector<std::string> submodules_;
};

}  // namespace paddock::detail
