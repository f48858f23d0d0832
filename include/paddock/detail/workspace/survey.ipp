#pragma once

#include <paddock/detail/workspace/survey.hpp>

#include <algorithm>
#include <map>
#include <unordered_map>

#include <paddock/detail/store/meter.hpp>

#include <paddock/detail/core/ascii.hpp>

namespace paddock::detail {

namespace skip_reason {

inline constexpr std::string_view too_large = "it is too large for a snapshot";
inline constexpr std::string_view no_room = "there is no room to store it";
inline constexpr std::string_view crowded = "it holds too many entries, so some are left out";

}  // namespace skip_reason

/// In the `crowded` folders, it takes only the entries that the last walk had.
PADDOCK_INLINE Survey::Pass Survey::list(const Session& session, const Subtrees& left_out, const Subtrees& crowded,
                                         PathUnlocker& unlocker, const std::stop_token& stop) const {
  Pass pass;
  pass.found.reserve(sightings_.size());
  std::uint64_t path_bytes = 0;
  const std::string& root = session.root();
  pass.untimed = session.driver().scan(".", [&](const FileInfo& info) {
    throw_if_stopped(stop);
    if (pass.overflowed || left_out.hold(info.path)) return false;
    if (crowded.hold(parent_path(info.path)) && find(info.path) == nullptr) return false;
    path_bytes += info.path.size() + info.target.size();
    // Half is left for the targets of hard links.
    pass.overflowed = pass.found.size() == capacity.entries || path_bytes > limits::tree_path_bytes / 2;
    if (pass.overflowed) return false;

    Sighting seen{to_tree_entry(info, root), {info.ctime_ns, info.device, info.inode}, info.links > 1};
    // No shorter path can break a limit.
    if (info.path.size() > limits::path_name_bytes && path_fault(info.path) != PathFault::none) {
      seen.skip(Fate::too_deep, "its path is too long or too deep");
    } else if (info.kind == FileKind::other) {
      seen.skip(Fate::special, "it is a FIFO, a socket or a device");
    } else if (info.unlistable) {
      seen.skip(Fate::unreadable, "the folder's permissions hide what it holds");
      unlocker.add(info.path, info.kind, info.mode);
    } else if (info.kind == FileKind::file && info.mode != seen.entry.mode) {
      seen.skip(Fate::present, "its set-user-id or set-group-id bit is dropped");
    }
    seen.entry.mode = unlocker.original_mode(info.path, seen.entry.mode);
    return pass.found.emplace_back(std::move(seen)).fate == Fate::present;
  });
  return pass;
}

/// The innermost folder that holds a good share of all entries.
PADDOCK_INLINE std::string Survey::most_crowded_folder(const std::vector<Sighting>& found) {
  std::unordered_map<std::string_view, std::size_t> counts;
  for (const Sighting& seen : found) {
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

PADDOCK_INLINE const Survey::Sighting* Survey::find(std::string_view path) const {
  const auto path_of = [](const Sighting& seen) { return std::string_view(seen.entry.path); };
  const auto found = std::ranges::lower_bound(sightings_, path, PathOrder{}, path_of);
  return found != sightings_.end() && found->entry.path == path ? &*found : nullptr;
}

PADDOCK_INLINE void Survey::walk(const Session& session, const Subtrees& left_out, PathUnlocker& unlocker,
                                 const std::stop_token& stop) {
  constexpr std::size_t most_crowded_folders = 8;
  Subtrees crowded;
  Pass pass;
  // One walk is enough, unless folders are shut or there are too many entries.
  for (std::size_t unlockings = 0, overflows = 0;;) {
    pass = list(session, left_out, crowded, unlocker, stop);
    if (unlockings++ < limits::path_depth && unlocker.unlock(session.driver())) continue;
    if (!pass.overflowed) break;
    const std::string folder = ++overflows < most_crowded_folders ? most_crowded_folder(pass.found) : ".";
    const bool is_last = crowded.hold(".") || (folder == "." && sightings_.empty());
    crowded.add(crowded.hold(folder) ? "." : folder);
    if (is_last) break;
  }
  std::vector<Sighting>& found = pass.found;

  // Sorting pointers is much cheaper than moving sightings about.
  std::vector<Sighting*> order(found.size());
  std::ranges::transform(found, order.begin(), [](Sighting& seen) { return &seen; });
  const auto path_of = [](const Sighting* seen) { return std::string_view(seen->entry.path); };
  std::ranges::sort(order, PathOrder{}, path_of);
  const auto repeats = std::ranges::unique(order, {}, path_of);  // a folder that changes while it is listed
  order.erase(repeats.begin(), repeats.end());
  std::vector<Sighting> sorted;
  sorted.reserve(order.size());
  for (Sighting* seen : order) sorted.push_back(std::move(*seen));
  remember(std::move(sorted), pass.untimed, session.host_path().has_value());
  crowded_ = std::move(crowded);
  skip_past_capacity();
}

/// The largest files go first.
PADDOCK_INLINE void Survey::skip_past_capacity() {
  const auto whole_size = [](const TreeEntry& file) { return file.size; };
  const auto keep_within = [&](std::uint64_t limit, const auto& size_of) {
    std::uint64_t total = 0;
    for (Sighting& seen : sightings_) {
      if (seen.fate != Fate::present) continue;
      if (seen.entry.size > limits::tree_file_bytes) seen.skip(Fate::oversized, skip_reason::too_large);
      if (seen.fate == Fate::present) total += size_of(seen.entry);
    }
    if (total <= limit) return total;
    std::multimap<std::uint64_t, Sighting*, std::greater<>> by_size;
    for (Sighting& seen : sightings_) {
      if (seen.fate == Fate::present) by_size.emplace(size_of(seen.entry), &seen);
    }
    for (auto next = by_size.begin(); total > limit; ++next) {
      next->second->skip(Fate::oversized, skip_reason::too_large);
      total -= next->first;
    }
    return total;
  };
  if (keep_within(limits::tree_sparse_bytes, whole_size) > capacity.bytes) keep_within(capacity.bytes, data_bytes);
}

// A stamp is settled once the sandbox's clock is known to be a tick past it: because another file is newer, because
// the clock is this machine's, or because that long has passed since the stamp was first seen. That of a file
// which a process has mapped never is: only the first write to a page moves the times.
PADDOCK_INLINE void Survey::remember(std::vector<Sighting> sightings, const UntimedWrites& untimed,
                                     bool on_this_machine) {
  using std::chrono::nanoseconds;
  constexpr nanoseconds fine_tick = std::chrono::milliseconds(25);
  constexpr nanoseconds coarse_tick = std::chrono::milliseconds(2025);
  const auto now = Clock::now();
  std::int64_t clock_ns =
      on_this_machine ? nanoseconds(std::chrono::system_clock::now().time_since_epoch()).count() : 0;
  if (!on_this_machine) {
    for (const auto& seen : sightings) clock_ns = std::max(clock_ns, seen.stamp.ctime_ns);
  }

  auto old = sightings_.begin();
  for (auto& seen : sightings) {
    TreeEntry& file = seen.entry;
    if (!file.is_file()) continue;
    while (old != sightings_.end() && PathOrder{}(old->entry.path, file.path)) ++old;
    const bool same = old != sightings_.end() && old->entry.path == file.path && old->stamp == seen.stamp &&
                      old->entry.size == file.size && old->entry.mtime_ns == file.mtime_ns;
    if (same && old->settled && untimed.epoch == epoch_ && !old->entry.parts.empty()) {
      file.parts = std::move(old->entry.parts);
      file.hole_bytes = 0;
    }
    seen.lacked_room = same && old->lacked_room;
    seen.since = same ? old->since : now;
    const nanoseconds tick = seen.stamp.ctime_ns % 10'000'000 == 0 ? coarse_tick : fine_tick;
    seen.settled = seen.stamp.ctime_ns != 0 && !untimed.may_reach(seen.stamp.inode) &&
                   (seen.stamp.ctime_ns < clock_ns - tick.count() || now - seen.since > tick);
  }
  sightings_ = std::move(sightings);
  epoch_ = untimed.epoch;
}

PADDOCK_INLINE void Survey::trust(const Tree& written) {
  auto known = written.begin();
  for (auto& seen : sightings_) {
    while (known != written.end() && PathOrder{}(known->path, seen.entry.path)) ++known;
    if (known != written.end() && known->path == seen.entry.path && known->size == seen.entry.size) {
      seen.entry.parts = known->parts;
      seen.entry.hole_bytes = known->hole_bytes;
    }
  }
}

/// Rethrows unless the fault is the file's own. A failing disk or connection must not pass for a skipped file.
PADDOCK_INLINE void Survey::give_up(SessionDriver& driver, Sighting& sighting, const SandboxError& error) {
  if (const auto* oversized = dynamic_cast<const OversizedFileError*>(&error)) {
    return sighting.skip(Fate::oversized, oversized->reason);
  }
  const bool gone =
      dynamic_cast<const FileNotFoundError*>(&error) != nullptr || dynamic_cast<const PathError*>(&error) != nullptr;
  const auto info = gone ? std::nullopt : driver.stat(sighting.entry.path);
  const bool is_file = info && info->kind == FileKind::file;
  if (is_file && !ascii::contains(error.what(), std::generic_category().message(EACCES))) throw;
  sighting.fate = is_file ? Fate::unreadable : Fate::gone;
  sighting.fault = is_file ? "its permissions do not let it be read" : "";
  sighting.settled = false;
}

/// Whether adding so much to a disk leaves it room to work in.
inline bool leaves_room(std::uint64_t bytes, std::uint64_t free_bytes) {
  return bytes <= free_bytes - std::min<std::uint64_t>(free_bytes / 2, 1024 * limits::mib);
}

// If not all fits, a quarter of the room goes to the smallest files, among which are the agent's edits. Those that did
// not fit before get none of it, or each snapshot would take another share of what a runaway command has left.
PADDOCK_INLINE void Survey::skip_past_room(std::vector<Sighting*>& chosen, const Destination& destination,
                                           std::uint64_t free_bytes) {
  std::multimap<std::uint64_t, Sighting*> by_cost;
  std::uint64_t total = 0;
  for (Sighting* seen : chosen) {
    // A part that repeats is stored once, but takes its room each time in a restored workspace.
    const auto is_new = [&](const Digest& part) { return part != hole_digest() && !destination.has(part); };
    const auto parts = static_cast<std::uint64_t>(std::ranges::count_if(seen->entry.parts, is_new));
    total += by_cost.emplace(std::min(seen->entry.size, parts * part_bytes), seen)->first;
  }
  if (leaves_room(total, free_bytes)) return;
  std::uint64_t share = free_bytes / 4;
  for (const auto& [cost, seen] : by_cost) {
    seen->lacked_room = cost > 0 && (seen->lacked_room || cost > share);
    if (seen->lacked_room) {
      seen->skip(Fate::oversized, skip_reason::no_room);
    } else {
      share -= cost;
    }
  }
  std::erase_if(chosen, [](const Sighting* seen) { return seen->lacked_room; });
}

PADDOCK_INLINE void Survey::read(const Session& session, const Selector& selected, const Destination& destination,
                                 PathUnlocker& unlocker, const TransferOptions& options) {
  const auto is_wanted = [&](const Sighting* seen) {
    return seen->fate == Fate::present && seen->entry.size > 0 && selected(seen->entry);
  };
  std::vector<Sighting*> chosen;
  std::uint64_t bytes = 0;
  for (auto& seen : sightings_) {
    if (!is_wanted(&seen)) continue;
    chosen.push_back(&seen);
    bytes += data_bytes(seen.entry);
  }
  if (chosen.empty()) return;
  const auto free_bytes = bytes > limits::mib && destination.free_bytes ? destination.free_bytes() : std::nullopt;
  if (free_bytes && !leaves_room(bytes, *free_bytes)) {
    // Only hashes tell how much of that the destination has already.
    std::vector<Sighting*> unread = chosen;
    std::erase_if(unread, [](const Sighting* seen) { return !seen->entry.is_unread(); });
    read_content(session, unread, {}, unlocker, options);
    std::erase_if(chosen, std::not_fn(is_wanted));
    skip_past_room(chosen, destination, *free_bytes);
  }
  read_content(session, chosen, destination.keep, unlocker, options);
  skip_past_capacity();  // sizes were only estimates
}

PADDOCK_INLINE void Survey::read_content(const Session& session, const std::vector<Sighting*>& chosen,
                                         const ObjectSink& keep, PathUnlocker& unlocker,
                                         const TransferOptions& options) {
  std::vector<std::string> paths;
  Progress totals{.step = Progress::Step::reading, .total_files = chosen.size()};
  for (const Sighting* seen : chosen) {
    paths.push_back(seen->entry.path);
    totals.total_bytes += seen->entry.size;
    unlocker.add(seen->entry.path, FileKind::file, seen->entry.mode);
  }
  unlocker.unlock(session.driver());
  Meter meter(options, totals);
  const auto read_one = [&](Sighting& seen, const FileInfo& info, const ByteSource& content) {
    TreeEntry file = to_tree_entry(info);
    if (file.size > limits::tree_file_bytes) throw OversizedFileError(file.path, skip_reason::too_large);
    file.mode = unlocker.original_mode(seen.entry.path, file.mode);
    PartHasher hasher(keep);
    content([&](std::string_view bytes) {
      meter.advance(0, bytes.size());
      hasher.update(bytes);
    });
    hasher.finish(file);
    meter.advance(1, 0);
    if (seen.stamp != Stamp{info.ctime_ns, info.device, info.inode}) {  // it has just changed
      seen.stamp = {0, info.device, info.inode};
      seen.settled = false;
    }
    seen.entry = std::move(file);
  };
  SessionDriver& driver = session.driver();
  // The further thread keeps the processors busy while another waits for a pack to be synced.
  for_batches(chosen.size(), session.host_path() ? file_threads() + 1 : 1, [&](std::size_t next, std::size_t end) {
    while (next < end) {
      try {
        driver.read(std::span(paths).subspan(next, end - next),
                    [&](std::size_t, const FileInfo& info, const ByteSource& content) {
                      read_one(*chosen[next], info, content);
                      ++next;
                    });
        return;
      } catch (const SandboxError& error) {
        if (next == end) throw;
        give_up(driver, *chosen[next++], error);
      }
    }
  });
  meter.finish();
}

PADDOCK_INLINE Tree Survey::tree() const {
  Tree tree;
  tree.reserve(sightings_.size());
  std::map<std::pair<std::uint64_t, std::uint64_t>, std::size_t> first_names;
  for (const auto& seen : sightings_) {
    if (seen.fate != Fate::present && (seen.fate != Fate::unreadable || seen.entry.is_file())) continue;
    TreeEntry& entry = tree.emplace_back(seen.entry);
    if (!entry.is_file() || !seen.has_other_names || seen.stamp.inode == 0) continue;
    const auto [first, is_first] = first_names.try_emplace({seen.stamp.device, seen.stamp.inode}, tree.size() - 1);
    if (!is_first && same_content(&tree[first->second], &entry)) entry.target = tree[first->second].path;
  }
  return tree;
}

PADDOCK_INLINE std::vector<Skipped> Survey::skipped() const {
  std::vector<Skipped> skipped;
  for (const auto& seen : sightings_) {
    if (!seen.fault.empty()) skipped.push_back({seen.entry.path, seen.fault});
  }
  for (const std::string& folder : crowded_) {
    const auto place = std::ranges::lower_bound(skipped, folder, PathOrder{}, &Skipped::path);
    skipped.insert(place, {folder, std::string(skip_reason::crowded)});
  }
  return skipped;
}

PADDOCK_INLINE std::vector<Gap> Survey::gaps() const {
  std::vector<Gap> gaps;
  for (const auto& seen : sightings_) {
    if (seen.fate == Fate::present || seen.fate == Fate::gone) continue;
    if (seen.fate != Fate::too_deep) {
      gaps.push_back({seen.entry.path, seen.fault, seen.fate == Fate::special ? Gap::Kind::special : Gap::Kind::whole});
    } else if (const auto folder = parent_path(seen.entry.path); gaps.empty() || gaps.back().path != folder) {
      gaps.push_back({std::string(folder), "it holds paths that are too long or too deep", Gap::Kind::partial});
    }
  }
  for (const std::string& folder : crowded_)
    gaps.push_back({folder, std::string(skip_reason::crowded), Gap::Kind::partial});
  return gaps;
}

PADDOCK_INLINE Subtrees Survey::oversized() const {
  Subtrees oversized;
  for (const auto& seen : sightings_) {
    if (seen.fate == Fate::oversized) oversized.add(seen.entry.path);
  }
  return oversized;
}

PADDOCK_INLINE bool Survey::has_leaf(std::string_view path) const {
  const Sighting* seen = find(path);
  return seen != nullptr && seen->fate == Fate::present && !seen->entry.is_folder();
}

PADDOCK_INLINE Subtrees Survey::unreadable() const {
  Subtrees unreadable;
  for (const auto& seen : sightings_) {
    if (seen.fate == Fate::unreadable || seen.fate == Fate::oversized) unreadable.add(seen.entry.path);
  }
  return unreadable;
}

}  // namespace paddock::detail
