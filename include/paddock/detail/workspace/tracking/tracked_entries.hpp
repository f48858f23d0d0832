#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <ranges>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

#include <paddock/detail/store/tree.hpp>

namespace paddock::detail {

/// With the size and mtime, this changes whenever a file's content does, unless that happens within one clock tick.
struct FileStamp {
  std::int64_t ctime_ns = 0;
  std::uint64_t device = 0;
  std::uint64_t inode = 0;

  static FileStamp of(const FileInfo& info) { return {info.ctime_ns, info.device, info.inode}; }

  /// An upper bound on the tick of the file system's clock. A round time suggests a coarse one.
  [[nodiscard]] std::chrono::nanoseconds tick() const {
    return std::chrono::milliseconds(ctime_ns % 10'000'000 == 0 ? 2025 : 25);
  }

  /// Whether any write after the time `clock_ns` changes the stamp.
  [[nodiscard]] bool is_settled_at(std::int64_t clock_ns) const {
    return ctime_ns != 0 && ctime_ns < clock_ns - tick().count();
  }

  bool operator==(const FileStamp&) const = default;
};

inline std::int64_t wall_clock_ns() {
  return std::chrono::nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count();
}

/// What is known of one path in a sandbox.
struct TrackedEntry {
  enum class Status : std::uint8_t { present, gone, special, too_deep, unreadable, oversized };

  TreeEntry entry;
  FileStamp stamp{};
  bool has_hard_links = false;
  bool settled = true;        ///< Any later write changes the stamp.
  bool lacked_space = false;  ///< It was skipped for lack of space, and has not changed since.
  bool just_written = false;  ///< By the harness, which knows its content but not yet its stamp.
  /// It is as it was copied from the host, and is no secret, so a cache may keep it. A folder may hold other entries.
  bool pristine = false;
  Status status = Status::present;
  std::uint64_t version = 0;
  std::uint64_t last_walk = 0;                         ///< The number of the last walk that found it.
  std::chrono::steady_clock::time_point first_seen{};  ///< When the stamp was first seen.
  std::string_view reason{};                           ///< Why it is skipped, in whole or in part. A string literal.
  /// For a pristine file, the settled stamp of the host's file, if it had one.
  FileStamp source{};
  std::vector<Digest> pristine_parts{};  ///< What a pristine file held, while it waits to be read again.

  void skip(Status new_status, std::string_view why) {
    status = new_status;
    reason = why;
  }

  [[nodiscard]] bool is_in_tree() const {
    return status == Status::present || (status == Status::unreadable && !entry.is_file());
  }
};

/// A sandbox's entries in PathOrder, with the indexes that spare a pass over all of them.
class TrackedEntries {
  struct ByPath {
    using is_transparent = void;
    static std::string_view path_of(const TrackedEntry& tracked) { return tracked.entry.path; }
    static std::string_view path_of(std::string_view path) { return path; }

    template <class A, class B>
    bool operator()(const A& a, const B& b) const {
      return PathOrder{}(path_of(a), path_of(b));
    }
  };

 public:
  using Iterator = std::set<TrackedEntry, ByPath>::const_iterator;
  using Paths = std::set<std::string, PathOrder>;

  TrackedEntries() = default;
  TrackedEntries(const TrackedEntries&) = delete;  // the indexes point into the set
  TrackedEntries& operator=(const TrackedEntries&) = delete;

  [[nodiscard]] Iterator begin() const { return entries_.begin(); }
  [[nodiscard]] Iterator end() const { return entries_.end(); }
  [[nodiscard]] std::size_t size() const { return entries_.size(); }

  [[nodiscard]] const TrackedEntry* find(std::string_view path) const {
    const auto found = entries_.find(path);
    return found != end() ? &*found : nullptr;
  }

  [[nodiscard]] Iterator from(std::string_view path) const { return entries_.lower_bound(path); }

  /// Returns the first entry that comes after `path` and all that is beneath it.
  [[nodiscard]] Iterator after(std::string_view path) const {
    return path == "." ? end() : entries_.lower_bound(concat({path, {"\0", 1}}));
  }

  [[nodiscard]] std::ranges::subrange<Iterator> beneath(std::string_view folder) const {
    return {folder == "." ? begin() : entries_.upper_bound(folder), after(folder)};
  }

  /// Adds an entry, or replaces the one at its path. It is quickest in order of path.
  void put(TrackedEntry tracked) {
    auto place = entries_.empty() || ByPath{}(*entries_.rbegin(), tracked) ? end() : entries_.lower_bound(tracked);
    if (place != end() && place->entry.path == tracked.entry.path) place = erase(place);
    index(*entries_.insert(place, std::move(tracked)));
  }

  Iterator erase(Iterator place) {
    unindex(*place);
    return entries_.erase(place);
  }

  /// Lets `change` alter anything but the entries' paths.
  void edit(std::span<const TrackedEntry* const> chosen, const std::function<void(std::span<TrackedEntry*>)>& change) {
    std::vector<TrackedEntry*> open;
    open.reserve(chosen.size());
    for (const TrackedEntry* tracked : chosen) unindex(*open.emplace_back(const_cast<TrackedEntry*>(tracked)));
    const auto index_all = [&] {
      for (const TrackedEntry* tracked : chosen) index(*tracked);
    };
    try {
      change(open);
    } catch (...) {
      index_all();
      throw;
    }
    index_all();
  }

  // No index depends on what these two set.
  static void note_found(const TrackedEntry& tracked, std::uint64_t walk) {
    const_cast<TrackedEntry&>(tracked).last_walk = walk;
  }
  static void set_source(const TrackedEntry& tracked, FileStamp source) {
    const_cast<TrackedEntry&>(tracked).source = source;
  }

  /// Returns the entries that are unsettled or skipped, in no order.
  [[nodiscard]] const std::unordered_set<const TrackedEntry*>& irregular() const { return irregular_; }

  /// Returns the files that have this inode number, on any device.
  [[nodiscard]] std::vector<const TrackedEntry*> with_inode(std::uint64_t inode) const {
    if (!by_inode_) {
      by_inode_.emplace(size());
      for (const TrackedEntry& tracked : entries_) {
        if (is_indexed_by_inode(tracked)) by_inode_->emplace(tracked.stamp.inode, &tracked);
      }
    }
    std::vector<const TrackedEntry*> files;
    for (auto [name, last] = by_inode_->equal_range(inode); name != last; ++name) files.push_back(name->second);
    return files;
  }

  /// Returns the paths that were added, altered or removed since `begin_changes`, or null if that may be all. A
  /// change to one name of a file counts for its other names too.
  [[nodiscard]] const Paths* changes() {
    if (!changes_) return nullptr;
    for (const std::uint64_t inode : std::exchange(changed_links_, {})) {
      for (const TrackedEntry* name : with_inode(inode)) changes_->insert(name->entry.path);
    }
    return &*changes_;
  }
  void begin_changes() { changes_.emplace(), changed_links_.clear(); }
  void forget_changes() { changes_.reset(); }

 private:
  static bool is_indexed_by_inode(const TrackedEntry& tracked) {
    return tracked.entry.is_file() && tracked.stamp.inode != 0;
  }

  void note_change(const TrackedEntry& tracked) {
    if (!changes_) return;
    changes_->insert(tracked.entry.path);
    if (tracked.has_hard_links && is_indexed_by_inode(tracked)) changed_links_.insert(tracked.stamp.inode);
  }

  void index(const TrackedEntry& tracked) {
    note_change(tracked);
    if (!tracked.settled || tracked.status != TrackedEntry::Status::present || !tracked.reason.empty())
      irregular_.insert(&tracked);
    if (by_inode_ && is_indexed_by_inode(tracked)) by_inode_->emplace(tracked.stamp.inode, &tracked);
  }

  void unindex(const TrackedEntry& tracked) {
    note_change(tracked);
    irregular_.erase(&tracked);
    if (!by_inode_ || !is_indexed_by_inode(tracked)) return;
    const auto [first, last] = by_inode_->equal_range(tracked.stamp.inode);
    by_inode_->erase(std::find_if(first, last, [&](const auto& name) { return name.second == &tracked; }));
  }

  std::set<TrackedEntry, ByPath> entries_;
  std::unordered_set<const TrackedEntry*> irregular_;
  mutable std::optional<std::unordered_multimap<std::uint64_t, const TrackedEntry*>> by_inode_;  // made on first use
  std::optional<Paths> changes_;
  std::set<std::uint64_t> changed_links_;
};

/// Finds the name under which a tree holds each file that has several.
class FirstNames {
 public:
  explicit FirstNames(const TrackedEntries& entries) : entries_(entries) {}

  /// Returns the earlier entry that `file` is a hard link to, or null.
  [[nodiscard]] const TrackedEntry* linked_by(const TrackedEntry& file) {
    if (!file.entry.is_file() || !file.has_hard_links || file.stamp.inode == 0) return nullptr;
    const auto [known, is_new] = first_.try_emplace({file.stamp.device, file.stamp.inode}, &file);
    const TrackedEntry*& first = known->second;
    for (const TrackedEntry* name :
         is_new ? entries_.with_inode(file.stamp.inode) : std::vector<const TrackedEntry*>()) {
      const bool counts = name->is_in_tree() && name->has_hard_links && name->stamp.device == file.stamp.device;
      if (counts && PathOrder{}(name->entry.path, first->entry.path)) first = name;
    }
    return first != &file && same_content(&first->entry, &file.entry) ? first : nullptr;
  }

 private:
  const TrackedEntries& entries_;
  std::map<std::pair<std::uint64_t, std::uint64_t>, const TrackedEntry*> first_;
};

}  // namespace paddock::detail
