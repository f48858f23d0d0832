#pragma once

#include <cerrno>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include <paddock/detail/core/ascii.hpp>
#include <paddock/detail/platform/fd.hpp>
#include <paddock/detail/sandbox/scratch_folder.hpp>
#include <paddock/detail/sandbox/session_class.hpp>
#include <paddock/detail/workspace/credentials/credential_finder.hpp>
#include <paddock/detail/workspace/git/git_folder.hpp>
#include <paddock/detail/workspace/git/git_source.hpp>
#include <paddock/detail/workspace/host_folder.hpp>
#include <paddock/detail/workspace/ignore.hpp>
#include <paddock/detail/workspace/tracking/tracked_entries.hpp>
#include <paddock/sandbox/transfer.hpp>

namespace paddock::detail {

/// Removes what lies beneath `path` from a map in PathOrder.
template <class Map>
void erase_beneath(Map& map, std::string_view path) {
  auto inner = map.upper_bound(path);
  while (inner != map.end() && is_within(inner->first, path)) inner = map.erase(inner);
}

/// Lists the files that manifest entries will write into a workspace, and the source of each file's content.
class CopyPlan {
 public:
  /// A host file or folder that is copied.
  struct HostSource {
    std::string at;  ///< Its destination in the workspace.
    std::filesystem::path folder;
    std::string top;  ///< Its path within `folder`.
    /// Null for a file that the manifest names itself, since there may be more of those than descriptors.
    const HostFolder* opened = nullptr;

    /// The path within `folder` of the copy at `path`.
    [[nodiscard]] std::string inner_path(std::string_view path) const {
      return join_path(top, relative_path(path, at));
    }
  };
  struct Origin {
    std::string_view content{};
    const HostSource* source = nullptr;  ///< Null if `content` is the file's.
    FileStamp stamp{};                   ///< Of the host's entry, when it was listed.
  };
  struct Item {
    TreeEntry entry;
    Origin origin{};
    bool is_stub = false;      ///< For a withheld file.
    bool is_revealed = false;  ///< It is a revealed credential file, or another name of one.

    /// The item must have a source.
    [[nodiscard]] std::filesystem::path host_path() const {
      return origin.source->folder / origin.source->inner_path(entry.path);
    }
  };

  enum class GitFolders : std::uint8_t { included, left_out };

  CopyPlan(const Session& session, std::stop_token stop, GitFolders git_folders = GitFolders::included)
      : session_(session), git_folders_(git_folders), stop_(std::move(stop)) {
    const ManifestSpec& manifest = session.manifest();
    for (const auto& subtree : manifest.policy.denied) denied_.add(subtree);
    for (const auto& entry : manifest.entries) {
      if (std::holds_alternative<source::Mount>(entry.source) && entry.path != ".") mounts_.add(entry.path);
    }
  }

  void add(const Entry& entry) {
    throw_if_stopped(stop_);
    if (denied_.hold(entry.path)) return;
    try {
      refuse_blocked(entry.path);
      use_exclusions(entry);
      std::visit([&](const auto& from) { add(entry.path, from); }, entry.source);
    } catch (const FileNotFoundError& error) {
      throw FileNotFoundError(concat({error.what(), " (for the manifest entry '", printable(entry.path), "')"}));
    }
    if (entry.options.permissions) items.at(entry.path).entry.mode = *entry.options.permissions;
    if (entry.path == "." && !entry.options.permissions) items.erase(".");
  }

  /// Adds the folders on the way to the manifest's entries, which writing those would make.
  void add_missing_folders() {
    for (const Entry& entry : session_.manifest().entries) {
      if (denied_.hold(entry.path)) continue;
      for (auto folder = parent_path(entry.path); folder != "."; folder = parent_path(folder)) {
        if (!items.contains(folder) && !mounts_.hold(folder)) add(std::string(folder), source::Dir{});
      }
    }
  }

  /// Applies the entry's `exclude` patterns to the files that are added from now on.
  void use_exclusions(const Entry& entry) {
    excluded_ = {};
    excluded_from_ = entry.path;
    const auto* dir = std::get_if<source::LocalDir>(&entry.source);
    if (dir == nullptr) return;
    for (const std::string& line : dir->exclude) excluded_.add_lines(without_empty_names(line));
  }

  /// Adds a git folder for `host` to the workspace's folder `project`. Where that fails, it warns and returns false.
  bool add_git_folder(const std::string& project, const HostRepository& host) {
    try {
      refuse_denied_history(project, host);
      const GitFolder made(host, scratch_.emplace_back(real_path_or_empty(private_folder_)).path(),
                           omitted_from(project), withheld_from(project), stop_);
      note_revision(project, made.revision());
      if (!made.omitted().empty()) {
        warnings.push_back(concat({"git tracks '", printable(join_path(project, made.omitted())),
                                   "', so commands can read it from the history. To prevent that, exclude .git too"}));
      }
      for (const auto& [path, source] : made.parts()) {
        // There are hundreds of parts, so all are opened relative to one descriptor.
        add_files({join_path(join_path(project, ".git"), path), "/", source.relative_path()});
      }
      return true;
    } catch (const GitError& error) {
      warn_about_git(host.folder(), error.what());
    } catch (const std::system_error& error) {
      warn_about_git(host.folder(), error.what());
    }
    return false;
  }

  void warn_about_git(const std::filesystem::path& folder, std::string_view cause) {
    warnings.push_back(
        concat({"git may not work in the sandbox for '", printable(folder.native()), "', since ", cause}));
  }

  /// The paths of the items that stand in for withheld files.
  [[nodiscard]] std::vector<std::string> stubs() const {
    std::vector<std::string> paths;
    std::ranges::copy_if(withheld, std::back_inserter(paths), [&](const std::string& path) {
      const auto item = items.find(path);
      return item != items.end() && item->second.is_stub;
    });
    return paths;
  }

  std::map<std::string, Item, PathOrder> items;
  /// The credential files, including excluded ones. Their content is removed from git folders that are added later.
  std::set<std::string, PathOrder> withheld;
  std::map<std::string, std::string> revisions;
  std::vector<Skipped> skipped;  ///< By host path.
  std::vector<std::string> warnings;

 private:
  enum class Credentials : std::uint8_t { withheld, tracked };  ///< In a fresh checkout, git tracks every file.

  /// A host file or folder to copy recursively, and its destination in the workspace.
  struct Source {
    std::string at{};
    std::filesystem::path host{};
    std::string top = ".";
    std::vector<std::string>* git_entries = nullptr;  ///< If set, `.git` entries are listed here and not copied.
    /// If set, it is called for every entry that is not a folder, even one that is not copied.
    std::function<void(const FileInfo&)> observe{};
  };

  void refuse_blocked(std::string_view path) const {
    for (auto folder = parent_path(path); folder != "."; folder = parent_path(folder)) {
      if (const auto outer = items.find(folder); outer != items.end() && !outer->second.entry.is_folder()) {
        throw PathError(concat({"the manifest entry '", printable(path), "' lies under '", printable(folder),
                                "', which is a file or a symbolic link"}));
      }
    }
  }

  void put(Item item) {
    budget_.add(item.entry);
    std::string path = item.entry.path;
    const auto place = items.insert_or_assign(std::move(path), std::move(item)).first;
    if (place->second.entry.is_folder()) return;
    for (auto inner = std::next(place); inner != items.end() && is_within(inner->first, place->first);)
      inner = items.erase(inner);
  }

  void add(const std::string& path, const source::File& file) {
    put({{.path = path, .mode = 0644, .mtime_ns = now_ns_, .size = file.content.size()}, {.content = file.content}});
  }

  void add(const std::string& path, const source::Dir& /*dir*/) {
    if (const auto there = items.find(path); there != items.end() && there->second.entry.is_folder()) return;
    put({{.path = path, .kind = FileKind::directory, .mode = 0755, .mtime_ns = now_ns_}});
  }

  void add(const std::string& path, const source::LocalFile& file) {
    std::error_code error;
    const auto host = std::filesystem::canonical(file.host, error);
    if (error) throw_file_error("read", file.host.native(), error.value());
    auto info = HostFolder(host.parent_path()).stat(host.has_filename() ? host.filename() : ".");
    if (!info || info->kind != FileKind::file) {
      throw SandboxError(
          concat({"'", printable(file.host.native()), "' is not a regular file; for a folder, use local_dir"}));
    }
    info->path = path;
    sources_.push_back({path, host.parent_path(), host.filename()});
    put({to_tree_entry(*info), {.source = &sources_.back(), .stamp = FileStamp::of(*info)}});
  }

  void add(const std::string& path, const source::LocalDir& dir) { add_project(path, dir.host, Credentials::withheld); }

  void add(const std::string& path, const source::GitRepo& repo) {
    const auto& checkout = scratch_.emplace_back(private_folder_).path();
    note_revision(path, fetch_git(repo, checkout, stop_));
    if (repo.subpath.empty()) return add_project(path, checkout, Credentials::tracked);
    if (const auto top = HostFolder(checkout).stat(repo.subpath); !top || top->kind != FileKind::directory) {
      throw FileNotFoundError(concat({"the repository has no folder '", printable(repo.subpath), "'"}));
    }
    std::vector<std::string> dropped;
    deny_link_targets(path, checkout / repo.subpath);
    add_files({path, checkout, repo.subpath, &dropped});
  }

  void add(const std::string& path, const source::Mount& mount) {
    try {
      const auto host = mount.cloud ? std::nullopt : repository_of(mount.host, stop_);
      if (host) note_revision(path, host->head(stop_));
    } catch (const GitError&) {
      return;  // opening the session has warned of it
    }
  }

  void note_revision(const std::string& path, std::string commit) {
    if (!commit.empty()) revisions[path] = std::move(commit);
  }

  /// Denies the targets of denied symlinks. The links themselves are not copied, so nothing else would protect the
  /// targets.
  void deny_link_targets(const std::string& at, const std::filesystem::path& host) {
    std::error_code missing;
    const auto top = std::filesystem::canonical(host, missing);
    for (const auto& denied : session_.manifest().policy.denied) {
      if (denied == at || !is_within(denied, at)) continue;
      const auto target = std::filesystem::canonical(top / relative_path(denied, at), missing).lexically_relative(top);
      if (missing || target.empty() || target == "." || *target.begin() == "..") continue;
      denied_.add(join_path(at, target.native()));
    }
  }

  static bool is_git_config(const TreeEntry& entry) {
    const auto name = base_name(entry.path);
    if (!entry.is_file() || (name != "config" && name != "config.worktree")) return false;
    return base_name(parent_path(entry.path)) == ".git" || ascii::contains(entry.path, ".git/modules/") ||
           ascii::contains(entry.path, ".git/worktrees/");
  }

  /// Normalizes a pattern. In git, `./a`, `a/./b` and `a//b` match nothing, but a user who excludes them does not want
  /// them copied.
  static std::string without_empty_names(std::string line) {
    if (line.starts_with("./") || line.starts_with("!./")) line.erase(line.find('.'), 1);
    for (const std::string_view empty : {"/./", "//"}) {
      for (std::size_t at = 0; (at = line.find(empty, at)) != std::string::npos;) line.erase(at, empty.size() - 1);
    }
    return line;
  }

  [[nodiscard]] bool is_omitted(std::string_view path, bool is_folder) const {
    return denied_.hold(path) || (path != excluded_from_ && is_within(path, excluded_from_) &&
                                  excluded_.verdict(relative_path(path, excluded_from_), is_folder).value_or(false));
  }

  [[nodiscard]] GitFolder::PathFilter omitted_from(const std::string& project) const {
    if (excluded_.empty() && !denied_.lie_in(project)) return nullptr;
    return [this, project](std::string_view file) {
      const std::string path = join_path(project, file);
      for (auto folder = parent_path(path); folder != "."; folder = parent_path(folder)) {
        if (is_omitted(folder, true)) return true;
      }
      return is_omitted(path, false);
    };
  }

  /// History that lies outside the folder must not bring in what the manifest denies.
  void refuse_denied_history(const std::string& project, const HostRepository& host) const {
    std::vector<std::string> paths;
    for (const auto& denied : denied_) {
      if (is_within(denied, project)) paths.push_back(concat({":(literal)", relative_path(denied, project)}));
    }
    if (paths.empty() || is_within(host.common_dir.native(), host.folder().native())) return;
    using Arguments = std::vector<std::string>;
    for (Arguments search : {Arguments{"ls-files", "--"}, Arguments{"rev-list", "--max-count=1", "--all", "--"}}) {
      search.insert(search.end(), paths.begin(), paths.end());
      if (!host.reader(stop_).output(search).empty()) throw GitError("its history holds a denied path");
    }
  }

  [[nodiscard]] WithheldPaths withheld_from(const std::string& project) const {
    WithheldPaths paths{.is_revealed = [this, project](std::string_view path) {
      return is_revealed(session_.manifest(), join_path(project, path));
    }};
    for (const std::string& path : withheld) {
      if (is_within(path, project)) paths.files.emplace(relative_path(path, project));
    }
    return paths;
  }

  /// Adds a folder's files, and replaces each credential file with an empty stub.
  void add_files_without_credentials(Source source) {
    CredentialFinder search(real_path_or_empty(source.host), stop_);
    std::vector<FileInfo> named;
    std::multimap<std::pair<std::uint64_t, std::uint64_t>, std::string> hard_links;
    source.observe = [&](const FileInfo& info) {
      if (search.name_of(info.path) != CredentialName::none) named.push_back(info);
      if (info.links > 1) hard_links.emplace(std::pair(info.device, info.inode), info.path);
    };
    add_files(source);
    const auto withhold = [&](const std::string& inner) {
      const std::string path = join_path(source.at, inner);
      if (is_revealed(session_.manifest(), path)) return;
      withheld.insert(path);
      const auto item = items.find(path);
      if (item == items.end()) return;
      const TreeEntry& old = item->second.entry;
      item->second = {{.path = path, .mode = old.is_file() ? old.mode : 0600, .mtime_ns = old.mtime_ns}, {}, true};
    };
    const auto note_revealed = [&](const std::string& inner) {
      if (const auto item = items.find(join_path(source.at, inner)); item != items.end())
        item->second.is_revealed = true;
    };
    for (const FileInfo& info : named) {
      const bool is_let_in = is_revealed(session_.manifest(), join_path(source.at, info.path));
      const auto treat = [&](const std::string& path) { is_let_in ? note_revealed(path) : withhold(path); };
      for (const std::string& inner : search.withheld_for(info)) {
        treat(inner);
        const auto file = inner == info.path ? info : folders_.at(source.host).stat(inner).value_or(info);
        for (auto [other, end] = hard_links.equal_range({file.device, file.inode}); other != end; ++other) {
          if (!search.is_tracked(other->second)) treat(other->second);
        }
      }
    }
  }

  /// Whether a `.git` that git could not read may hold a copy of a credential file.
  [[nodiscard]] bool may_hold_credentials(const std::string& project, const std::filesystem::path& git_entry) const {
    return !withheld_from(project).files.empty() ||
           (has_stash({.common_dir = git_entry}) && !is_revealed(session_.manifest(), project));
  }

  /// Adds a folder's files, and replaces each `.git` with a git folder that is built for the sandbox.
  void add_project(const std::string& at, const std::filesystem::path& host, Credentials credentials) {
    deny_link_targets(at, host);
    const auto own = repository_at(host);
    if (own && own->common_dir != own->top / ".git" && own->common_dir != own->top &&
        is_within(own->common_dir.native(), own->top.native())) {
      mounts_.add(join_path(at, own->common_dir.lexically_relative(own->top).native()));
    }
    std::vector<std::string> git_entries;
    const Source files{at, host, ".", &git_entries};
    credentials == Credentials::withheld ? add_files_without_credentials(files) : add_files(files);
    if (git_folders_ == GitFolders::left_out) return;

    std::optional<HostRepository> outer;
    try {
      if (!is_omitted(join_path(at, ".git"), true)) outer = repository_of(host, stop_);
    } catch (const GitError& error) {
      warn_about_git(host, error.what());
    }
    if (outer && outer->is_subfolder()) add_git_folder(at, *outer);
    for (const std::string& entry : git_entries) {
      const std::string inner(parent_path(entry));
      if (inner == "." && outer && outer->is_subfolder()) continue;
      const auto found = inner == "." ? outer : nested_repository_at(host / inner, host, outer);
      if (found && add_git_folder(join_path(at, inner), *found)) continue;
      if (!found && inner == "." && has_git_entry(host))
        warn_about_git(host, "its .git is damaged or points to a missing folder");
      if (may_hold_credentials(join_path(at, inner), host / entry)) {
        warnings.push_back(concat({"the copy leaves out '", printable((host / entry).native()),
                                   "', since it may hold a copy of a credential file"}));
      } else {
        add_files({join_path(at, entry), host, entry});
      }
    }
  }

  void add_files(const Source& source) {
    const HostFolder* folder = &folders_.try_emplace(source.host, source.host).first->second;
    const HostSource& from = sources_.emplace_back(HostSource{normal_path(source.at), source.host, source.top, folder});
    const auto is_unreadable = [&](const FileInfo& info) {
      const bool may_be = info.kind == FileKind::file && (info.mode & 0444U) != 0444U;
      return info.unlistable || (may_be && !folder->open(info.path, Open::no_block) && errno == EACCES);
    };
    const auto visit = [&](const FileInfo& info) {
      throw_if_stopped(stop_);
      if (source.observe && info.kind != FileKind::directory) source.observe(info);
      TreeEntry entry = to_tree_entry(info);
      entry.path = join_path(from.at, relative_path(info.path, source.top));
      // A shorter path cannot exceed any limit, so it is not checked.
      if (entry.path.size() > limits::path_name_bytes) entry.path = normal_path(entry.path);
      if (info.kind == FileKind::other || is_omitted(entry.path, entry.is_folder())) return false;
      if (source.git_entries != nullptr && info.path != source.top) {
        if (mounts_.hold(entry.path)) return false;
        if (info.name() == ".git") return source.git_entries->push_back(info.path), false;
      }
      if (is_unreadable(info)) {
        skipped.push_back({source.host / info.path, "its permissions do not let it be read"});
        return false;
      }
      Origin origin{.source = &from, .stamp = FileStamp::of(info)};
      if (is_git_config(entry)) {
        if (entry.size > limits::file_read_bytes) throw_file_error("read", (source.host / info.path).native(), EFBIG);
        const Fd file = folder->open(info.path, Open::no_block);
        if (!file) throw_file_error("read", (source.host / info.path).native(), errno);
        origin = {.content = git_configs_.emplace_back(without_git_credentials(read_all(file)))};
        entry.size = origin.content.size();
      }
      put({std::move(entry), origin});
      return true;
    };
    const auto top = folder->stat(source.top);
    if (top && visit(*top) && top->kind == FileKind::directory) folder->walk(source.top, visit);
  }

  const Session& session_;
  const std::filesystem::path& private_folder_ = session_.driver().identity().private_folder;
  GitFolders git_folders_;
  std::stop_token stop_;
  Subtrees denied_;
  Subtrees mounts_;
  IgnoreFile excluded_;
  std::string excluded_from_ = ".";
  TreeBudget budget_;
  std::deque<ScratchFolder> scratch_;
  std::deque<std::string> git_configs_;  // origins point into these three
  std::deque<HostSource> sources_;
  std::map<std::filesystem::path, HostFolder> folders_;
  std::int64_t now_ns_ = wall_clock_ns();
};

}  // namespace paddock::detail
