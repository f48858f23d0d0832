#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <utility>

#include <paddock/detail/store/tree_codec.hpp>

// Reads stored trees, which are untrusted.
namespace paddock::detail {
namespace listing {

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
