#pragma once

#include <filesystem>
#include <map>
#include <ranges>
#include <set>
#include <string>
#include <vector>

#include <paddock/detail/core/ranges.hpp>
#include <paddock/detail/sandbox/scratch_folder.hpp>
#include <paddock/detail/workspace/git/scratch_repository.hpp>
#include <paddock/detail/workspace/git/tracked_files.hpp>
#include <paddock/sandbox/change.hpp>

namespace paddock::detail {

/// Brings commits from a sandbox into a host repository. The sandbox's objects are untrusted: they go into a scratch
/// repository with settings of our own, then as a pack through git's strict checks into a second one, and only then to
/// the host. Every call throws GitError.
class CommitImport {
 public:
  /// The verified new commits that lead to one tip.
  struct Checked {
    std::string commit{};  ///< The tip's id in the host repository.
    std::vector<std::string> subjects{};
    Fd pack{};  ///< Valid until the next call of `check`.
    std::set<std::string, std::less<>> commits{};
  };

  CommitImport(HostRepository host, const std::filesystem::path& scratch_parent, const std::stop_token& stop)
      : host_(std::move(host)),
        scratch_(scratch_parent),
        format_(format_settings(host_, stop)),
        reader_(host_.reader(stop)),
        untrusted_(make_scratch_repository(scratch_.path() / "untrusted", host_, format_, stop)),
        checked_(make_scratch_repository(scratch_.path() / "checked", host_, format_, stop)) {
    std::filesystem::permissions(scratch_.path(), std::filesystem::perms::owner_all);
  }

  /// Returns where to copy a file of the sandbox's git folder. The result is empty unless it is an object or pack file
  /// that the host lacks.
  [[nodiscard]] std::filesystem::path place_for(std::string_view path) const {
    const auto name = base_name(path);
    const auto folder = parent_path(path);
    const bool is_pack = folder == "objects/pack" && (name.ends_with(".pack") || name.ends_with(".idx"));
    const bool is_loose = parent_path(folder) == "objects" && is_commit_id(concat({base_name(folder), name}));
    const bool is_new = (is_pack || is_loose) && real_path_or_empty(host_.common_dir / path).empty();
    return is_new ? scratch_.path() / "untrusted" / path : std::filesystem::path();
  }

  /// Sets the sandbox's initial refs. For a subfolder, `history` is the text of its `git_history_file`.
  void start_from(const GitRefs& start, std::string_view history) {
    std::set<std::string> ids;
    for (const auto& ref : start) ids.insert(ref.second);
    old_ = commits_among(untrusted_, ids);
    for (const auto& [host_commit, own] : parse_refs(history)) {
      if (is_commit_id(host_commit)) grafted_[own] = {host_commit, host_commit};
    }
    if (host_.is_subfolder()) {
      ids = {reader_.attempt({"rev-parse", "--quiet", "--verify", "HEAD"}).line()};
      for (const auto& graft : grafted_) ids.insert(graft.second.commit);
    }
    old_on_host_ = commits_among(reader_, ids);
  }

  /// Returns the host's id for one of the sandbox's commits.
  [[nodiscard]] std::string on_host(const std::string& commit) const {
    const auto found = grafted_.find(commit);
    return found == grafted_.end() ? commit : found->second.commit;
  }

  /// The empty files that checked commits add, by their paths from the top of the host's repository.
  [[nodiscard]] std::vector<std::string> added_empty_files(const Checked& checked) const {
    std::string commits;
    for (const std::string& id : checked.commits) commits += id + '\n';
    const std::string listed =
        checked_.output({"diff-tree", "--stdin", "--no-commit-id", "--root", "-r", "-z", "--diff-filter=A"}, commits);
    const auto records = split_records(listed, '\0');  // the modes and ids, and then the path
    std::vector<std::string> paths;
    for (const auto pair : records | ranges::views::chunk(2)) {
      if (pair.size() == 2 && names_empty_blob(pair[0])) paths.emplace_back(pair[1]);
    }
    return paths;
  }

  /// Verifies the new commits that lead to `tip`, and returns nothing if there are none. Commits that earlier calls
  /// returned count as new only if `repeats` is set.
  [[nodiscard]] std::optional<Checked> check(const std::string& tip, bool repeats) {
    const auto peeled = commits_among(untrusted_, {tip});
    if (peeled.empty()) throw GitError("it does not point to a commit that git can read");
    const std::string commit = *peeled.begin();
    const std::string limit = "--max-count=" + std::to_string(limits::agent_commits + 1);
    const std::string listed = untrusted_.output({"rev-list", "--topo-order", limit, "--stdin"},
                                                 range(commit, old_) + (repeats ? "" : range("", earlier_tips_)));
    const auto commits = split_records(listed);
    if (commits.empty()) return std::nullopt;
    if (commits.size() > limits::agent_commits) {
      throw GitError(concat({"it has more than ", std::to_string(limits::agent_commits), " new commits"}));
    }
    if (host_.is_subfolder()) {
      for (const auto id : std::views::reverse(commits)) graft(std::string(id));
    }
    Checked made = verify(host_.is_subfolder() ? on_host(commit) : commit);
    earlier_tips_.insert(commit);
    return made;
  }

 private:
  /// A commit of a subfolder, rewritten as a commit of the whole repository.
  struct Graft {
    std::string commit{};
    std::string outer_commit{};  ///< The host commit that supplies the other folders. Empty for a root commit.
  };

  static std::string range(const std::string& tip, const std::set<std::string>& without) {
    std::string lines = tip.empty() ? "" : tip + '\n';
    for (const auto& id : without) lines += concat({"^", id, "\n"});
    return lines;
  }

  /// Resolves `ids` to commits, and drops the ones that the repository does not have.
  static std::set<std::string> commits_among(const Git& git, const std::set<std::string>& ids) {
    std::string queries;
    for (const auto& id : ids) queries += id.empty() ? "" : id + "^{commit}\n";
    const std::string answers = git.output({"cat-file", "--batch-check=%(objectname)"}, queries);
    std::set<std::string> commits;
    for (const auto answer : split_records(answers)) {
      if (is_commit_id(answer)) commits.emplace(answer);
    }
    return commits;
  }

  [[nodiscard]] Checked verify(const std::string& commit) const {
    constexpr int most_subjects = 10;
    Checked made{.commit = commit, .pack = create_file(scratch_.path() / "pack")};
    const std::string revisions = range(commit, old_on_host_);
    untrusted_.run({"pack-objects", "--quiet", "--revs", "--stdout"}, {.text = revisions, .output = &made.pack});
    checked_.run({"index-pack", "--stdin", "--strict", "--max-input-size=" + std::to_string(limits::agent_pack_bytes)},
                 {.input = &made.pack});
    checked_.run({"rev-list", "--objects", "--quiet", "--stdin"}, {.text = revisions});
    const std::string listed = checked_.output({"rev-list", "--stdin"}, revisions);
    for (const auto id : split_records(listed)) made.commits.emplace(id);
    const std::string log = checked_.output({"rev-list", "--max-count=" + std::to_string(most_subjects), "--topo-order",
                                             "--format=.%<(200,trunc)%s", "--stdin"},
                                            revisions);
    for (const auto line : split_records(log)) {
      if (line.starts_with('.')) made.subjects.push_back(to_utf8(ascii::trim(line.substr(1))));
    }
    return made;
  }

  /// Writes a copy of the host tree `outer`, which may be empty, with `tree` at `subpath`, and returns its id. The
  /// host's own git lists the trees, because a pack from the sandbox could contain forged ones.
  [[nodiscard]] std::string tree_with(const std::string& outer, std::string_view subpath,
                                      const std::string& tree) const {
    if (subpath.empty()) return tree;
    const auto name = ascii::take_until(subpath, "/");
    const std::string listed = outer.empty() ? "" : reader_.output({"ls-tree", "-z", "--full-tree", outer});
    std::string entries;
    std::string inner;
    for (const auto entry : split_records(listed, '\0')) {
      const auto tab = entry.find('\t');
      if (entry.substr(tab + 1) != name) {
        entries += concat({entry, {"\0", 1}});
      } else if (constexpr std::string_view start = "040000 tree "; entry.starts_with(start)) {
        inner = entry.substr(start.size(), tab - start.size());
      }
    }
    entries += concat({"040000 tree ", tree_with(inner, subpath, tree), "\t", name, {"\0", 1}});
    return untrusted_.run({"mktree", "-z", "--missing"}, {.text = entries}).line();
  }

  /// Rewrites a subfolder commit for the whole repository. Its parents must be grafted first. Any signature would be
  /// invalid, and is dropped.
  void graft(const std::string& commit) {
    if (grafted_.contains(commit)) return;
    const std::string text = untrusted_.output({"cat-file", "commit", commit});
    const std::size_t message = std::min(text.find("\n\n"), text.size());
    std::string tree;
    std::string headers;
    std::optional<std::string> outer_commit;
    for (const auto line : split_records(std::string_view(text).substr(0, message))) {
      std::string_view value = line;
      const auto field = ascii::take_until(value, " ");
      if (field == "tree" && is_commit_id(value)) tree = value;
      if (field == "author" || field == "committer" || field == "encoding") headers += concat({"\n", line});
      if (field != "parent") continue;
      const auto parent = grafted_.find(std::string(value));
      if (parent == grafted_.end()) throw GitError("a commit has a parent that is not in this folder's history");
      headers += "\nparent " + parent->second.commit;
      if (!outer_commit) outer_commit = parent->second.outer_commit;
    }
    // If the host has never committed this folder, the sandbox's root commit is placed on top of the host's history.
    if (!outer_commit && old_.empty() && !old_on_host_.empty()) {
      outer_commit = *old_on_host_.begin();
      headers.insert(0, "\nparent " + *outer_commit);
    }
    const std::string whole = concat({"tree ", tree_with(outer_commit.value_or(""), host_.subfolder, tree), headers,
                                      std::string_view(text).substr(message)});
    grafted_[commit] = {untrusted_.run({"hash-object", "-w", "-t", "commit", "--stdin"}, {.text = whole}).line(),
                        outer_commit.value_or("")};
  }

  HostRepository host_;
  ScratchFolder scratch_;
  GitSettings format_;
  Git reader_;
  Git untrusted_;
  Git checked_;
  std::set<std::string> old_;          ///< The commits that the sandbox began with.
  std::set<std::string> old_on_host_;  ///< The corresponding commits on the host.
  std::set<std::string> earlier_tips_;
  std::map<std::string, Graft> grafted_;
};

}  // namespace paddock::detail
