#pragma once

#include <algorithm>
#include <array>
#include <filesystem>
#include <functional>
#include <span>
#include <stop_token>
#include <string>
#include <vector>

#include <paddock/detail/store/partial_tree.hpp>
#include <paddock/detail/workspace/credentials/credential_finder.hpp>
#include <paddock/detail/workspace/git/host_branches.hpp>
#include <paddock/detail/workspace/git/host_repository.hpp>
#include <paddock/detail/workspace/host_places.hpp>
#include <paddock/detail/workspace/ignore.hpp>
#include <paddock/sandbox/change.hpp>
#include <paddock/sandbox/manifest_spec.hpp>

// The commits and stashes that an agent made in the git folders of its sandbox.
namespace paddock::detail {

/// Gives access to the files of a live workspace or a snapshot.
struct WorkspaceFiles {
  using Reader = std::function<void(std::size_t index, const ByteSource&)>;

  const Tree& tree;
  std::function<void(std::span<const TreeEntry* const>, const Reader&)> read;
  /// Returns what lies beneath a folder. If this is set, `tree` need have only the git folders and their refs.
  std::function<Tree(const std::string&)> list{};

  static WorkspaceFiles stored(const Tree& tree, const Contents& contents) {
    return {tree, [&contents](std::span<const TreeEntry* const> files, const Reader& reader) {
              for (std::size_t index = 0; index < files.size(); ++index) {
                reader(index, [&](const ByteSink& sink) { stream_file(*files[index], contents, sink); });
              }
            }};
  }

  static WorkspaceFiles live(const Tree& tree, SessionDriver& driver) {
    return {tree, [&driver](std::span<const TreeEntry* const> files, const Reader& reader) {
              std::vector<std::string> paths;
              std::ranges::transform(files, std::back_inserter(paths), &TreeEntry::path);
              driver.read(paths,
                          [&](std::size_t index, const FileInfo&, const ByteSource& all) { reader(index, all); });
            }};
  }
};

/// The files of a git folder that list many refs, or that say what it began with.
inline constexpr std::array<std::string_view, 5> git_ref_lists{"packed-refs", "logs/refs/stash", git_start_file,
                                                               git_history_file, git_state_file};

struct DeliveryOptions {
  std::string name{};  ///< Branches go under `paddock/NAME/`.
  bool dry_run = false;
  std::string folder = ".";         ///< Only repositories that lie in this folder of the workspace, or hold it.
  std::filesystem::path scratch{};  ///< By default, the folder for temporary files.
  std::stop_token stop{};
};

/// Returns `name`, or the start of `id` if `name` is empty.
inline std::string branch_group(const std::string& name, std::string_view id) {
  return name.empty() ? std::string(id.substr(0, 12)) : name;
}

struct StaleGitFolder {
  std::string project{};
  HostRepository host{};
};

/// Finds the host repository of a workspace folder, without following symlinks below the manifest's folder.
inline std::optional<HostRepository> repository_for(const std::string& project, const ManifestSpec& manifest,
                                                    const std::stop_token& stop) {
  const HostPlaces places(manifest);
  const auto [root, inner] = places.folder_of(project);
  const auto real = real_path_or_empty(root);
  if (real.empty()) return std::nullopt;
  if (inner == ".") return repository_of(real, stop);
  if (real_path_or_empty(real / inner) != real / inner) return std::nullopt;
  return nested_repository_at(real / inner, real, repository_of(real, stop));
}

/// One git folder of a workspace. All that it holds is untrusted.
class SandboxRepository {
 public:
  SandboxRepository(const WorkspaceFiles& files, const TreeEntry& git_folder)
      : files_(files), path_(git_folder.path), project_(parent_path(path_)) {
    const auto* end = std::find_if(&git_folder, files.tree.data() + files.tree.size(),
                                   [&](const TreeEntry& entry) { return !is_within(entry.path, path_); });
    entries_ = {&git_folder + 1, end};
    read_refs();
  }

  void deliver(const ManifestSpec& manifest, const DeliveryOptions& options, ChangeSummary& summary) const {
    if (new_tips(start_).empty() && ref_or_empty(refs_, "HEAD") == ref_or_empty(start_, "HEAD")) return;
    try {
      const auto host = repository_for(project_, manifest, options.stop);
      if (!host) throw GitError("the folder has no repository on the host");
      deliver_to(*host, has_start() ? start_ : refs_of(*host, options.stop), options, summary);
    } catch (const GitError& error) {
      summary.left_out.push_back(refusal("its commits", error.what()));
    }
  }

  /// Whether its refs are stored just as they are in `tree`.
  [[nodiscard]] bool has_refs_of(TreeView tree) const {
    return std::ranges::all_of(texts_, [&](const auto& file) {
      const std::string path = join_path(path_, file.first);
      return same_content(tree.find(path), find_entry(files_.tree, path));
    });
  }

  /// The state of the host's repository when the folder was made.
  [[nodiscard]] std::string host_state() const { return text_of(git_state_file); }

  /// Returns whether paddock created this git folder. Otherwise the agent created it, or an earlier release copied it.
  [[nodiscard]] bool has_start() const { return texts_.contains(git_start_file); }

 private:
  using Origin = Branch::Origin;

  struct Tip {
    Origin origin = Origin::branch;
    std::string name{};
    std::string id{};
  };

  [[nodiscard]] LeftOut refusal(std::string_view what, std::string_view why) const {
    return {path_, LeftOut::Reason::history, concat({what, " cannot be taken: ", why})};
  }

  void deliver_to(const HostRepository& host, const GitRefs& start, const DeliveryOptions& options,
                  ChangeSummary& summary) const {
    std::vector<Tip> tips = new_tips(start);
    if (tips.size() > limits::agent_branches) {
      tips.resize(limits::agent_branches);
      summary.left_out.push_back(refusal("further branches", "the limit is " + std::to_string(tips.size())));
    }
    const auto scratch = options.scratch.empty() ? std::filesystem::temp_directory_path() : options.scratch;
    CommitImport commits(host, scratch, options.stop);
    copy_objects(commits);
    commits.start_from(start, text_of(git_history_file));
    HostBranches branches(host, options.stop);
    const std::string own_head = ref_or_empty(refs_, "HEAD");
    std::string head = commits.on_host(own_head);
    std::string follows = head;
    for (const Tip& tip : tips) {
      try {
        // A tag or a detached HEAD needs a branch only for what no branch holds.
        const auto checked = commits.check(tip.id, tip.origin == Origin::branch || tip.origin == Origin::stash);
        if (!checked) continue;
        refuse_stubs(host, commits.added_empty_files(*checked), options.stop);
        Branch branch{.repository = project_,
                      .name = concat({"paddock/", safe_branch_name(options.name), "/", tip.name}),
                      .origin = tip.origin,
                      .commit = checked->commit,
                      .commit_count = checked->commits.size(),
                      .subjects = checked->subjects};
        branches.add(branch, *checked, options.dry_run);
        if (tip.id == own_head) std::tie(head, follows) = std::tie(branch.commit, branch.name);
        summary.branches.push_back(std::move(branch));
      } catch (const GitError& error) {
        summary.left_out.push_back(refusal(concat({"'", tip.name, "'"}), error.what()));
      }
    }
    if (!own_head.empty() && own_head != ref_or_empty(start, "HEAD") && head != host.head(options.stop)) {
      summary.moved_heads.push_back({project_, follows});
    }
  }

  /// Refuses commits that add a credential stub, which is possible if the agent bypasses the pre-commit hook. Checking
  /// out such a branch would silently replace the user's ignored file with the empty one.
  static void refuse_stubs(const HostRepository& host, const std::vector<std::string>& empty_files,
                           const std::stop_token& stop) {
    CredentialFinder finder(host.top, stop);
    for (const std::string& path : empty_files) {
      std::optional<FileInfo> info;
      ignoring_errors([&] { info = HostFolder(host.top).stat(path); });
      if (!info || finder.withheld_for(*info).empty()) continue;
      throw GitError(concat({"it adds an empty '", printable(path), "', which would replace your credential file"}));
    }
  }

  static GitRefs refs_of(const HostRepository& host, const std::stop_token& stop) {
    GitRefs refs = parse_refs(host.reader(stop).output({"for-each-ref", "--format=%(objectname) %(refname)"}));
    refs["HEAD"] = host.head(stop);
    add_stashes(refs, read_small_file(host.common_dir / "logs/refs/stash"));
    return refs;
  }

  [[nodiscard]] std::string text_of(std::string_view name) const { return ref_or_empty(texts_, name); }

  static bool is_head(std::string_view name) {
    return name == "HEAD" || (base_name(name) == "HEAD" && parent_path(parent_path(name)) == "worktrees");
  }

  void read_refs() {
    constexpr std::uint64_t most_ref_bytes = limits::path_bytes;
    std::vector<const TreeEntry*> wanted;
    for (const TreeEntry& entry : entries_) {
      const auto name = relative_path(entry.path, path_);
      const bool is_list = std::ranges::count(git_ref_lists, name) != 0;
      const bool is_ref = is_head(name) || name.starts_with("refs/");
      if (entry.is_file() && (is_list || is_ref) &&
          entry.size <= (is_list ? limits::file_read_bytes : most_ref_bytes)) {
        wanted.push_back(&entry);
      }
    }
    files_.read(wanted, [&](std::size_t index, const ByteSource& content) {
      std::string& text = texts_[std::string(relative_path(wanted[index]->path, path_))];
      content([&](std::string_view bytes) { text += bytes; });
    });

    start_ = parse_refs(text_of(git_start_file));
    refs_ = parse_refs(text_of("packed-refs"));
    for (const auto& [name, text] : texts_) {
      if (name != git_state_file && is_commit_id(ascii::trim(text))) refs_[name] = ascii::trim(text);
    }
    if (const std::string head = text_of("HEAD"); head.starts_with("ref: ")) {
      refs_["HEAD"] = ref_or_empty(refs_, ascii::trim(std::string_view(head).substr(5)));
    }
    add_stashes(refs_, text_of("logs/refs/stash"));
  }

  /// Returns the refs that point to a commit which no ref in `start` points to. Branches come first.
  [[nodiscard]] std::vector<Tip> new_tips(const GitRefs& start) const {
    constexpr std::size_t short_digits = 7;
    std::set<std::string_view> old;
    for (const auto& ref : start) old.insert(ref.second);
    std::vector<Tip> tips;
    for (const auto& ref : refs_) {
      const std::string& name = ref.first;
      const std::string& id = ref.second;
      if (id.empty() || old.contains(id)) continue;
      const auto after = [&](std::string_view lead) { return safe_branch_name(name.substr(lead.size())); };
      if (name.starts_with("refs/heads/")) tips.push_back({Origin::branch, after("refs/heads/"), id});
      if (name.starts_with("refs/stash/")) tips.push_back({Origin::stash, "stash-" + id.substr(0, short_digits), id});
      if (name.starts_with("refs/tags/")) tips.push_back({Origin::tag, "tag-" + after("refs/tags/"), id});
      if (is_head(name)) tips.push_back({Origin::detached_head, "detached", id});
    }
    std::ranges::sort(tips, {}, [](const Tip& tip) { return std::tie(tip.origin, tip.name, tip.id); });
    return tips;
  }

  void copy_objects(const CommitImport& commits) const {
    std::vector<const TreeEntry*> wanted;
    std::vector<std::filesystem::path> places;
    const Tree objects = files_.list ? files_.list(path_ + "/objects") : Tree();
    for (const TreeEntry& entry : files_.list ? std::span(objects) : entries_) {
      auto place = entry.is_file() ? commits.place_for(relative_path(entry.path, path_)) : std::filesystem::path();
      if (place.empty()) continue;
      wanted.push_back(&entry);
      places.push_back(std::move(place));
    }
    files_.read(wanted, [&](std::size_t index, const ByteSource& content) {
      const Fd file = create_file(places[index]);
      content([&](std::string_view bytes) {
        if (!write_all(file, bytes)) throw_file_error("write", places[index].native(), errno);
      });
    });
  }

  const WorkspaceFiles& files_;
  std::string path_;
  std::string project_;
  std::span<const TreeEntry> entries_;
  std::map<std::string, std::string, std::less<>> texts_;

  GitRefs start_;
  GitRefs refs_;
};

inline bool is_git_folder(const TreeEntry& entry) {
  return entry.is_folder() && base_name(entry.path) == ".git" && !is_in_git_folder(parent_path(entry.path));
}

/// Returns the git folders whose host repository's refs have changed, and that have no commits which the host lacks. It
/// changes nothing.
inline std::vector<StaleGitFolder> stale_git_folders(const WorkspaceFiles& files, const ManifestSpec& manifest,
                                                     const DeliveryOptions& options) {
  std::vector<StaleGitFolder> stale;
  for (const TreeEntry& entry : files.tree) {
    if (!is_git_folder(entry)) continue;
    const std::string project(parent_path(entry.path));
    const SandboxRepository repository(files, entry);
    try {
      const auto host = repository.has_start() ? repository_for(project, manifest, options.stop) : std::nullopt;
      if (!host || host->state(options.stop) == repository.host_state()) continue;
      ChangeSummary summary;
      repository.deliver(manifest, options, summary);
      if (summary.left_out.empty() && std::ranges::all_of(summary.branches, &Branch::already_there)) {
        stale.push_back({project, *host});
      }
    } catch (const GitError&) {
      continue;  // the sandbox keeps the history that it has
    }
  }
  return stale;
}

/// Imports the new commits of each git folder into its host repository as branches. It fills in the whole summary
/// except `changes`. Commits that cannot be imported are reported with a reason. A repository that is not in `before`
/// was created by the agent.
inline ChangeSummary deliver_commits(const WorkspaceFiles& files, TreeView before, const ManifestSpec& manifest,
                                     const DeliveryOptions& options) {
  ChangeSummary summary;
  for (const TreeEntry& entry : files.tree) {
    const auto project = parent_path(entry.path);
    if (!is_git_folder(entry) || !(is_within(project, options.folder) || is_within(options.folder, project))) continue;
    throw_if_stopped(options.stop);
    const SandboxRepository repository(files, entry);
    if (repository.has_start() || before.find(entry.path) != nullptr) {
      if (repository.has_start() || !repository.has_refs_of(before)) repository.deliver(manifest, options, summary);
    } else if (!HostPlaces(manifest).is_mounted(entry.path)) {
      summary.left_out.push_back({entry.path, LeftOut::Reason::history, "it is a repository that the agent made"});
    }
  }
  return summary;
}

/// Reverts a branch that `deliver_commits` created or moved, unless the user has built on it. Returns whether it was
/// reverted, or would be in a dry run.
inline bool withdraw_branch(const Branch& branch, const ManifestSpec& manifest, bool dry_run,
                            const std::stop_token& stop) {
  try {
    const auto host = repository_for(normal_path(branch.repository), manifest, stop);
    return host && HostBranches(*host, stop).remove(branch, dry_run);
  } catch (const GitError&) {
    return false;  // a branch that stays does no harm
  }
}

}  // namespace paddock::detail
