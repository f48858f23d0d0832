#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include <paddock/detail/workspace/git/commit_import.hpp>

namespace paddock::detail {

/// Changes a host repository's branches. It only touches branches under `paddock/`, only fast-forwards them, and never
/// changes one that is checked out. Git discovers the repository itself here, so it refuses to write to another user's.
/// Every call throws GitError on failure.
class HostBranches {
 public:
  HostBranches(const HostRepository& host, const std::stop_token& stop) : git_(Git::offline(host.top, stop)) {}

  /// Creates or advances `branch`, unless this is a dry run. If its name is taken, it is given another.
  void add(Branch& branch, const CommitImport::Checked& commits, bool dry_run) {
    const auto taken = list({"refs/heads/"});
    // Git keeps branches as files, so `a` and `a/b` cannot both exist.
    const auto is_in_the_way = [&](const Existing& other) {
      return other.name != branch.name && is_within(branch.name, other.name);
    };
    if (std::ranges::any_of(taken, is_in_the_way)) std::ranges::replace(branch.name, '/', '-');
    const auto holders = list({"--contains", branch.commit, "refs/heads/paddock/", "refs/heads/paddock-*"});
    // Prefer a branch of this run that contains the commit, then a branch of another run that points at it.
    auto holder = std::ranges::find_if(holders, [&](const Existing& one) { return one.name.starts_with(branch.name); });
    if (holder == holders.end()) holder = std::ranges::find(holders, branch.commit, &Existing::commit);
    if (holder != holders.end()) {
      branch.name = holder->name;
      branch.already_there = true;
      return;
    }
    const auto same = std::ranges::find(taken, branch.name, &Existing::name);
    const bool advances = same != taken.end() && !same->checked_out && commits.commits.contains(same->commit);
    const auto clashes = [&](const Existing& other) { return is_within(other.name, branch.name); };
    const std::string wanted = branch.name;
    for (int number = 2; !advances && std::ranges::any_of(taken, clashes); ++number) {
      branch.name = concat({wanted, "-", std::to_string(number)});
    }
    if (advances) branch.previous_commit = same->commit;
    if (dry_run) return;
    git_.run({"index-pack", "--stdin"}, {.input = &commits.pack});
    git_.run({"update-ref", "-m", "paddock: the agent's commits", "refs/heads/" + branch.name, branch.commit,
              branch.previous_commit});
  }

  /// Undoes `add`, if the branch is still as that left it and is not checked out. Returns whether it did, or would.
  [[nodiscard]] bool remove(const Branch& branch, bool dry_run) const {
    const auto found = list({"refs/heads/" + branch.name});
    if (!branch.name.starts_with("paddock") || found.size() != 1 || found[0].name != branch.name ||
        found[0].commit != branch.commit || found[0].checked_out) {
      return false;
    }
    const std::string before =
        is_commit_id(branch.previous_commit) ? branch.previous_commit : std::string(branch.commit.size(), '0');
    if (!dry_run) git_.run({"update-ref", "--no-deref", "refs/heads/" + branch.name, before, branch.commit});
    return true;
  }

 private:
  struct Existing {
    std::string name{};
    std::string commit{};
    bool checked_out = false;
  };

  /// Lists branches. The result is empty if the filter names a commit that the host lacks.
  [[nodiscard]] std::vector<Existing> list(std::vector<std::string> filter) const {
    const bool may_fail = filter.front() == "--contains";
    filter.insert(filter.begin(),
                  {"for-each-ref", "--format=%(objectname) %(refname:lstrip=2) %(if)%(worktreepath)%(then)*%(end)"});
    const std::string listed = may_fail ? git_.attempt(filter).out : git_.output(filter);
    std::vector<Existing> branches;
    for (auto line : split_records(listed)) {
      const auto commit = ascii::take_until(line, " ");
      const auto name = ascii::take_until(line, " ");
      branches.push_back({std::string(name), std::string(commit), !line.empty()});
    }
    return branches;
  }

  Git git_;
};

}  // namespace paddock::detail
