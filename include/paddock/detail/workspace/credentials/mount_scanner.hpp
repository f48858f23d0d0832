#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include <paddock/detail/platform/files.hpp>
#include <paddock/detail/platform/folder_watch.hpp>
#include <paddock/detail/store/tree.hpp>
#include <paddock/detail/workspace/credentials/credential_finder.hpp>

namespace paddock::detail {

/// Who made the changes in a mounted folder since the last scan.
enum class ChangeAuthor : std::uint8_t {
  user,
  agent,
  undecided,  ///< A command is running, so the files are withheld until the next scan decides.
};

/// Tracks the credential files in one mounted folder, which both the user and the agent can change. Paths are relative
/// to that folder.
class MountScanner {
 public:
  /// `is_exempt` says which paths are never withheld. `real` has no links in it.
  MountScanner(std::filesystem::path real, bool writable, std::function<bool(const std::string&)> is_exempt)
      : real_(std::move(real)),
        is_exempt_(std::move(is_exempt)),
        folder_(real_),
        watch_({.max_folders = limits::watched_folders, .unlocks_folders = writable}) {
    watch_.add_root(os_check(os::duplicate(folder_.handle().get()), "cannot open a mounted folder"));
  }
  MountScanner(const MountScanner&) = delete;
  MountScanner& operator=(const MountScanner&) = delete;

  void scan(ChangeAuthor author, const std::stop_token& stop) {
    CredentialFinder search(real_, stop, [this](const std::filesystem::path& top) { return is_new_repository(top); });
    watch_.visit_new([&](const FolderWatch::Place& place, os::FileType type) {
      const std::string& path = place.path;
      const auto name = base_name(path);
      if (name == ".git") return git_entries_.insert(path), false;
      if (type == os::FileType::directory) return throw_if_stopped(stop), !is_package_folder(name);
      if (search.name_of(path) != CredentialName::none && !is_exempt_(path)) files_.try_emplace(path);
      return false;
    });
    if (!initial_git_entries_) initial_git_entries_ = git_entries_;
    std::set<Stamp> withheld_before;
    for (const auto& entry : files_) {
      if (entry.second.state == State::withheld) withheld_before.insert(entry.second.stamp);
    }
    std::vector<std::string> targets;
    for (auto next = files_.begin(); next != files_.end();) {
      const bool exists = update(next->first, next->second, author, search, withheld_before, targets);
      next = exists ? std::next(next) : files_.erase(next);
    }
    for (const std::string& path : targets) withhold_link_target(path);
    find_hard_links(search);
  }

  [[nodiscard]] std::vector<std::string> withheld() const {
    std::vector<std::string> paths;
    for (const auto& [path, file] : files_) {
      if (file.state == State::withheld || file.state == State::undecided) paths.push_back(path);
    }
    return paths;
  }

  /// Returns the files that the agent created, with their sizes and times.
  [[nodiscard]] Tree own() const {
    Tree own;
    for (const auto& [path, file] : files_) {
      if (file.state != State::own) continue;
      own.push_back({.path = path, .mtime_ns = file.stamp.mtime_ns, .size = file.stamp.size});
    }
    return own;
  }

  /// Treats a file as the agent's if its size and time are the same as in an earlier session.
  void adopt(const std::string& path, const TreeEntry& earlier) {
    const auto found = files_.find(path);
    if (found == files_.end()) return;
    File& file = found->second;
    if (file.stamp.size == earlier.size && file.stamp.mtime_ns == earlier.mtime_ns) file.state = State::own;
  }

  [[nodiscard]] const std::filesystem::path& folder() const { return real_; }

  /// Every `.git` entry that has been seen.
  [[nodiscard]] const std::set<std::string>& git_entries() const { return git_entries_; }

 private:
  enum class State : std::uint8_t { unseen, open, own, undecided, withheld };

  struct Stamp {
    std::uint64_t device = 0;
    std::uint64_t inode = 0;
    std::uint64_t size = 0;
    std::int64_t mtime_ns = 0;
    auto operator<=>(const Stamp&) const = default;
  };

  struct File {
    State state = State::unseen;
    Stamp stamp{};
    std::uint64_t links = 1;
    std::uint64_t links_searched = 1;
  };

  static Stamp stamp_of(const FileInfo& info) { return {info.device, info.inode, info.size, info.mtime_ns}; }

  /// Only the repositories that existed at the start are protected from commands.
  [[nodiscard]] bool is_new_repository(const std::filesystem::path& top) const {
    return initial_git_entries_ && host::within(top, real_) &&
           !initial_git_entries_->contains((top / ".git").lexically_relative(real_));
  }

  /// Returns whether the file is still there. `targets` gets the files that it is a link to.
  bool update(const std::string& path, File& file, ChangeAuthor author, CredentialFinder& search,
              const std::set<Stamp>& withheld_before, std::vector<std::string>& targets) const {
    std::optional<FileInfo> info;
    try {
      info = folder_.stat(path);
    } catch (const PathError&) {
      return false;  // a link has taken the place of its folder
    } catch (const SandboxError&) {
      // Its folder is unreadable, but a command could make it readable again.
      if (file.state != State::unseen) return true;
      file.state = author == ChangeAuthor::agent ? State::own : search.is_tracked(path) ? State::open : State::withheld;
      return true;
    }
    if (!info || (info->kind != FileKind::file && info->kind != FileKind::symlink)) return false;
    const bool is_same = std::exchange(file.stamp, stamp_of(*info)) == stamp_of(*info);
    file.links = info->links;
    if (!is_same) file.links_searched = 1;
    // The agent cannot replace or move a withheld file, so the user must have done it.
    if (withheld_before.contains(file.stamp)) file.state = State::withheld;
    const bool is_link = info->kind == FileKind::symlink;  // what it leads to may have changed
    if (file.state == State::withheld && !is_link) return true;
    if (is_same && (file.state == State::own || (file.state == State::open && !is_link))) return true;
    if (author == ChangeAuthor::agent && file.state != State::withheld) {
      if (!is_same || file.state == State::undecided) file.state = State::own;
      return true;
    }
    const auto found = search.withheld_for(*info);
    if (file.state != State::withheld) file.state = State::open;
    for (const std::string& one : found) {
      if (one != path) {
        targets.push_back(one);
      } else if (file.state != State::withheld) {
        file.state = author == ChangeAuthor::user ? State::withheld : State::undecided;
      }
    }
    return true;
  }

  void withhold_link_target(const std::string& path) {
    if (is_exempt_(path)) return;
    File& file = files_[path];
    if (file.state != State::own) file.state = State::withheld;
  }

  /// Finding hard links needs a full walk, so that is done only when a withheld file's link count has grown.
  void find_hard_links(CredentialFinder& search) {
    std::set<Stamp> linked;
    for (auto& entry : files_) {
      File& file = entry.second;
      if (file.state == State::withheld && file.links > file.links_searched) linked.insert(file.stamp);
    }
    if (linked.empty()) return;
    folder_.walk(".", [&](const FileInfo& info) {
      if (linked.contains(stamp_of(info)) && !is_exempt_(info.path) && !search.is_tracked(info.path)) {
        files_[info.path] = {State::withheld, stamp_of(info), info.links, info.links};
      }
      return info.name() != ".git" && path_fault(info.path) == PathFault::none;
    });
  }

  std::filesystem::path real_;
  std::function<bool(const std::string&)> is_exempt_;
  HostFolder folder_;
  FolderWatch watch_;
  std::map<std::string, File, PathOrder> files_;  // those with a credential's name, and those that such a name leads to
  std::set<std::string> git_entries_;
  std::optional<std::set<std::string>> initial_git_entries_;
};

}  // namespace paddock::detail
