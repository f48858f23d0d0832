#pragma once

#include <cstdint>
#include <iterator>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include <paddock/detail/store/tree_codec.hpp>
#include <paddock/detail/workspace/tracking/tracked_entries.hpp>

namespace paddock::detail {

/// The stored listing of some entries, with the totals of all that they hold.
struct StoredListing {
  Listing pages{};
  std::uint64_t files = 0;
  std::uint64_t bytes = 0;

  void append(const StoredListing& more) {
    pages.insert(pages.end(), more.pages.begin(), more.pages.end());
    files += more.files;
    bytes += more.bytes;
  }
};

/// Gives the same listings as `store_tree`, but encodes only the pages that have changed since the last call. A page
/// always ends after certain names, so those divide a folder into groups whose pages depend on nothing else.
class ListingCache {
 public:
  /// Passes the new pages to `keep`, and returns the root's listing. `changes` are as in TrackedEntries.
  StoredListing store(const TrackedEntries& entries, const TrackedEntries::Paths* changes, const ObjectSink& keep) {
    if (changes == nullptr) folders_.clear();
    if (changes != nullptr) {
      for (const std::string& path : *changes) forget(path, entries);
    }
    Pass pass{entries, FirstNames(entries), keep};
    return store_folder(".", pass);
  }

 private:
  /// Each group is under the name that it comes after, which is empty for the first. It has no value if it has changed.
  using Groups = std::map<std::string, std::optional<StoredListing>, std::less<>>;

  struct Pass {
    const TrackedEntries& entries;
    FirstNames first_names;
    const ObjectSink& keep;
  };

  void forget(std::string_view path, const TrackedEntries& entries) {
    if (const TrackedEntry* now = entries.find(path); now == nullptr || !now->entry.is_folder()) {
      if (const auto gone = folders_.find(path); gone != folders_.end()) folders_.erase(gone);
    }
    for (; path != "."; path = parent_path(path)) {
      const auto folder = folders_.find(parent_path(path));
      if (folder != folders_.end()) std::prev(folder->second.lower_bound(base_name(path)))->second.reset();
    }
  }

  StoredListing store_folder(const std::string& folder, Pass& pass) {
    Groups& groups = folders_[folder];
    groups.try_emplace("");
    StoredListing whole;
    for (auto group = groups.begin(); group != groups.end(); ++group) {
      if (!group->second) {
        const auto last_name = store_group(folder, group->first, group->second.emplace(), pass);
        const auto following = last_name ? groups.try_emplace(*last_name).first : groups.end();
        groups.erase(std::next(group), following);
      }
      whole.append(*group->second);
    }
    return whole;
  }

  /// Returns the name that ends the group, or nothing if the folder ends first.
  std::optional<std::string> store_group(const std::string& folder, const std::string& after, StoredListing& group,
                                         Pass& pass) {
    const auto inside = pass.entries.beneath(folder);
    listing::PageWriter pages(pass.keep);
    std::optional<std::string> last_name;
    auto next = after.empty() ? inside.begin() : pass.entries.after(join_path(folder, after));
    while (next != inside.end() && !last_name) {
      const TrackedEntry& tracked = *next;
      const TreeEntry& entry = tracked.entry;
      if (parent_path(entry.path) != folder) listing::throw_lacks_folder(entry.path);
      next = entry.is_folder() ? pass.entries.after(entry.path) : std::next(next);
      if (!tracked.is_in_tree()) continue;
      group.files += entry.is_file() ? 1U : 0U;
      group.bytes += entry.size;
      if (entry.is_folder()) {
        StoredListing inner = store_folder(entry.path, pass);
        TreeEntry with_pages = entry;
        with_pages.parts = std::exchange(inner.pages, {});
        pages.add(with_pages);
        group.append(inner);
      } else if (const TrackedEntry* first = pass.first_names.linked_by(tracked)) {
        TreeEntry link = entry;
        link.target = first->entry.path;
        pages.add(link);
      } else {
        pages.add(entry);
      }
      if (listing::ends_page(base_name(entry.path))) last_name = base_name(entry.path);
    }
    group.pages = pages.finish();
    return last_name;
  }

  std::map<std::string, Groups, std::less<>> folders_;
};

}  // namespace paddock::detail
