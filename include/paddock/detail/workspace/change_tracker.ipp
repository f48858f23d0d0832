#pragma once

#include <paddock/detail/workspace/change_tracker.hpp>

#include <algorithm>
#include <map>
#include <unordered_map>

#include <paddock/detail/store/progress.hpp>
#include <paddock/sandbox/path.hpp>

namespace paddock::detail {

namespace skip_reason {

inline constexpr std::string_view too_large = "it is too large for a snapshot";
inline constexpr std::string_view no_room = "there is no room to store it";
inline constexpr std::string_view crowded = "it holds too many entries, so some are left out";

}  // namespace skip_reason

/// In the `crowded` folders, only entries that the previous scan found are listed.
PADDOCK_INLINE ChangeTracker::ScanResult ChangeTracker::list(SessionDriver& driver, const Subtrees& left_out,
                                                             const Subtrees& crowded, PathUnlocker& unlocker,
                                                             const std::stop_token& stop) const {
  ScanResult result;
  result.found.reserve(entries_.size());
  std::uint64_t path_bytes = 0;
  const std::string& root = driver.identity().root;
  result.untimed = driver.scan(options_.folder, [&](const FileInfo& info) {
    throw_if_stopped(stop);
    if (result.overflowed || left_out.hold(info.path)) return false;
    if (crowded.hold(parent_path(info.path)) && find(info.path) == nullptr) return false;
    path_bytes += info.path.size() + info.target.size();
    // Half of the limit is reserved for the targets of hard links.
    result.overflowed = result.found.size() == capacity.entries || path_bytes > limits::tree_path_bytes / 2;
    if (result.overflowed) return false;

    StatEntry seen{to_tree_entry(info, root), {info.ctime_ns, info.device, info.inode}, info.links > 1};
    // A shorter path cannot exceed any limit, so it is not checked.
    if (options_.skips_deep_paths && info.path.size() > limits::path_name_bytes &&
        path_fault(info.path) != PathFault::none) {
      seen.skip(Status::too_deep, "its path is too long or too deep");
    } else if (info.kind == FileKind::other) {
      seen.skip(Status::special, "it is a FIFO, a socket or a device");
    } else if (info.unlistable) {
      seen.skip(Status::unreadable, "the folder's permissions do not let it be listed");
      unlocker.add(info.path, info.kind, info.mode);
    } else if (info.kind == FileKind::file && info.mode != seen.entry.mode) {
      seen.skip(Status::present, "its set-user-id or set-group-id bit is dropped");
    }
    seen.entry.mode = unlocker.original_mode(info.path, seen.entry.mode);
    return result.found.emplace_back(std::move(seen)).status == Status::present;
  });
  return result;
}

/// Returns the largest of the innermost folders that hold more than an eighth of all entries.
PADDOCK_INLINE std::string ChangeTracker::most_crowded_folder(const std::vector<StatEntry>& found) {
  std::unordered_map<std::string_view, std::size_t> counts;
  for (const StatEntry& seen : found) {
    for (auto folder = parent_path(seen.entry.path); folder != "."; folder = parent_path(folder)) ++counts[folder];
  }
  std::map<std::string_view, std::size_t, PathOrder> large;
  for (const auto& folder : counts) {
    if (folder.second > found.size() / 8) large.insert(folder);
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

PADDOCK_INLINE const ChangeTracker::StatEntry* ChangeTracker::find(std::string_view path) const {
  const auto path_of = [](const StatEntry& seen) { return std::string_view(seen.entry.path); };
  const auto found = std::ranges::lower_bound(entries_, path, PathOrder{}, path_of);
  return found != entries_.end() && found->entry.path == path ? &*found : nullptr;
}

PADDOCK_INLINE void ChangeTracker::refresh(SessionDriver& driver, const Subtrees& left_out, PathUnlocker& unlocker,
                                           const std::stop_token& stop) {
  constexpr std::size_t most_crowded_folders = 8;
  Subtrees crowded;
  ScanResult result;
  // One walk is enough, unless folders must be unlocked or there are too many entries.
  for (std::size_t unlockings = 0, overflows = 0;;) {
    result = list(driver, left_out, crowded, unlocker, stop);
    if (unlockings++ < limits::path_depth && unlocker.unlock(driver)) continue;
    if (!result.overflowed) break;
    const std::string folder = ++overflows < most_crowded_folders ? most_crowded_folder(result.found) : ".";
    const bool is_last = crowded.hold(".") || (folder == "." && entries_.empty());
    crowded.add(crowded.hold(folder) ? "." : folder);
    if (is_last) break;
  }
  std::vector<StatEntry>& found = result.found;

  // Sorting pointers is much cheaper than moving entries.
  std::vector<StatEntry*> order(found.size());
  std::ranges::transform(found, order.begin(), [](StatEntry& seen) { return &seen; });
  const auto path_of = [](const StatEntry* seen) { return std::string_view(seen->entry.path); };
  std::ranges::sort(order, PathOrder{}, path_of);
  const auto repeats = std::ranges::unique(order, {}, path_of);  // a folder that changes while it is listed
  order.erase(repeats.begin(), repeats.end());
  std::vector<StatEntry> sorted;
  sorted.reserve(order.size());
  for (StatEntry* seen : order) sorted.push_back(std::move(*seen));
  merge_scan(std::move(sorted), result.untimed, driver.identity().host_path.has_value());
  crowded_ = std::move(crowded);
  enforce_capacity();
}

/// Skips the largest files until the rest fit.
PADDOCK_INLINE void ChangeTracker::enforce_capacity() {
  const auto whole_size = [](const TreeEntry& file) { return file.size; };
  const auto keep_within = [&](std::uint64_t limit, const auto& size_of) {
    std::uint64_t total = 0;
    for (StatEntry& seen : entries_) {
      if (seen.status != Status::present) continue;
      if (seen.entry.size > limits::tree_file_bytes) seen.skip(Status::oversized, skip_reason::too_large);
      if (seen.status == Status::present) total += size_of(seen.entry);
    }
    if (total <= limit) return total;
    std::multimap<std::uint64_t, StatEntry*, std::greater<>> by_size;
    for (StatEntry& seen : entries_) {
      if (seen.status == Status::present) by_size.emplace(size_of(seen.entry), &seen);
    }
    for (auto next = by_size.begin(); total > limit; ++next) {
      next->second->skip(Status::oversized, skip_reason::too_large);
      total -= next->first;
    }
    return total;
  };
  if (keep_within(limits::tree_sparse_bytes, whole_size) > capacity.bytes) keep_within(capacity.bytes, data_bytes);
}

// A stamp is settled once the sandbox's clock is known to be one tick past it. That is known if another file is newer,
// if the clock is this machine's, or if a tick has passed since the stamp was first seen. The stamp of a memory-mapped
// file never settles, because only the first write to a page updates the file's times.
PADDOCK_INLINE void ChangeTracker::merge_scan(std::vector<StatEntry> entries, const UntimedWrites& untimed,
                                              bool on_this_machine) {
  using std::chrono::nanoseconds;
  constexpr nanoseconds fine_tick = std::chrono::milliseconds(25);
  constexpr nanoseconds coarse_tick = std::chrono::milliseconds(2025);
  constexpr nanoseconds old_mtime = std::chrono::seconds(3);
  const auto now = Clock::now();
  const nanoseconds wall_clock = std::chrono::system_clock::now().time_since_epoch();
  std::int64_t clock_ns = on_this_machine ? wall_clock.count() : 0;
  if (!on_this_machine) {
    for (const auto& seen : entries) clock_ns = std::max(clock_ns, seen.stamp.ctime_ns);
  }

  auto old = entries_.begin();
  for (auto& seen : entries) {
    TreeEntry& file = seen.entry;
    if (!file.is_file()) continue;
    while (old != entries_.end() && PathOrder{}(old->entry.path, file.path)) ++old;
    const bool same = old != entries_.end() && old->entry.path == file.path && old->stamp == seen.stamp &&
                      old->entry.size == file.size && old->entry.mtime_ns == file.mtime_ns;
    const bool unchanged = same && old->settled && untimed.epoch == epoch_;
    seen.version = unchanged ? old->version : ++last_version_;
    if (unchanged && !old->entry.parts.empty()) {
      file.parts = std::move(old->entry.parts);
      file.hole_bytes = 0;
    }
    seen.lacked_space = same && old->lacked_space;
    seen.first_seen = same ? old->first_seen : now;
    const nanoseconds tick = seen.stamp.ctime_ns % 10'000'000 == 0 ? coarse_tick : fine_tick;
    const bool tick_is_over =
        seen.stamp.ctime_ns != 0 && (seen.stamp.ctime_ns < clock_ns - tick.count() || now - seen.first_seen > tick);
    const bool is_old = options_.trusts_old_mtimes && nanoseconds(file.mtime_ns) <= wall_clock - old_mtime;
    seen.settled = (tick_is_over || is_old) && !untimed.may_reach(seen.stamp.inode);
  }
  entries_ = std::move(entries);
  epoch_ = untimed.epoch;
}

PADDOCK_INLINE void ChangeTracker::trust(const Tree& written) {
  auto known = written.begin();
  for (auto& seen : entries_) {
    while (known != written.end() && PathOrder{}(known->path, seen.entry.path)) ++known;
    if (known != written.end() && known->path == seen.entry.path && known->size == seen.entry.size) {
      seen.entry.parts = known->parts;
      seen.entry.hole_bytes = known->hole_bytes;
    }
  }
}

/// Rethrows unless the error concerns this file alone. A failing disk or connection must not look like a skipped file.
PADDOCK_INLINE void ChangeTracker::skip_failed_read(SessionDriver& driver, StatEntry& seen, const SandboxError& error) {
  if (const auto* oversized = dynamic_cast<const OversizedFileError*>(&error)) {
    return seen.skip(Status::oversized, oversized->reason);
  }
  const bool gone =
      dynamic_cast<const FileNotFoundError*>(&error) != nullptr || dynamic_cast<const PathError*>(&error) != nullptr;
  const auto info = gone ? std::nullopt : driver.stat(seen.entry.path);
  const bool is_file = info && info->kind == FileKind::file;
  // Some backends do not throw FilePermissionError, so the file's mode is checked too.
  if (is_file && dynamic_cast<const FilePermissionError*>(&error) == nullptr && (info->mode & 0400U) != 0) throw;
  seen.status = is_file ? Status::unreadable : Status::gone;
  seen.reason = is_file ? "its permissions do not let it be read" : "";
  seen.settled = false;
}

/// Returns whether the disk still has a safe margin after `bytes` are written.
inline bool leaves_room(std::uint64_t bytes, std::uint64_t free_bytes) {
  return bytes <= free_bytes - std::min<std::uint64_t>(free_bytes / 2, 1024 * limits::mib);
}

// If the files do not all fit, a quarter of the free space goes to the smallest ones, which include the agent's edits.
// Files that did not fit last time stay skipped. Otherwise every snapshot would use up more of the space that a runaway
// command has left.
PADDOCK_INLINE void ChangeTracker::fit_into_free_space(std::vector<StatEntry*>& chosen, const Destination& destination,
                                                       std::uint64_t free_bytes) {
  std::multimap<std::uint64_t, StatEntry*> by_cost;
  std::uint64_t total = 0;
  for (StatEntry* seen : chosen) {
    // A part that repeats is stored once, but takes its room each time in a restored workspace.
    const auto is_new = [&](const Digest& part) { return part != hole_digest() && !destination.has(part); };
    const auto parts = static_cast<std::uint64_t>(std::ranges::count_if(seen->entry.parts, is_new));
    total += by_cost.emplace(std::min(seen->entry.size, parts * part_bytes), seen)->first;
  }
  if (leaves_room(total, free_bytes)) return;
  std::uint64_t share = free_bytes / 4;
  for (const auto& [cost, seen] : by_cost) {
    seen->lacked_space = cost > 0 && (seen->lacked_space || cost > share);
    if (seen->lacked_space) {
      seen->skip(Status::oversized, skip_reason::no_room);
    } else {
      share -= cost;
    }
  }
  std::erase_if(chosen, [](const StatEntry* seen) { return seen->lacked_space; });
}

PADDOCK_INLINE void ChangeTracker::read(SessionDriver& driver, const Selector& selected, const Destination& destination,
                                        PathUnlocker& unlocker, const TransferOptions& options) {
  const auto is_wanted = [&](const StatEntry* seen) {
    return seen->status == Status::present && seen->entry.size > 0 && selected(seen->entry);
  };
  std::vector<StatEntry*> chosen;
  std::uint64_t bytes = 0;
  for (auto& seen : entries_) {
    if (!is_wanted(&seen)) continue;
    chosen.push_back(&seen);
    bytes += data_bytes(seen.entry);
  }
  if (chosen.empty()) return;
  const auto free_bytes = bytes > limits::mib && destination.free_bytes ? destination.free_bytes() : std::nullopt;
  if (free_bytes && !leaves_room(bytes, *free_bytes)) {
    // The files must be hashed to find out how much of their content the destination already has.
    std::vector<StatEntry*> unread = chosen;
    std::erase_if(unread, [](const StatEntry* seen) { return !seen->entry.is_unread(); });
    read_content(driver, unread, {}, unlocker, options);
    std::erase_if(chosen, std::not_fn(is_wanted));
    fit_into_free_space(chosen, destination, *free_bytes);
  }
  read_content(driver, chosen, destination.keep, unlocker, options);
  enforce_capacity();  // sizes were only estimates
}

PADDOCK_INLINE void ChangeTracker::read_content(SessionDriver& driver, const std::vector<StatEntry*>& chosen,
                                                const ObjectSink& keep, PathUnlocker& unlocker,
                                                const TransferOptions& options) {
  std::vector<std::string> paths;
  Progress totals{.step = Progress::Step::reading, .total_files = chosen.size()};
  for (const StatEntry* seen : chosen) {
    paths.push_back(seen->entry.path);
    totals.total_bytes += seen->entry.size;
    unlocker.add(seen->entry.path, FileKind::file, seen->entry.mode);
  }
  unlocker.unlock(driver);
  ProgressReporter reporter(options, totals);
  const auto read_one = [&](StatEntry& seen, const FileInfo& info, const ByteSource& content) {
    TreeEntry file = to_tree_entry(info);
    if (file.size > limits::tree_file_bytes) throw OversizedFileError(file.path, skip_reason::too_large);
    file.mode = unlocker.original_mode(seen.entry.path, file.mode);
    PartHasher hasher(keep);
    content([&](std::string_view bytes) {
      reporter.advance(0, bytes.size());
      hasher.update(bytes);
    });
    hasher.finish(file);
    reporter.advance(1, 0);
    if (seen.stamp != Stamp{info.ctime_ns, info.device, info.inode}) {  // it has just changed
      seen.stamp = {0, info.device, info.inode};
      seen.settled = false;
    }
    seen.entry = std::move(file);
  };

  const auto read_batch = [&](std::size_t next, std::size_t end) {
    const auto reader = [&](std::size_t, const FileInfo& info, const ByteSource& content) {
      read_one(*chosen[next], info, content);
      ++next;
    };
    while (next < end) {
      try {
        return driver.read(std::span(paths).subspan(next, end - next), reader);
      } catch (const SandboxError& error) {
        if (next == end) throw;
        skip_failed_read(driver, *chosen[next++], error);
      }
    }
  };
  // The extra thread keeps the processors busy while another waits for a pack to be synced.
  parallel_for_batches(chosen.size(), driver.identity().host_path ? file_threads() + 1 : 1, read_batch);
  reporter.finish();
}

PADDOCK_INLINE Tree ChangeTracker::tree() const {
  Tree tree;
  tree.reserve(entries_.size());
  std::map<std::pair<std::uint64_t, std::uint64_t>, std::size_t> first_names;
  for (const auto& seen : entries_) {
    if (seen.status != Status::present && (seen.status != Status::unreadable || seen.entry.is_file())) continue;
    TreeEntry& entry = tree.emplace_back(seen.entry);
    if (!entry.is_file() || !seen.has_hard_links || seen.stamp.inode == 0) continue;
    const auto [first, is_first] = first_names.try_emplace({seen.stamp.device, seen.stamp.inode}, tree.size() - 1);
    if (!is_first && same_content(&tree[first->second], &entry)) entry.target = tree[first->second].path;
  }
  return tree;
}

PADDOCK_INLINE void ChangeTracker::for_each(const Visitor& visit) const {
  for (const auto& seen : entries_) {
    if (seen.status != Status::gone) visit(seen.entry, seen.version);
  }
}

PADDOCK_INLINE std::vector<Skipped> ChangeTracker::skipped() const {
  std::vector<Skipped> skipped;
  for (const auto& seen : entries_) {
    if (!seen.reason.empty()) skipped.push_back({seen.entry.path, seen.reason});
  }
  for (const std::string& folder : crowded_) {
    const auto place = std::ranges::lower_bound(skipped, folder, PathOrder{}, &Skipped::path);
    skipped.insert(place, {folder, std::string(skip_reason::crowded)});
  }
  return skipped;
}

PADDOCK_INLINE std::vector<Gap> ChangeTracker::gaps() const {
  std::vector<Gap> gaps;
  for (const auto& seen : entries_) {
    if (seen.status == Status::present || seen.status == Status::gone) continue;
    if (seen.status != Status::too_deep) {
      gaps.push_back(
          {seen.entry.path, seen.reason, seen.status == Status::special ? Gap::Kind::special : Gap::Kind::whole});
    } else if (const auto folder = parent_path(seen.entry.path); gaps.empty() || gaps.back().path != folder) {
      gaps.push_back({std::string(folder), "it holds paths that are too long or too deep", Gap::Kind::partial});
    }
  }
  for (const std::string& folder : crowded_)
    gaps.push_back({folder, std::string(skip_reason::crowded), Gap::Kind::partial});
  return gaps;
}

PADDOCK_INLINE Subtrees ChangeTracker::paths_with(Status status) const {
  Subtrees paths;
  for (const auto& seen : entries_) {
    if (seen.status == status) paths.add(seen.entry.path);
  }
  return paths;
}

PADDOCK_INLINE bool ChangeTracker::has_leaf(std::string_view path) const {
  const StatEntry* seen = find(path);
  return seen != nullptr && seen->status == Status::present && !seen->entry.is_folder();
}

}  // namespace paddock::detail
