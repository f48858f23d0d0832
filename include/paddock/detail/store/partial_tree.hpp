#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <paddock/detail/store/tree_loader.hpp>

// Trees of which only a part has been read, so that comparing two costs what differs between them.
namespace paddock::detail {

struct PartialTree {
  Tree entries{};                        ///< The folder of each is among them.
  std::unique_ptr<StoredTree> source{};  ///< It has the other entries. It is null if there are none.
  Subtrees whole{};                      ///< The folders of which `entries` has all.
};

/// Looks up any path of a tree, whether that is in memory or not. The tree must outlive the view.
class TreeView {
 public:
  TreeView(const Tree& tree) : entries_(&tree) {}
  TreeView(const PartialTree& tree) : entries_(&tree.entries), source_(tree.source.get()), whole_(&tree.whole) {}

  /// Returns null if there is no such entry. The entry lives as long as the tree.
  [[nodiscard]] const TreeEntry* find(std::string_view path) const {
    const TreeEntry* entry = find_entry(*entries_, path);
    return entry != nullptr || is_in_memory(path) ? entry : source_->find(path);
  }

  /// The names in a folder other than the root, in order.
  [[nodiscard]] std::vector<std::string> names_in(std::string_view folder) const {
    std::vector<std::string> names;
    if (is_in_memory(folder)) {
      for (const TreeEntry& entry : known_beneath(folder)) {
        if (parent_path(entry.path) == folder) names.emplace_back(base_name(entry.path));
      }
      return names;
    }
    for (StoredTree::Cursor next(*source_, folder, source_->pages_of(folder)); next.get() != nullptr; next.advance()) {
      names.emplace_back(next.get()->name);
    }
    return names;
  }

  /// All that lies beneath a folder other than the root.
  [[nodiscard]] Tree beneath(const std::string& folder) const {
    Tree tree;
    if (is_in_memory(folder)) {
      std::ranges::copy(known_beneath(folder), std::back_inserter(tree));
    } else {
      source_->append_content(tree, folder, source_->pages_of(folder));
    }
    return tree;
  }

 private:
  [[nodiscard]] bool is_in_memory(std::string_view path) const { return source_ == nullptr || whole_->hold(path); }

  [[nodiscard]] std::span<const TreeEntry> known_beneath(std::string_view folder) const {
    if (find_entry(*entries_, folder) == nullptr) return {};
    const auto first = std::ranges::upper_bound(*entries_, folder, PathOrder{}, &TreeEntry::path);
    const auto is_inside = [&](const TreeEntry& entry) { return is_within(entry.path, folder); };
    return {first, std::partition_point(first, entries_->end(), is_inside)};
  }

  const Tree* entries_;
  StoredTree* source_ = nullptr;
  const Subtrees* whole_ = nullptr;
};

/// Whether entries that differ only in their times count as different.
enum class Times : std::uint8_t { ignored, compared };

namespace listing {

/// Removes the pages that both listings have. The neighbours of the others stay, so that reading what is left shows
/// whether one listing is in order if the other is.
inline void drop_shared_pages(Listing& a, Listing& b) {
  using Digests = std::set<Digest>;
  Digests in_a;
  Digests in_both;
  for (const Digest& page : a) in_a.insert(page);
  for (const Digest& page : b) {
    if (in_a.contains(page)) in_both.insert(page);
  }
  Digests dropped = in_both;
  const auto shared_pages = [&](const Listing& pages) {
    Listing shared;
    for (std::size_t at = 0; at < pages.size(); ++at) {
      if (in_both.contains(pages[at])) {
        shared.push_back(pages[at]);
        continue;
      }
      if (at > 0) dropped.erase(pages[at - 1]);
      if (at + 1 < pages.size()) dropped.erase(pages[at + 1]);
    }
    return shared;
  };
  if (shared_pages(a) != shared_pages(b)) return;
  for (Listing* pages : {&a, &b}) std::erase_if(*pages, [&](const Digest& page) { return dropped.contains(page); });
}

inline bool differ_only_in_time(PageEntry a, const PageEntry& b) {
  a.mtime_ns = b.mtime_ns;
  return a == b;
}

/// Appends an entry, if it is not null, with all that it holds.
inline void append_whole(PartialTree& tree, std::string_view folder, const PageEntry* entry) {
  if (entry == nullptr) return;
  tree.source->append(tree.entries, folder, *entry);
  if (!entry->is_folder()) return;
  std::string path = tree.entries.back().path;
  tree.source->append_content(tree.entries, path, entry->pages());
  tree.whole.add(std::move(path));
}

inline void append_differences(PartialTree& a, PartialTree& b, const std::string& folder, Listing pages_a,
                               Listing pages_b, Times times) {
  drop_shared_pages(pages_a, pages_b);
  StoredTree::Cursor next_a(*a.source, folder, std::move(pages_a));
  StoredTree::Cursor next_b(*b.source, folder, std::move(pages_b));
  while (next_a.get() != nullptr || next_b.get() != nullptr) {
    const PageEntry* in_a = next_a.get();
    const PageEntry* in_b = next_b.get();
    if (in_a != nullptr && in_b != nullptr && in_a->name != in_b->name)
      (in_a->name < in_b->name ? in_b : in_a) = nullptr;
    const bool is_in_both = in_a != nullptr && in_b != nullptr;
    const bool differs = !is_in_both || !(times == Times::ignored ? differ_only_in_time(*in_a, *in_b) : *in_a == *in_b);
    if (differs && is_in_both && in_a->is_folder() && in_b->is_folder()) {
      a.source->append(a.entries, folder, *in_a);
      b.source->append(b.entries, folder, *in_b);
      append_differences(a, b, join_path(folder, in_a->name), in_a->pages(), in_b->pages(), times);
    } else if (differs) {
      append_whole(a, folder, in_a);
      append_whole(b, folder, in_b);
    }
    if (in_a != nullptr) next_a.advance();
    if (in_b != nullptr) next_b.advance();
  }
}

}  // namespace listing

/// Reads the entries of two stored trees that differ, and the folders above them. A path that
/// is among the entries of only one result is not in the other tree at all.
inline std::pair<PartialTree, PartialTree> load_differences(const Listing& before, const Listing& after,
                                                            const Contents& contents, Times times = Times::ignored) {
  PartialTree a{.source = std::make_unique<StoredTree>(before, contents)};
  PartialTree b{.source = std::make_unique<StoredTree>(after, contents)};
  listing::append_differences(a, b, ".", before, after, times);
  return {std::move(a), std::move(b)};
}

}  // namespace paddock::detail
