#pragma once

#include <numeric>
#include <vector>

#include <paddock/detail/io/protobuf.hpp>
#include <paddock/detail/store/record_format.hpp>
#include <paddock/detail/store/tree.hpp>
#include <paddock/sandbox/path.hpp>

// A stored tree is a listing for each folder, so a change rewrites only the listings above it. See docs/formats.md.
namespace paddock::detail {

/// The digests of the pages of one folder's listing.
using Listing = std::vector<Digest>;

namespace entry_field {
enum Field : std::uint8_t { name = 1, kind, mode, mtime, size, parts, target, rooted };
}

inline protobuf::Writer encode_entry(const TreeEntry& entry, std::string_view name) {
  protobuf::Writer message;
  message.bytes(entry_field::name, name)
      .varint(entry_field::kind, static_cast<std::uint64_t>(entry.kind))
      .varint(entry_field::mode, entry.mode)
      .varint(entry_field::mtime, static_cast<std::uint64_t>(entry.mtime_ns));
  if (entry.size > 0) message.varint(entry_field::size, entry.size);
  if (!entry.parts.empty()) message.bytes(entry_field::parts, join_digests(entry.parts));
  if (!entry.target.empty()) message.bytes(entry_field::target, entry.target);
  if (entry.rooted) message.varint(entry_field::rooted, 1);
  return message;
}

/// The entry's `path` is the stored name. Nothing in it has been checked.
inline TreeEntry decode_entry(const protobuf::Reader& message) {
  const auto kind = std::min(message.number(entry_field::kind), static_cast<std::uint64_t>(FileKind::other));
  return {.path = std::string(message.bytes(entry_field::name)),
          .kind = static_cast<FileKind>(kind),
          .mode = static_cast<std::uint32_t>(message.number(entry_field::mode)),
          .mtime_ns = static_cast<std::int64_t>(message.number(entry_field::mtime)),
          .size = message.number(entry_field::size),
          .parts = split_digests(message.bytes(entry_field::parts)),
          .target = std::string(message.bytes(entry_field::target)),
          .rooted = message.number(entry_field::rooted) != 0};
}

inline void encode_subtrees(protobuf::Writer& message, std::uint32_t field, const Subtrees& subtrees) {
  for (const auto& path : subtrees) message.message(field, protobuf::Writer().bytes(1, path));
}

inline Subtrees decode_subtrees(const protobuf::Reader& message, std::uint32_t field) {
  Subtrees subtrees;
  for (const auto& path : message.messages(field)) subtrees.add(normal_path(path.bytes(1)));
  return subtrees;
}

inline void encode_gaps(protobuf::Writer& message, std::uint32_t field, const std::vector<Gap>& gaps) {
  for (const auto& [path, reason, kind] : gaps) {
    message.message(field,
                    protobuf::Writer().bytes(1, path).bytes(2, reason).varint(3, static_cast<std::uint64_t>(kind)));
  }
}

inline std::vector<Gap> decode_gaps(const protobuf::Reader& message, std::uint32_t field) {
  constexpr std::size_t longest_reason = 200;
  std::vector<Gap> gaps;
  for (const auto& gap : message.messages(field)) {
    const bool is_known = gap.number(3) <= static_cast<std::uint64_t>(Gap::Kind::special);
    gaps.push_back({normal_path(gap.bytes(1)), printable(abridge(gap.bytes(2), longest_reason)),
                    is_known ? static_cast<Gap::Kind>(gap.number(3)) : Gap::Kind::whole});
  }
  return gaps;
}

namespace listing {

/// Pages end after names chosen by their hash, so that a new file in a large folder changes one page.
inline bool ends_page(std::string_view entry_name) {
  const auto fnv = [](std::uint32_t hash, char c) { return (hash ^ static_cast<unsigned char>(c)) * 16'777'619U; };
  return std::accumulate(entry_name.begin(), entry_name.end(), 2'166'136'261U, fnv) % 127 == 0;
}

/// Stores the folder whose entries begin at `next`, and leaves `next` after them.
inline Listing store_folder(std::string_view folder, Tree::const_iterator& next, Tree::const_iterator end,
                            const ObjectSink& keep) {
  constexpr std::size_t full_page_bytes = 64 * limits::kib;
  constexpr std::size_t parts_on_a_shared_page = 128;
  Listing pages;
  protobuf::Writer page;
  const auto end_page = [&] {
    if (page.str().empty()) return;
    pages.push_back(sha256(page.str()));
    keep(pages.back(), page.str());
    page = {};
  };
  while (next != end && parent_path(next->path) == folder) {
    const TreeEntry* entry = &*next++;
    TreeEntry subfolder;
    if (entry->is_folder()) {
      subfolder = *entry;
      subfolder.parts = store_folder(entry->path, next, end, keep);
      entry = &subfolder;
    }
    const bool alone = entry->parts.size() > parts_on_a_shared_page;
    if (alone) end_page();
    page.message(1, encode_entry(*entry, base_name(entry->path)));
    if (alone || ends_page(base_name(entry->path)) || page.str().size() >= full_page_bytes) end_page();
  }
  end_page();
  return pages;
}

inline Tree decode_page(const std::string& page) {
  Tree entries;
  try {
    for (const auto& message : protobuf::Reader(page).messages(1)) entries.push_back(decode_entry(message));
  } catch (const Error& error) {
    throw DamagedStoreError(concat({"a stored folder listing is malformed: ", error.what()}));
  }
  if (entries.empty()) throw DamagedStoreError("a stored folder listing is malformed: it has an empty page");
  return entries;
}

class Loader {
 public:
  explicit Loader(const Contents& contents) : contents_(contents) {}

  void load(const std::string& folder, const Listing& pages) {
    for (const auto& digest : pages) {
      const std::string page = contents_(digest);
      // Folders may share pages, so a few small objects can describe a huge tree.
      read_bytes_ += page.size();
      if (read_bytes_ > limits::tree_listing_bytes) refuse(folder, "exceeds the limit on listings");
      for (auto& entry : decode_page(page)) add(folder, std::move(entry));
    }
  }

  Tree tree;

 private:
  [[noreturn]] static void refuse(std::string_view path, std::string_view reason) {
    throw DamagedStoreError(concat({"the stored entry '", printable(abridge(path, 300)), "' ", reason}));
  }

  void add(const std::string& folder, TreeEntry entry) {
    const bool is_name = !entry.path.empty() && entry.path != "." && entry.path.find('/') == std::string::npos;
    entry.path = join_path(folder, entry.path);
    if (!is_name || path_fault(entry.path) != PathFault::none) refuse(entry.path, "has no valid path");
    if (!tree.empty() && !PathOrder{}(tree.back().path, entry.path)) refuse(entry.path, "is repeated or out of order");
    try {
      budget_.add(entry);
    } catch (const SandboxError&) {
      refuse(entry.path, "exceeds a limit that applies to every stored tree");
    }
    if (!is_well_formed(entry)) refuse(entry.path, "is malformed");
    const Listing pages = entry.is_folder() ? std::exchange(entry.parts, {}) : Listing{};
    tree.push_back(std::move(entry));
    if (!pages.empty()) load(std::string(tree.back().path), pages);
  }

  [[nodiscard]] bool is_well_formed(const TreeEntry& entry) const {
    if (entry.is_folder()) return entry.size == 0 && entry.target.empty() && entry.mode <= 07777U;
    if (entry.parts.size() != (entry.size + part_bytes - 1) / part_bytes || entry.mode > 01777U) return false;
    if (entry.kind == FileKind::symlink) {
      const auto& target = entry.target;
      return entry.size == 0 && target.size() <= limits::path_bytes && target.find('\0') == std::string::npos &&
             (entry.rooted ? target.empty() || target.front() == '/' : !target.empty());
    }
    const TreeEntry* first = entry.is_hard_link() ? find_entry(tree, entry.target) : &entry;
    return entry.is_file() && first != nullptr && first->target.empty() && same_content(first, &entry);
  }

  const Contents& contents_;
  TreeBudget budget_;
  std::uint64_t read_bytes_ = 0;
};

}  // namespace listing

/// Passes every page to `keep`, and returns the root's listing. Each entry's folder must be in the tree.
inline Listing store_tree(const Tree& tree, const ObjectSink& keep) {
  auto next = tree.begin();
  Listing root = listing::store_folder(".", next, tree.end(), keep);
  if (next != tree.end()) throw SandboxError(concat({"'", printable(next->path), "' was listed without its folder"}));
  return root;
}

/// Reads an untrusted tree. Throws DamagedStoreError unless all of it can be written beneath a root.
inline Tree load_tree(const Listing& root, const Contents& contents) {
  listing::Loader loader(contents);
  loader.load(".", root);
  return std::move(loader.tree);
}

/// Calls `is_new` with every object that a tree needs. It reads a page only if that returns true.
inline void visit_objects(const Listing& root, const Contents& contents,
                          const std::function<bool(const Digest&, bool is_page)>& is_new) {
  for (Listing waiting = root; !waiting.empty();) {
    const Digest page = waiting.back();
    waiting.pop_back();
    if (!is_new(page, true)) continue;
    for (const auto& entry : listing::decode_page(contents(page))) {
      for (const auto& part : entry.parts) {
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
