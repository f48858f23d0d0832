#pragma once

#include <cstddef>
#include <cstdint>
#include <future>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include <paddock/detail/platform/file_systems.hpp>
#include <paddock/detail/workspace/cache/set_aside.hpp>
#include <paddock/detail/workspace/locked_workspace.hpp>

namespace paddock::detail {

/// Finds out what a kept tree holds now, on a thread of its own. The caller must leave the workspace's tracker alone
/// until it has the result. A file that may have changed without showing it is read again.
inline std::future<void> examine_kept_tree_meanwhile(LockedWorkspace& workspace, bool has_tree,
                                                     const std::stop_token& stop) {
  if (!has_tree) return std::async(std::launch::deferred, [] {});
  return std::async(std::launch::async, [&workspace, stop] {
    workspace.walk(stop);
    if (workspace.tracker().scanner().crowded() != Subtrees()) throw SandboxError("a kept tree has too many entries");
    const TrackedEntries& entries = workspace.tracker().entries();
    workspace.hash([&](const TreeEntry& file) { return file.is_unread() && entries.find(file.path)->pristine; },
                   {stop});
  });
}

/// Works out how little must be written to turn an examined tree into the wanted one.
class TreeUpdate {
 public:
  /// `wanted` is in PathOrder.
  TreeUpdate(LockedWorkspace& workspace, std::span<const TreeEntry* const> wanted)
      : workspace_(workspace), wanted_(wanted), candidates_(wanted.size()) {
    const TrackedEntries& entries = workspace.tracker().entries();
    std::size_t index = 0;
    for (auto next = entries.begin(); next != entries.end();) {
      const TrackedEntry& there = *next++;
      const std::string& path = there.entry.path;
      while (index < wanted.size() && PathOrder{}(wanted[index]->path, path)) ++index;
      const TreeEntry* entry = index < wanted.size() && wanted[index]->path == path ? wanted[index] : nullptr;
      if (entry != nullptr && can_stay(there, *entry)) {
        candidates_[index] = &there;
      } else if (!there.entry.is_folder() || !left_out_.lie_in(path)) {  // the backend has made the way to a mount
        strays_.push_back(path);
        next = entries.after(path);
      } else if (there.pristine && !has_plain_attributes(there)) {
        throw SandboxError("a kept tree has a folder that is not as it was made");
      }
    }
  }

  /// For each wanted entry, the one that stands in for it, or null. The content of files has not been compared, so the
  /// caller must reset those whose content is not right.
  [[nodiscard]] std::span<const TrackedEntry*> candidates() { return candidates_; }

  /// Removes what is in the way or not wanted. Returns, for each wanted entry, whether it has to be written.
  [[nodiscard]] std::vector<bool> clear_the_way() {
    std::set<std::string_view> touched;  // the folders whose times change
    for (const std::string& path : left_out_) touched.insert(parent_path(path));
    workspace_.unlocker().relock_only({});
    if (!strays_.empty()) {
      SetAside unwanted(*workspace_.session().host_path(), workspace_.private_folder());
      for (const std::string& path : strays_) {
        unwanted.take(path);
        touched.insert(parent_path(path));
      }
    }
    for (std::size_t index = 0; index < wanted_.size(); ++index) {
      if (candidates_[index] == nullptr) touched.insert(parent_path(wanted_[index]->path));
    }
    std::vector<bool> must_write(wanted_.size());
    for (std::size_t index = 0; index < wanted_.size(); ++index) {
      const TrackedEntry* there = candidates_[index];
      const TreeEntry& entry = *wanted_[index];
      must_write[index] = there == nullptr || (entry.is_folder() && (there->entry.mode != entry.mode ||
                                                                     there->entry.mtime_ns != entry.mtime_ns ||
                                                                     touched.contains(entry.path)));
    }
    return must_write;
  }

 private:
  [[nodiscard]] bool can_stay(const TrackedEntry& there, const TreeEntry& entry) const {
    const TreeEntry& old = there.entry;
    if (!there.pristine || there.status != TrackedEntry::Status::present || old.kind != entry.kind) return false;
    if (old.is_folder()) return has_plain_attributes(there);
    return !there.has_hard_links && !old.is_unread() && old.size == entry.size && old.mode == entry.mode &&
           old.mtime_ns == entry.mtime_ns && old.target == entry.target && old.rooted == entry.rooted;
  }

  /// A change to a file's attributes shows in its ctime, but a folder's ctime also changes with its content.
  [[nodiscard]] bool has_plain_attributes(const TrackedEntry& folder) const {
    return plain_attributes_ && attributes_of(root_.open(folder.entry.path, Open::directory)) == plain_attributes_;
  }

  LockedWorkspace& workspace_;
  const Subtrees left_out_ = workspace_.left_out();
  const HostFolder root_{*workspace_.session().host_path()};
  const std::optional<FolderAttributes> plain_attributes_ = attributes_of(root_.open(".", Open::directory));
  std::span<const TreeEntry* const> wanted_;
  std::vector<const TrackedEntry*> candidates_;
  std::vector<std::string> strays_;
};

}  // namespace paddock::detail
