#pragma once

#include <paddock/detail/workspace/change_tracker.hpp>

#include <algorithm>

#include <paddock/detail/workspace/tracking/content_reader.hpp>
#include <paddock/sandbox/path.hpp>

namespace paddock::detail {

PADDOCK_INLINE void ChangeTracker::expect(Tree written, std::span<const std::optional<FileStamp>> sources) {
  scanner_.expect_only_harness();
  for (std::size_t index = 0; index < written.size(); ++index) {
    if (written[index].path == ".") continue;
    TrackedEntry tracked{.entry = std::move(written[index]), .just_written = true};
    tracked.pristine = !sources.empty() && sources[index].has_value();
    if (tracked.pristine) tracked.source = *sources[index];
    if (const TrackedEntry* old = entries_.find(tracked.entry.path); old != nullptr && old->entry.is_folder())
      tracked.stamp = old->stamp;  // so that it is not taken for a new folder, and listed
    entries_.put(std::move(tracked));
  }
}

PADDOCK_INLINE void ChangeTracker::visit(Among among, const std::function<void(const TrackedEntry&)>& visit_one) {
  const TrackedEntries::Paths* changes = among == Among::unstored ? entries_.changes() : nullptr;
  if (changes == nullptr) return void(std::ranges::for_each(entries_, visit_one));
  for (const std::string& path : *changes) {
    if (const TrackedEntry* seen = entries_.find(path)) visit_one(*seen);
  }
}

PADDOCK_INLINE void ChangeTracker::read(SessionDriver& driver, const Selector& selected, const Destination& destination,
                                        PathUnlocker& unlocker, const TransferOptions& options, Among among) {
  const auto is_wanted = [&](const TrackedEntry* seen) {
    return seen->status == Status::present && seen->entry.size > 0 && selected(seen->entry);
  };
  std::vector<const TrackedEntry*> wanted;
  std::uint64_t bytes = 0;
  visit(among, [&](const TrackedEntry& seen) {
    if (!is_wanted(&seen)) return;
    wanted.push_back(&seen);
    bytes += data_bytes(seen.entry);
  });
  if (wanted.empty()) return;
  const auto free_bytes = bytes > limits::mib && destination.free_bytes ? destination.free_bytes() : std::nullopt;
  entries_.edit(wanted, [&](std::span<TrackedEntry*> files) {
    std::vector<TrackedEntry*> chosen(files.begin(), files.end());
    if (free_bytes && !tracking::leaves_room(bytes, *free_bytes)) {
      // The files must be hashed to find out how much of their content the destination already has.
      std::vector<TrackedEntry*> unread = chosen;
      std::erase_if(unread, [](const TrackedEntry* seen) { return !seen->entry.is_unread(); });
      tracking::read_content(driver, unread, {}, unlocker, options);
      std::erase_if(chosen, std::not_fn(is_wanted));
      tracking::fit_into_free_space(chosen, destination.has, *free_bytes);
    }
    tracking::read_content(driver, chosen, destination.keep, unlocker, options);
  });
  // Their sizes were only estimates.
  for (const TrackedEntry* seen : wanted) scanner_.count(seen->entry);
  scanner_.enforce(capacity);
}

PADDOCK_INLINE StoredListing ChangeTracker::store(const ObjectSink& keep) {
  try {
    StoredListing root = listings_.store(entries_, entries_.changes(), keep);
    entries_.begin_changes();
    return root;
  } catch (...) {
    forget_stored();
    throw;
  }
}

PADDOCK_INLINE Tree ChangeTracker::tree(Among among) {
  Tree tree;
  if (among == Among::all) tree.reserve(entries_.size());
  FirstNames first_names(entries_);
  visit(among, [&](const TrackedEntry& seen) {
    if (!seen.is_in_tree()) return;
    tree.push_back(seen.entry);
    if (const TrackedEntry* first = first_names.linked_by(seen)) tree.back().target = first->entry.path;
  });
  return tree;
}

PADDOCK_INLINE void ChangeTracker::for_each(const Visitor& visit_one) const {
  for (const TrackedEntry& seen : entries_) {
    if (seen.status != Status::gone) visit_one(seen.entry, seen.version);
  }
}

PADDOCK_INLINE std::vector<const TrackedEntry*> ChangeTracker::with_reasons() const {
  std::vector<const TrackedEntry*> found;
  std::ranges::copy_if(entries_.irregular(), std::back_inserter(found),
                       [](const TrackedEntry* seen) { return !seen->reason.empty(); });
  std::ranges::sort(found, PathOrder{}, [](const TrackedEntry* seen) { return std::string_view(seen->entry.path); });
  return found;
}

PADDOCK_INLINE std::vector<Skipped> ChangeTracker::skipped() const {
  std::vector<Skipped> skipped;
  for (const TrackedEntry* seen : with_reasons()) skipped.push_back({seen->entry.path, std::string(seen->reason)});
  for (const std::string& folder : scanner_.crowded()) {
    const auto place = std::ranges::lower_bound(skipped, folder, PathOrder{}, &Skipped::path);
    skipped.insert(place, {folder, std::string(skip_reason::crowded)});
  }
  return skipped;
}

PADDOCK_INLINE std::vector<Gap> ChangeTracker::gaps() const {
  std::vector<Gap> gaps;
  for (const TrackedEntry* seen : with_reasons()) {
    if (seen->status == Status::present) continue;
    if (seen->status != Status::too_deep) {
      const Gap::Kind kind = seen->status == Status::special ? Gap::Kind::special : Gap::Kind::whole;
      gaps.push_back({seen->entry.path, std::string(seen->reason), kind});
    } else if (const auto folder = parent_path(seen->entry.path); gaps.empty() || gaps.back().path != folder) {
      gaps.push_back({std::string(folder), "it holds paths that are too long or too deep", Gap::Kind::partial});
    }
  }
  for (const std::string& folder : scanner_.crowded())
    gaps.push_back({folder, std::string(skip_reason::crowded), Gap::Kind::partial});
  return gaps;
}

PADDOCK_INLINE Subtrees ChangeTracker::paths_with(Status status) const {
  Subtrees paths;
  for (const TrackedEntry* seen : entries_.irregular()) {
    if (seen->status == status) paths.add(seen->entry.path);
  }
  return paths;
}

PADDOCK_INLINE bool ChangeTracker::has_leaf(std::string_view path) const {
  const TrackedEntry* seen = entries_.find(path);
  return seen != nullptr && seen->status == Status::present && !seen->entry.is_folder();
}

}  // namespace paddock::detail
