#pragma once

#include <filesystem>
#include <functional>
#include <set>
#include <string>
#include <vector>

#include <paddock/detail/workspace/credentials/credential_finder.hpp>
#include <paddock/detail/workspace/git/scratch_repository.hpp>

// Git's store can hold a copy of a file that git does not track: in a stash, in an old commit, or as a blob that was
// once staged and that nothing names any more.
namespace paddock::detail {

/// The files whose content must be removed from a repository's objects. Paths are relative to the project's folder.
struct WithheldPaths {
  std::set<std::string, std::less<>> files{};
  std::function<bool(std::string_view)> is_revealed{};
};

inline bool has_stash(const HostRepository& host) {
  return host::present(host.common_dir / "logs/refs/stash") || host::present(host.common_dir / "refs/stash");
}

/// Packs the objects that a sandbox's git folder needs, without the content of credential files. Every call throws
/// GitError if git fails, so that the sandbox then gets no history at all.
class WithheldObjects {
 public:
  /// `scratch` is git for the folder that is being made at `folder`.
  WithheldObjects(const HostRepository& host, const WithheldPaths& withheld, const Git& scratch,
                  std::filesystem::path folder, const std::stop_token& stop)
      : host_(host), withheld_(withheld), scratch_(scratch), folder_(std::move(folder)), stop_(stop) {}

  /// Packs a whole repository with these refs. Returns false, and writes nothing, if the host's objects can be copied
  /// unchanged. In that case it runs git only if there is a stash.
  bool pack_repository(GitRefs& refs) {
    GitRefs all = refs;
    add_stashes(all, read_small_file(host_.common_dir / "logs/refs/stash", limits::file_read_bytes));
    const Git reader = host_.reader(stop_);
    std::string tips;
    std::string stashes_alone;
    bool has_stashes = false;
    for (const auto& [name, id] : all) {
      const bool is_stash = name.starts_with("refs/stash/");
      has_stashes = has_stashes || is_stash;
      tips += id + '\n';
      stashes_alone += concat({is_stash ? "" : "^", id, "\n"});
    }
    if (has_stashes) find_stashed(list_objects(reader, {}, stashes_alone));
    if (withheld_.files.empty() && omitted_.empty()) return false;
    pack(list_objects(reader, {"--single-worktree", "--indexed-objects"}, tips + unfinished_work()), refs);
    return true;
  }

  /// Repacks a subfolder's history, which is already in the scratch folder's packs.
  void repack_subfolder(GitRefs& refs) {
    if (withheld_.files.empty()) return;
    const auto packs = folder_ / "objects/pack";
    const auto old = host::names_in(packs);
    const std::string made = pack(list_objects(scratch_, {"--all", "--indexed-objects"}, ""), refs);
    for (const std::string& name : old) {
      if (!ascii::contains(name, made)) std::filesystem::remove(packs / name);
    }
  }

 private:
  /// Returns a line for each object, with its id and the first path at which it was found. The index is listed before
  /// any tree, so content that a tracked file shares is reported under that file's name.
  static std::string list_objects(const Git& git, std::vector<std::string> options, const std::string& tips) {
    // A partial clone lacks some objects, and an old stash or ORIG_HEAD may name one that is gone.
    options.insert(options.begin(), {"rev-list", "--objects", "--missing=allow-any", "--ignore-missing"});
    options.emplace_back("--stdin");
    return git.output(std::move(options), tips);
  }

  /// The commits that a merge, a rebase or the like still needs.
  [[nodiscard]] std::string unfinished_work() const {
    std::string tips;
    for (const char* name :
         {"ORIG_HEAD", "MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD", "REBASE_HEAD", "rebase-merge/onto",
          "rebase-merge/orig-head", "rebase-merge/autostash", "rebase-merge/git-rebase-todo", "rebase-apply/onto",
          "rebase-apply/orig-head", "rebase-apply/autostash", "sequencer/head", "sequencer/todo"}) {
      const std::string text = read_small_file(host_.git_dir / name);
      for (auto line : split_records(text)) {
        if (!is_commit_id(line)) ascii::take_until(line, " ");  // a step, such as `pick`
        if (const auto id = ascii::take_until(line, " "); is_commit_id(id, 7)) tips += concat({id, "\n"});
      }
    }
    return tips;
  }

  /// Finds credential files in stashes. `git stash -u` removes the file from the folder, so only the stash shows that
  /// it exists.
  void find_stashed(std::string_view listing) {
    CredentialFinder search(host_.top, stop_);
    for (auto path : split_records(listing)) {
      const std::string id(ascii::take_until(path, " "));
      const CredentialName name = path.empty() ? CredentialName::none : search.name_of(path);
      if (name == CredentialName::none || withheld_.is_revealed(path) || search.is_tracked(std::string(path))) continue;
      const bool counts =
          name == CredentialName::certain || holds_credential(name, scratch_.output({"cat-file", "-p", id}));
      if (counts) omitted_.insert(id);
    }
  }

  /// Writes the pack and returns its name. Each omitted blob gets a replace ref that points to the empty blob, so that
  /// `git log -p` and `git stash pop` still work.
  std::string pack(std::string_view listing, GitRefs& refs) {
    const auto lines = split_records(listing);
    std::string queries;
    for (auto path : lines) {
      const auto id = ascii::take_until(path, " ");
      const bool is_suspect =
          withheld_.files.contains(path) ||
          (omitted_.contains(id) && credential_name(path, host_.top.filename().native()) != CredentialName::none);
      if (is_suspect) queries += concat({id, "\n"});
    }
    omitted_.clear();
    std::string wanted;
    if (!queries.empty()) {
      const std::string empty = scratch_.run({"hash-object", "-w", "--stdin"}).line();
      const std::string answers = scratch_.output({"cat-file", "--batch-check=%(objecttype) %(objectname)"}, queries);
      for (auto id : split_records(answers)) {
        if (ascii::take_until(id, " ") != "blob" || id == empty) continue;
        omitted_.emplace(id);
        refs[concat({"refs/replace/", id})] = empty;
      }
      wanted = empty + '\n';
    }
    for (auto line : lines) {
      if (const auto id = ascii::take_until(line, " "); !omitted_.contains(id)) wanted += concat({id, "\n"});
    }
    if (wanted.empty()) return {};
    // It keeps the deltas that the host has, and looks for no new ones.
    return scratch_
        .run({"pack-objects", "--quiet", "--window=0", "--delta-base-offset", "--compression=1", "objects/pack/pack"},
             {.text = wanted})
        .line();
  }

  const HostRepository& host_;
  const WithheldPaths& withheld_;
  const Git& scratch_;
  std::filesystem::path folder_;
  std::stop_token stop_;
  std::set<std::string, std::less<>> omitted_;
};

}  // namespace paddock::detail
