#pragma once

#include <paddock/detail/workspace/tracking/scanner.hpp>

#include <algorithm>
#include <chrono>
#include <deque>
#include <map>
#include <tuple>
#include <unordered_map>
#include <vector>

#include <paddock/core/stop.hpp>
#include <paddock/detail/workspace/overlay/workspace_overlay.hpp>
#include <paddock/detail/workspace/tracking/workspace_watch.hpp>
#include <paddock/sandbox/path.hpp>

namespace paddock::detail {

/// One call of `refresh`.
class Scanner::Round {
 public:
  Round(Scanner& scanner, const Request& request)
      : scanner_(scanner),
        request_(request),
        files_(scanner.options_.folder == "." ? dynamic_cast<WatchableFiles*>(&request.driver) : nullptr) {}

  void run() {
    const bool was_current = std::exchange(scanner_.is_current_, false) && request_.left_out == scanner_.left_out_;
    const bool only_harness = std::exchange(scanner_.only_harness_, false);
    scanner_.left_out_ = request_.left_out;
    if (scanner_.touched_ && was_current && examine_overlay()) return;
    scanner_.touched_.reset();
    if (!make_watch() && watch_ && watch_->is_on()) {
      // The processes come before the events, since one that lets go of a file in between causes an event.
      note_activity();
      WorkspaceWatch::Report report = watch_->take();
      hides_links_ = report.may_hide_links && !only_harness;
      const bool is_enough = was_current && report.is_complete && !hides_links_ && !untimed_.any_file;
      if (is_enough && examine_reported(std::move(report))) return;
    }
    walk_all();
    if (make_watch()) walk_all();  // the tree has turned out to be large, and no later step is to pay for that
  }

 private:
  using Clock = std::chrono::steady_clock;
  using Status = TrackedEntry::Status;
  using Paths = TrackedEntries::Paths;

  /// What a walk has found.
  struct Found {
    std::vector<const TrackedEntry*> same;  ///< These look as they did.
    std::deque<TrackedEntry> others;
    std::uint64_t path_bytes = 0;
    bool overflowed = false;
    bool has_locked_folder = false;
  };

  /// Returns whether it has made one, which the next walk turns on.
  bool make_watch() {
    const Capacity& capacity = request_.capacity;
    if (files_ == nullptr || watch_ || entries_.size() < capacity.least_watched_entries) return false;
    watch_ = std::make_shared<WorkspaceWatch>(*files_, capacity.watches.value_or(Inotify::watch_limit() / 4 * 3));
    return true;
  }

  void note_activity() {
    auto activity = files_->activity();
    untimed_ = std::move(activity.untimed);
    inodes_ = std::exchange(scanner_.held_, activity.held);
    inodes_.merge(activity.held);
  }

  /// Nothing on an overlay changes without a trace in its upper layer, apart from what `examine` follows by itself. A
  /// new entry leaves no trace once it is removed, so the paths that were seen before are examined again.
  bool examine_overlay() {
    const std::size_t most = request_.capacity.overlay_changes;
    const auto mounted = overlay_of(request_.driver);
    if (!mounted || scanner_.touched_->size() > most || entries_.irregular().size() > most) return false;
    note_activity();
    auto paths = mounted->changed_paths(most);
    if (!paths) return false;
    paths->merge(std::exchange(*scanner_.touched_, {}));
    for (const TrackedEntry* tracked : entries_.irregular()) paths->insert(tracked->entry.path);
    for (const std::string& path : *paths) {
      if (entries_.find(path) != nullptr) touch(path);
    }
    clock_ns_ = started_ns_;
    scanner_.is_current_ = examine(std::move(*paths), {}) && scanner_.fits(request_.capacity);
    return scanner_.is_current_;
  }

  void touch(const std::string& path) {
    if (scanner_.touched_) scanner_.touched_->insert(path);
  }

  /// Returns false if a walk must do the job after all.
  bool examine_reported(WorkspaceWatch::Report report) {
    for (const TrackedEntry* tracked : entries_.irregular()) report.paths.insert(tracked->entry.path);
    clock_ns_ = started_ns_;
    if (!examine(std::move(report.paths), report.folders)) return false;
    hides_links_ = !watch_->confirm();
    scanner_.is_current_ = !hides_links_ && scanner_.fits(request_.capacity);
    return scanner_.is_current_;
  }

  void walk_all() {
    ++scanner_.walks_;
    if (watch_) {
      // Commands can link a file into a folder that is left out, which is not watched.
      const bool is_sealed = files_->is_sealed() && request_.left_out == Subtrees();
      watch_->before_walk(entries_, hides_links_ || !is_sealed, is_sealed);
      if (watch_->is_on()) scanner_.held_ = files_->activity().held;
    }
    Subtrees crowded;
    Found found = walk_until_it_fits(crowded);
    const bool can_go_on = !found.has_locked_folder && crowded == Subtrees();
    clock_ns_ = request_.driver.identity().host_path ? wall_clock_ns() : newest_ctime(found);
    scanner_.crowded_ = std::move(crowded);
    merge(scanner_.options_.folder, std::move(found));
    scanner_.epoch_ = untimed_.epoch;
    if (watch_ && watch_->is_on()) {
      inodes_.clear();
      clock_ns_ = started_ns_;
      scanner_.is_current_ = can_go_on && examine({}, {});
      (void)watch_->confirm();  // the next report says the same
    }
    scanner_.count_all();
    scanner_.enforce(request_.capacity);
  }

  /// One walk is enough, unless folders must be unlocked or there are too many entries. `crowded` gets the folders in
  /// which only the entries that were known are listed.
  Found walk_until_it_fits(Subtrees& crowded) {
    constexpr std::size_t most_crowded_folders = 8;
    bool had_locked_folder = false;
    for (std::size_t unlockings = 0, overflows = 0;;) {
      Found found;
      found.has_locked_folder = had_locked_folder;
      untimed_ = request_.driver.scan(scanner_.options_.folder, [&](const FileInfo& info) {
        const bool is_new_in_crowd = crowded.hold(parent_path(info.path)) && entries_.find(info.path) == nullptr;
        return !is_new_in_crowd && add(info, found);
      });
      had_locked_folder = found.has_locked_folder;
      if (unlockings++ < limits::path_depth && request_.unlocker.unlock(request_.driver)) continue;
      if (!found.overflowed) return found;
      const std::string folder = ++overflows < most_crowded_folders ? most_crowded_folder(found) : ".";
      const bool is_last = crowded.hold(".") || (folder == "." && entries_.size() == 0);
      crowded.add(crowded.hold(folder) ? "." : folder);
      if (is_last) return found;
    }
  }

  /// Returns whether to enter the entry.
  bool add(const FileInfo& info, Found& found) {
    throw_if_stopped(request_.stop);
    if (found.overflowed || request_.left_out.hold(info.path)) return false;
    found.path_bytes += info.path.size() + info.target.size();
    // Half of the limit is reserved for the targets of hard links.
    found.overflowed = found.same.size() + found.others.size() == request_.capacity.entries ||
                       found.path_bytes > limits::tree_path_bytes / 2;
    if (found.overflowed) return false;

    TrackedEntry seen = describe(info);
    found.has_locked_folder = found.has_locked_folder || is_locked_folder(seen);
    const bool enters = seen.status == Status::present && seen.entry.is_folder();
    if (enters && watch_) watch_->add_folder(info.path, info.device);
    if (const TrackedEntry* old = entries_.find(info.path); old != nullptr && looks_the_same(*old, seen)) {
      found.same.push_back(old);
    } else {
      found.others.push_back(std::move(seen));
    }
    return enters;
  }

  TrackedEntry describe(const FileInfo& info) {
    TrackedEntry seen{to_tree_entry(info, request_.driver.identity().root), FileStamp::of(info)};
    seen.has_hard_links = info.links > 1 && info.kind != FileKind::directory;
    // A shorter path cannot exceed any limit, so it is not checked.
    if (scanner_.options_.skips_deep_paths && info.path.size() > limits::path_name_bytes &&
        path_fault(info.path) != PathFault::none) {
      seen.skip(Status::too_deep, "its path is too long or too deep");
    } else if (info.kind == FileKind::other) {
      seen.skip(Status::special, "it is a FIFO, a socket or a device");
    } else if (info.unlistable) {
      seen.skip(Status::unreadable, "the folder's permissions do not let it be listed");
      request_.unlocker.add(info.path, info.kind, info.mode);
    } else if (info.kind == FileKind::file && info.mode != seen.entry.mode) {
      seen.skip(Status::present, "its set-user-id or set-group-id bit is dropped");
    }
    seen.entry.mode = request_.unlocker.original_mode(info.path, seen.entry.mode);
    return seen;
  }

  /// Only a walk can tell whether such a folder can be listed, and unlock it.
  static bool is_locked_folder(const TrackedEntry& seen) {
    constexpr std::uint32_t needed = perms::owner_read | perms::owner_search;
    return seen.entry.is_folder() && (seen.status == Status::unreadable || (seen.entry.mode & needed) != needed);
  }

  static bool has_same_stamp(const TrackedEntry& old, const TrackedEntry& seen) {
    return old.stamp == seen.stamp && old.entry.kind == seen.entry.kind && old.entry.size == seen.entry.size &&
           old.entry.mtime_ns == seen.entry.mtime_ns;
  }

  static bool looks_the_same(const TrackedEntry& old, const TrackedEntry& seen) {
    const auto rest = [](const TrackedEntry& one) {
      return std::tie(one.entry.mode, one.entry.target, one.entry.rooted, one.has_hard_links, one.status, one.reason);
    };
    return old.settled && !old.just_written && has_same_stamp(old, seen) && rest(old) == rest(seen);
  }

  [[nodiscard]] bool may_be_written_untimed(const TrackedEntry& tracked) const {
    return tracked.entry.is_file() && (untimed_.epoch != scanner_.epoch_ || untimed_.may_reach(tracked.stamp.inode));
  }

  static std::int64_t newest_ctime(const Found& found) {
    std::int64_t newest = 0;
    for (const TrackedEntry* seen : found.same) newest = std::max(newest, seen->stamp.ctime_ns);
    for (const TrackedEntry& seen : found.others) newest = std::max(newest, seen.stamp.ctime_ns);
    return newest;
  }

  /// Returns the largest of the innermost folders that hold more than an eighth of all entries.
  static std::string most_crowded_folder(const Found& found) {
    std::unordered_map<std::string_view, std::size_t> counts;
    const auto count = [&](const TrackedEntry& seen) {
      for (auto folder = parent_path(seen.entry.path); folder != "."; folder = parent_path(folder)) ++counts[folder];
    };
    for (const TrackedEntry* seen : found.same) count(*seen);
    std::ranges::for_each(found.others, count);
    std::map<std::string_view, std::size_t, PathOrder> large;
    for (const auto& folder : counts) {
      if (folder.second > (found.same.size() + found.others.size()) / 8) large.insert(folder);
    }
    std::string_view chosen = ".";
    std::size_t most = 0;
    for (auto folder = large.begin(); folder != large.end(); ++folder) {
      const auto next = std::next(folder);
      const bool is_innermost = next == large.end() || !is_within(next->first, folder->first);
      if (is_innermost && folder->second > most) std::tie(chosen, most) = *folder;
    }
    return std::string(chosen);
  }

  /// Makes `found` all that is known beneath the folder.
  void merge(std::string_view folder, Found found) {
    const std::uint64_t listing = ++scanner_.last_listing_;
    for (const TrackedEntry* old : found.same) {
      TrackedEntries::note_found(*old, listing);
      if (old->has_hard_links && watch_)
        watch_->add_file(old->entry.path);  // its watch may be under a name that has gone
      if (!may_be_written_untimed(*old)) continue;
      TrackedEntry& seen = found.others.emplace_back(TrackedEntry{old->entry, old->stamp, old->has_hard_links});
      seen.entry.hole_bytes = seen.entry.size - data_bytes(seen.entry);
      seen.entry.parts.clear();
      seen.skip(old->status, old->reason);
    }
    for (; !found.others.empty(); found.others.pop_front()) {
      found.others.front().last_walk = listing;
      merge(std::move(found.others.front()));
    }
    erase_beneath(folder, listing);
  }

  /// Spares the entries that the listing has found.
  void erase_beneath(std::string_view folder, std::optional<std::uint64_t> listing = {}) {
    const auto inside = entries_.beneath(folder);
    for (auto next = inside.begin(); next != inside.end();) {
      next = next->last_walk == listing ? std::next(next) : erase(next);
    }
  }

  TrackedEntries::Iterator erase(TrackedEntries::Iterator place) {
    if (place->has_hard_links) inodes_.insert(place->stamp.inode);
    touch(place->entry.path);
    return entries_.erase(place);
  }

  // A stamp is settled once the sandbox's clock is known to be one tick past it. That is known if another file is
  // newer, if the clock is this machine's, or if a tick has passed since the stamp was first seen. The stamp of a
  // memory-mapped file never settles, because only the first write to a page updates the file's times.
  [[nodiscard]] bool is_settled(const TrackedEntry& file) const {
    constexpr std::chrono::nanoseconds old_mtime = std::chrono::seconds(3);
    const bool tick_is_over =
        file.stamp.is_settled_at(clock_ns_) || (file.stamp.ctime_ns != 0 && now_ - file.first_seen > file.stamp.tick());
    const bool is_old = scanner_.options_.trusts_old_mtimes && file.entry.mtime_ns <= started_ns_ - old_mtime.count();
    return (tick_is_over || is_old) && !untimed_.may_reach(file.stamp.inode);
  }

  /// Takes over what still holds of the old entry at the same path.
  void inherit(TrackedEntry& seen, const TrackedEntry& old) const {
    TreeEntry& entry = seen.entry;
    const bool is_as_written = old.just_written && old.entry.kind == entry.kind && old.entry.size == entry.size;
    const bool is_same = !old.just_written && has_same_stamp(old, seen);
    seen.pristine = old.pristine && (is_as_written || is_same || (old.entry.is_folder() && entry.is_folder()));
    seen.source = old.source;
    if (!entry.is_file() || (!is_same && !is_as_written)) return;
    if (is_same) std::tie(seen.first_seen, seen.lacked_space) = std::tie(old.first_seen, old.lacked_space);
    const bool is_unchanged = is_same && old.settled && untimed_.epoch == scanner_.epoch_;
    if (is_unchanged) seen.version = old.version;
    if ((is_unchanged || is_as_written) && !old.entry.parts.empty()) {
      entry.parts = old.entry.parts;
      entry.hole_bytes = 0;
    } else if (seen.pristine) {
      seen.pristine_parts = old.entry.parts.empty() ? old.pristine_parts : old.entry.parts;
    }
  }

  void merge(TrackedEntry seen) {
    const TrackedEntry* old = entries_.find(seen.entry.path);
    seen.first_seen = Clock::now();
    if (old != nullptr) inherit(seen, *old);
    if (old != nullptr && old->has_hard_links) inodes_.insert(old->stamp.inode);
    if (seen.has_hard_links) inodes_.insert(seen.stamp.inode);
    if (seen.entry.is_file()) {
      if (seen.version == 0) seen.version = ++scanner_.last_version_;
      seen.settled = is_settled(seen);
      if (watch_) watch_->add_file(seen.entry.path);
    }
    scanner_.count(seen.entry);
    touch(seen.entry.path);
    entries_.put(std::move(seen));
  }

  /// Examines the paths, the other names of their files, and whatever is newly watched. Lists the `folders` among them.
  /// Returns false if it cannot.
  bool examine(Paths paths, Paths folders) try {
    for (std::set<std::uint64_t> followed;;) {
      for (const std::uint64_t inode : std::exchange(inodes_, {})) {
        if (!followed.insert(inode).second) continue;
        for (const TrackedEntry* name : entries_.with_inode(inode)) paths.insert(name->entry.path);
      }
      if (watch_) paths.merge(watch_->take_newly_watched());
      if (paths.empty()) return !watch_ || watch_->is_on();
      if (++passes_ > most_passes) return false;
      std::string listed;
      for (const std::string& path : std::exchange(paths, {})) {
        throw_if_stopped(request_.stop);
        if (!listed.empty() && is_within(path, listed)) continue;
        const Outcome outcome = examine_one(path, folders.erase(path) != 0);
        if (outcome == Outcome::failed) return false;
        if (outcome == Outcome::listed) listed = path;
      }
    }
  } catch (const SandboxError&) {
    return false;  // if it is more than a path that a command has changed meanwhile, the walk meets it too
  }

  enum class Outcome : std::uint8_t { examined, listed, failed };

  Outcome examine_one(const std::string& path, bool may_be_another_folder) {
    const TrackedEntry* parent = entries_.find(parent_path(path));
    const bool is_reached =
        parent != nullptr ? parent->entry.is_folder() && parent->status == Status::present : parent_path(path) == ".";
    if (!is_reached || request_.left_out.hold(path)) return Outcome::examined;
    const TrackedEntry* old = entries_.find(path);
    const auto info = request_.driver.stat(path);
    if (!info) {
      for (auto next = entries_.from(path); next != entries_.end() && is_within(next->entry.path, path);)
        next = erase(next);
      return Outcome::listed;
    }
    TrackedEntry seen = describe(*info);
    if (is_locked_folder(seen)) return Outcome::failed;
    const bool is_folder = seen.entry.is_folder() && seen.status == Status::present;
    const bool was_folder = old != nullptr && old->entry.is_folder() && old->stamp.inode == seen.stamp.inode;
    if (old == nullptr || !looks_the_same(*old, seen) || may_be_written_untimed(*old)) {
      merge(std::move(seen));
    } else if (old->entry.is_file() && watch_) {
      watch_->add_file(path);
    }
    if (is_folder && was_folder && !may_be_another_folder) return Outcome::examined;

    Found found;
    if (is_folder) {
      if (watch_) watch_->add_folder(path, info->device);
      request_.driver.walk(path, [&](const FileInfo& inner) { return add(inner, found); });
      if (found.overflowed || found.has_locked_folder) return Outcome::failed;
    }
    merge(path, std::move(found));
    return Outcome::listed;
  }

  // A command that keeps making entries would otherwise keep `examine` busy for ever.
  static constexpr int most_passes = 16;

  Scanner& scanner_;
  const Request& request_;
  WatchableFiles* const files_;  // null if the sandbox cannot be watched
  TrackedEntries& entries_ = scanner_.entries_;
  std::shared_ptr<WorkspaceWatch>& watch_ = scanner_.watch_;

  const Clock::time_point now_ = Clock::now();
  const std::int64_t started_ns_ = wall_clock_ns();
  std::int64_t clock_ns_ = 0;  // a time at or after which `untimed_` was found, by the sandbox's clock
  UntimedWrites untimed_;
  std::set<std::uint64_t> inodes_;  // those whose names are to be examined
  bool hides_links_ = false;
  int passes_ = 0;
};

PADDOCK_INLINE void Scanner::refresh(const Request& request) { Round(*this, request).run(); }

PADDOCK_INLINE void Scanner::recall(TrackedEntry tracked) {
  tracked.version = tracked.entry.is_file() ? ++last_version_ : 0;
  tracked.first_seen = std::chrono::steady_clock::now();
  entries_.put(std::move(tracked));
}

PADDOCK_INLINE void Scanner::start_from_base(const Subtrees& left_out) {
  for (const std::string& path : left_out) {
    for (auto next = entries_.from(path), end = entries_.after(path); next != end;) next = entries_.erase(next);
  }
  left_out_ = left_out;
  is_current_ = true;
  touched_.emplace();
  count_all();
}

PADDOCK_INLINE void Scanner::count(const TreeEntry& entry) {
  load_.bytes += std::min(data_bytes(entry), limits::tree_file_bytes);
  load_.sparse_bytes += std::min(entry.size, limits::tree_file_bytes);
  load_.path_bytes += entry.path.size() + entry.target.size();
  load_.largest_file = std::max(load_.largest_file, entry.size);
}

PADDOCK_INLINE void Scanner::count_all() {
  load_ = {};
  for (const TrackedEntry& seen : entries_) {
    if (seen.status == TrackedEntry::Status::present) count(seen.entry);
  }
}

PADDOCK_INLINE bool Scanner::fits(const Capacity& capacity) const {
  return entries_.size() <= capacity.entries && load_.bytes <= capacity.bytes &&
         load_.sparse_bytes <= limits::tree_sparse_bytes && load_.path_bytes <= limits::tree_path_bytes / 2 &&
         load_.largest_file <= limits::tree_file_bytes;
}

PADDOCK_INLINE void Scanner::enforce(const Capacity& capacity) {
  if (fits(capacity)) return;
  const auto is_present = [](const TrackedEntry& seen) { return seen.status == TrackedEntry::Status::present; };
  const auto skip_largest = [&](std::uint64_t limit, const auto& size_of) {
    std::multimap<std::uint64_t, const TrackedEntry*, std::greater<>> by_size;
    std::vector<const TrackedEntry*> skipped;
    std::uint64_t total = 0;
    for (const TrackedEntry& seen : entries_) {
      if (is_present(seen) && seen.entry.size > limits::tree_file_bytes) {
        skipped.push_back(&seen);
      } else if (is_present(seen)) {
        total += by_size.emplace(size_of(seen.entry), &seen)->first;
      }
    }
    for (auto next = by_size.begin(); total > limit; total -= next++->first) skipped.push_back(next->second);
    entries_.edit(skipped, [](std::span<TrackedEntry*> files) {
      for (TrackedEntry* file : files) file->skip(TrackedEntry::Status::oversized, skip_reason::too_large);
    });
  };
  count_all();
  if (fits(capacity)) return;
  skip_largest(limits::tree_sparse_bytes, [](const TreeEntry& file) { return file.size; });
  skip_largest(capacity.bytes, data_bytes);
  count_all();
}

}  // namespace paddock::detail
