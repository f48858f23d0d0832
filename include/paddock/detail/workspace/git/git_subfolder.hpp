#pragma once

#include <filesystem>
#include <ranges>
#include <string>
#include <vector>

#include <paddock/detail/core/lines.hpp>
#include <paddock/detail/workspace/git/scratch_repository.hpp>
#include <paddock/detail/workspace/ignore.hpp>

// A repository's subfolder gets a repository of its own, which holds nothing of the folders beside it.
namespace paddock::detail {

/// One state of the subfolder in the host's history.
struct SubfolderState {
  std::string tree{};
  std::string commit{};  ///< The newest host commit with this tree.
  std::string author{};  ///< This and the subject are those of the commit that made it.
  std::string subject{};
};

/// Returns the subfolder's states, newest first. It follows only first parents, and stops early so that large histories
/// stay fast.
inline std::vector<SubfolderState> subfolder_states(const HostRepository& host, const std::stop_token& stop) {
  constexpr std::size_t most_commits = 1000;
  const std::string head = host.head(stop);
  if (head.empty()) return {};
  const Git git = host.reader(stop);
  const std::string log = git.output({"rev-list", "--first-parent", "--max-count=" + std::to_string(most_commits),
                                      "--encoding=UTF-8", "--date=raw", "--format=%an <%ae> %ad%n.%s", head, "--"});
  const auto rows = split_records(log);  // three for each commit
  const auto id_at = [&](std::size_t commit) { return rows.at(3 * commit).substr(std::string_view("commit ").size()); };
  std::string queries;
  for (std::size_t commit = 0; commit < rows.size() / 3; ++commit) {
    queries += concat({id_at(commit), ":", host.subfolder, "\n"});
  }
  const std::string answers = git.output({"cat-file", "--batch-check=%(objecttype) %(objectname)"}, queries);
  const auto trees = split_records(answers);

  std::vector<SubfolderState> states;
  for (std::size_t commit = 0; commit < trees.size() && trees[commit].starts_with("tree "); ++commit) {
    const auto tree = trees[commit].substr(std::string_view("tree ").size());
    if (states.empty() || states.back().tree != tree) {
      if (states.size() == limits::subfolder_commits) break;
      states.push_back({std::string(tree), std::string(id_at(commit))});
    }
    states.back().author = rows.at(3 * commit + 1);
    // At the end of the search, the subject may be about another folder.
    states.back().subject = commit + 1 == most_commits ? "Earlier history" : rows.at(3 * commit + 2).substr(1);
  }
  return states;
}

/// Commits the states, oldest first, and returns the newest's id. It writes `git_history_file`.
inline std::string commit_subfolder_states(const Git& git, const std::filesystem::path& git_folder,
                                           std::span<const SubfolderState> states) {
  std::string script;
  for (const SubfolderState& state : std::views::reverse(states)) {
    script += concat({"commit refs/heads/main\nmark :1\ncommitter ", state.author, "\ndata ",
                      std::to_string(state.subject.size() + 1), "\n", state.subject, "\nM 040000 ", state.tree,
                      " \"\"\n\nget-mark :1\n"});
  }
  const std::string made = git.output({"fast-import", "--quiet", "--force", "--date-format=raw-permissive"}, script);
  const auto ids = split_records(made);
  std::string history;
  for (std::size_t index = 0; index < ids.size(); ++index) {
    history += concat({ids[index], " ", states[states.size() - 1 - index].commit, "\n"});
  }
  write_small_file(git_folder / git_history_file, history);
  return ids.empty() ? std::string() : std::string(ids.back());
}

/// Fills a scratch repository with the subfolder's history and index, and all the objects that they need. Returns the
/// commit for HEAD, or nothing if the host has not committed the folder.
inline std::string make_subfolder_history(const Git& git, const std::filesystem::path& git_folder,
                                          const HostRepository& host, const std::stop_token& stop) {
  const std::string staged = host.reader(stop).output({"ls-files", "--stage", "-z"});
  git.run({"update-index", "-z", "--index-info"}, {.text = staged});
  const auto states = subfolder_states(host, stop);
  const std::vector<std::string> pack{"pack-objects", "--quiet", "--all", "--indexed-objects", "objects/pack/pack"};
  std::string head = commit_subfolder_states(git, git_folder, states);
  if (git.attempt(pack).ok) return head;
  // A partial clone lacks the files of older commits.
  head = commit_subfolder_states(git, git_folder, std::span(states).first(std::min<std::size_t>(1, states.size())));
  git.run(pack);
  return head;
}

/// Rewrites a .gitignore file, or a .gitattributes file if `are_attributes` is set, so that it has the same effect
/// inside its subfolder `folder`.
inline std::string rules_within(std::string_view text, std::string_view folder, bool are_attributes) {
  std::string rules;
  for (auto line : split_records(lines::without_bom(text))) {
    if (line.ends_with('\r')) line.remove_suffix(1);
    if (line.empty() || line.starts_with('#')) continue;
    const auto negation = line.substr(0, line.starts_with('!') ? 1 : 0);
    line.remove_prefix(negation.size());
    const auto end = are_attributes ? std::min(line.find_first_of(" \t"), line.size()) : line.find_last_not_of(' ') + 1;
    for (const auto& pattern : patterns_within(line.substr(0, end), folder)) {
      rules += concat({negation, pattern, line.substr(end), "\n"});
    }
  }
  return rules;
}

}  // namespace paddock::detail
