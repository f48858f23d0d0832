#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <paddock/detail/store/tree_codec.hpp>

// Reads stored trees, which are untrusted.
namespace paddock::detail {
namespace listing {

/// One page of a folder's listing. It has at least one entry, and nothing else about it has been checked.
class Page {
 public:
  explicit Page(std::string bytes) : bytes_(std::move(bytes)) {
    constexpr std::size_t usual_entry_bytes = 56;
    entries_.reserve(bytes_.size() / usual_entry_bytes);
    try {
      for (std::string_view rest = bytes_; !rest.empty();) {
        if (const auto field = protobuf::Reader::take_field(rest); field.id == 1) add(field.bytes);
      }
    } catch (const Error& error) {
      throw DamagedStoreError(concat({"a stored folder listing is malformed: ", error.what()}));
    }
    if (entries_.empty()) throw DamagedStoreError("a stored folder listing is malformed: it has an empty page");
  }

  Page(const Page&) = delete;
  Page& operator=(const Page&) = delete;

  [[nodiscard]] const std::vector<PageEntry>& entries() const { return entries_; }
  [[nodiscard]] std::size_t size_bytes() const { return bytes_.size(); }

 private:
  void add(std::string_view message) {
    if (entries_.size() == limits::tree_entries) throw Error("it has too many entries");
    entries_.push_back(view_entry(message));
  }

  std::string bytes_;
  std::vector<PageEntry> entries_;
};

[[noreturn]] inline void refuse(std::string_view path, std::string_view reason) {
  throw DamagedStoreError(concat({"the stored entry '", printable(abridge(path, 300)), "' ", reason}));
}

inline void check_order(std::string_view folder, std::string_view previous, std::string_view name) {
  if (name <= previous) refuse(join_path(folder, name), "is repeated or out of order");
}

/// Checks that the page's names are in order, and that each is one component of a path.
inline void check_names(std::string_view folder, const Page& page) {
  std::string_view previous;
  for (const PageEntry& entry : page.entries()) {
    const std::string_view name = entry.name;
    if (name.empty() || name == "." || name == ".." || name.size() > limits::path_name_bytes ||
        std::ranges::any_of(name, [](char c) { return c == '/' || c == '\0'; })) {
      refuse(join_path(folder, name), "has no valid path");
    }
    check_order(folder, std::exchange(previous, name), name);
  }
}

/// It does not look at what a hard link names.
inline bool is_well_formed(const TreeEntry& entry) {
  if (entry.is_folder()) return entry.size == 0 && entry.target.empty() && entry.mode <= 07777U;
  if (entry.parts.size() != (entry.size + part_bytes - 1) / part_bytes || entry.mode > 01777U) return false;
  if (entry.kind != FileKind::symlink) return entry.is_file() && !entry.is_unread();
  const auto& target = entry.target;
  return entry.size == 0 && target.size() <= limits::path_bytes && target.find('\0') == std::string::npos &&
         (entry.rooted ? target.empty() || target.front() == '/' : !target.empty());
}

}  // namespace listing

/// A stored tree whose pages are read as they are needed. All that it reads is checked, and counts against the limits
/// on a tree. Throws DamagedStoreError.
class StoredTree {
 public:
  /// Goes through the entries on some pages of one folder, in order.
  class Cursor {
   public:
    Cursor(StoredTree& tree, std::string_view folder, Listing pages)
        : tree_(tree), folder_(folder), pages_(std::move(pages)) {
      turn_page();
    }

    /// Null at the end. The entry is valid until `advance` is called.
    [[nodiscard]] const listing::PageEntry* get() const { return page_ ? &page_->entries()[entry_] : nullptr; }

    void advance() {
      if (++entry_ == page_->entries().size()) turn_page();
    }

   private:
    void turn_page() {
      auto next = next_page_ < pages_.size() ? tree_.page(folder_, pages_[next_page_++], Access::walk) : nullptr;
      if (page_ && next) listing::check_order(folder_, page_->entries().back().name, next->entries().front().name);
      page_ = std::move(next);
      entry_ = 0;
    }

    StoredTree& tree_;
    std::string_view folder_;
    Listing pages_;
    std::shared_ptr<const listing::Page> page_;
    std::size_t next_page_ = 0;
    std::size_t entry_ = 0;
  };

  /// Says whether a walk goes into a folder.
  using Visitor = std::function<bool(std::string_view folder, const listing::PageEntry&)>;

  StoredTree(Listing root, Contents contents) : root_(std::move(root)), contents_(std::move(contents)) {}

  /// Returns null if there is no such entry. The entry lives as long as this object.
  [[nodiscard]] const TreeEntry* find(std::string_view path) {
    const Found* found = path_fault(path) == PathFault::none ? locate(path) : nullptr;
    if (found == nullptr || found->entry.path != path) return nullptr;
    check_hard_link(found->entry, {});
    return &found->entry;
  }

  /// The listing of a folder. It is empty if there is no such folder.
  [[nodiscard]] Listing pages_of(std::string_view folder) {
    if (folder == ".") return root_;
    return find(folder) != nullptr ? locate(folder)->pages : Listing();
  }

  /// Appends an entry of `folder` to `tree`, whose entries must all come before it.
  void append(Tree& tree, std::string_view folder, const listing::PageEntry& stored) {
    TreeEntry entry = checked(folder, stored, budget_);
    check_hard_link(entry, tree);
    tree.push_back(std::move(entry));
  }

  /// Appends all that lies beneath `folder`, whose listing is `pages`.
  void append_content(Tree& tree, const std::string& folder, Listing pages) {
    for (Cursor next(*this, folder, std::move(pages)); next.get() != nullptr; next.advance()) {
      append(tree, folder, *next.get());
      if (next.get()->is_folder()) append_content(tree, std::string(tree.back().path), next.get()->pages());
    }
  }

  /// Visits the entries in PathOrder. It builds no path for a file, and checks only its name.
  void walk(const Visitor& visit) { walk(".", root_, visit); }

 private:
  enum class Access : std::uint8_t { walk, search };

  struct Found {
    TreeEntry entry;
    Listing pages;
  };

  void walk(const std::string& folder, Listing pages, const Visitor& visit) {
    for (Cursor next(*this, folder, std::move(pages)); next.get() != nullptr; next.advance()) {
      const listing::PageEntry& entry = *next.get();
      if (visit(folder, entry) && entry.is_folder()) walk(checked(folder, entry, budget_).path, entry.pages(), visit);
    }
  }

  /// A search keeps its pages, so that many searches read none twice. A walk keeps only its first few, which the
  /// searches that follow a small comparison need again.
  [[nodiscard]] std::shared_ptr<const listing::Page> page(std::string_view folder, const Digest& digest,
                                                          Access access) {
    constexpr std::size_t most_walked_pages_kept = 32;
    if (const auto kept = pages_.find(digest); kept != pages_.end() && access == Access::search) return kept->second;
    auto read = std::make_shared<const listing::Page>(contents_(digest));
    // Folders may share pages, so a few small objects can describe a huge tree.
    Spent& spent = access == Access::walk ? walked_ : searched_;
    spent.bytes += read->size_bytes();
    spent.entries += read->entries().size();
    if (spent.bytes > limits::tree_listing_bytes) listing::refuse(folder, "exceeds the limit on listings");
    if (spent.entries > 2 * limits::tree_entries) listing::refuse(folder, exceeds_a_limit);
    listing::check_names(folder, *read);
    if (access == Access::search || pages_.size() < most_walked_pages_kept) pages_.emplace(digest, read);
    return read;
  }

  [[nodiscard]] static TreeEntry checked(std::string_view folder, const listing::PageEntry& stored,
                                         TreeBudget& budget) {
    TreeEntry entry{.path = join_path(folder, stored.name),
                    .kind = stored.kind,
                    .mode = stored.mode,
                    .mtime_ns = stored.mtime_ns,
                    .size = stored.size,
                    .parts = split_digests(stored.is_folder() ? std::string_view() : stored.parts),
                    .target = std::string(stored.target),
                    .rooted = stored.rooted};
    // The names have been checked, and a short path can be neither too long nor too deep.
    if (entry.path.size() >= 2 * limits::path_depth && path_fault(entry.path) != PathFault::none) {
      listing::refuse(entry.path, "has no valid path");
    }
    try {
      budget.add(entry);
    } catch (const SandboxError&) {
      listing::refuse(entry.path, exceeds_a_limit);
    }
    if (!listing::is_well_formed(entry)) listing::refuse(entry.path, "is malformed");
    return entry;
  }

  /// `earlier` has entries that have been read already.
  void check_hard_link(const TreeEntry& entry, const Tree& earlier) {
    if (!entry.is_hard_link()) return;
    const TreeEntry* first = find_entry(earlier, entry.target);
    if (first == nullptr && PathOrder{}(entry.target, entry.path) && path_fault(entry.target) == PathFault::none) {
      if (const Found* found = locate(entry.target)) first = &found->entry;
    }
    if (first == nullptr || first->path != entry.target || !first->target.empty() || !same_content(first, &entry)) {
      listing::refuse(entry.path, "is malformed");
    }
  }

  [[nodiscard]] const Found* locate(std::string_view path) {
    if (const auto known = found_.find(path); known != found_.end()) return &known->second;
    const std::string_view name = base_name(path);
    const Found* outer = name.size() < path.size() ? locate(parent_path(path)) : nullptr;
    if (outer == nullptr && name.size() < path.size()) return nullptr;
    const std::string_view folder = parent_path(path);
    const Listing& pages = outer != nullptr ? outer->pages : root_;
    for (std::size_t low = 0, high = pages.size(); low < high;) {
      const std::size_t middle = low + (high - low) / 2;
      const auto read = page(folder, pages[middle], Access::search);
      const auto next = std::ranges::lower_bound(read->entries(), name, {}, &listing::PageEntry::name);
      if (next == read->entries().end()) {
        low = middle + 1;
      } else if (next->name == name) {
        return &found_.emplace(path, Found{checked(folder, *next, found_budget_), next->pages()}).first->second;
      } else {
        high = next == read->entries().begin() ? middle : low;
      }
    }
    return nullptr;
  }

  struct Spent {
    std::uint64_t bytes = 0;
    std::uint64_t entries = 0;
  };

  static constexpr std::string_view exceeds_a_limit = "exceeds a limit that applies to every stored tree";
  static_assert(2 * limits::path_depth <= limits::path_bytes);

  Listing root_;
  Contents contents_;
  std::map<Digest, std::shared_ptr<const listing::Page>> pages_;
  std::map<std::string, Found, std::less<>> found_;
  // Walks and searches count apart, since both may meet the same entry.
  TreeBudget budget_;
  TreeBudget found_budget_;
  Spent walked_;
  Spent searched_;
};

/// Reads an untrusted tree. Throws DamagedStoreError unless all of it can be written beneath a root.
inline Tree load_tree(const Listing& root, const Contents& contents) {
  Tree tree;
  StoredTree(root, contents).append_content(tree, ".", root);
  return tree;
}

/// Calls `is_new` with every object that a tree needs. It reads a page only if that returns true.
inline void visit_objects(const Listing& root, const Contents& contents,
                          const std::function<bool(const Digest&, bool is_page)>& is_new) {
  for (Listing waiting = root; !waiting.empty();) {
    const Digest digest = waiting.back();
    waiting.pop_back();
    if (!is_new(digest, true)) continue;
    const listing::Page page(contents(digest));
    for (const auto& entry : page.entries()) {
      for (const auto& part : split_digests(entry.parts)) {
        if (entry.is_folder()) {
          waiting.push_back(part);
        } else {
          is_new(part, false);
        }
      }
    }
  }
}

}  // namespace paddock::detail
