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
  constexpr std::size_t usual_bytes = 64;  // beside the name
  protobuf::Writer message;
  message.reserve(name.size() + usual_bytes)
      .bytes(entry_field::name, name)
      .varint(entry_field::kind, static_cast<std::uint64_t>(entry.kind))
      .varint(entry_field::mode, entry.mode)
      .varint(entry_field::mtime, static_cast<std::uint64_t>(entry.mtime_ns));
  if (entry.size > 0) message.varint(entry_field::size, entry.size);
  if (!entry.parts.empty()) message.bytes(entry_field::parts, join_digests(entry.parts));
  if (!entry.target.empty()) message.bytes(entry_field::target, entry.target);
  if (entry.rooted) message.varint(entry_field::rooted, 1);
  return message;
}

namespace listing {

/// An entry as it lies in its page, of which it holds views.
struct PageEntry {
  std::string_view name{};
  FileKind kind = FileKind::file;
  std::uint32_t mode = 0;
  std::int64_t mtime_ns = 0;
  std::uint64_t size = 0;
  std::string_view parts{};
  std::string_view target{};
  bool rooted = false;

  [[nodiscard]] bool is_folder() const { return kind == FileKind::directory; }
  /// The listing of a folder. Any other entry has none.
  [[nodiscard]] Listing pages() const { return is_folder() ? split_digests(parts) : Listing(); }
  bool operator==(const PageEntry&) const = default;
};

inline PageEntry view_entry(std::string_view message) {
  PageEntry entry;
  while (!message.empty()) {
    const auto [id, type, number, bytes] = protobuf::Reader::take_field(message);
    const auto kind = static_cast<FileKind>(std::min(number, static_cast<std::uint64_t>(FileKind::other)));
    if (id == entry_field::name) entry.name = bytes;
    if (id == entry_field::kind) entry.kind = kind;
    if (id == entry_field::mode) entry.mode = static_cast<std::uint32_t>(number);
    if (id == entry_field::mtime) entry.mtime_ns = static_cast<std::int64_t>(number);
    if (id == entry_field::size) entry.size = number;
    if (id == entry_field::parts) entry.parts = bytes;
    if (id == entry_field::target) entry.target = bytes;
    if (id == entry_field::rooted) entry.rooted = number != 0;
  }
  return entry;
}

}  // namespace listing

/// The entry's `path` is the stored name. Nothing in it has been checked.
inline TreeEntry decode_entry(const protobuf::Reader& message) {
  const auto [name, kind, mode, mtime_ns, size, parts, target, rooted] = listing::view_entry(message.view());
  return {std::string(name), kind, mode, mtime_ns, size, split_digests(parts), std::string(target), rooted};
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

/// Cuts the entries of one folder into pages.
class PageWriter {
 public:
  explicit PageWriter(const ObjectSink& keep) : keep_(keep) {}

  /// A folder's `parts` must be its pages.
  void add(const TreeEntry& entry) {
    constexpr std::size_t full_page_bytes = 64 * limits::kib;
    constexpr std::size_t parts_on_a_shared_page = 128;
    const bool alone = entry.parts.size() > parts_on_a_shared_page;
    if (alone) end_page();
    page_.message(1, encode_entry(entry, base_name(entry.path)));
    if (alone || ends_page(base_name(entry.path)) || page_.str().size() >= full_page_bytes) end_page();
  }

  [[nodiscard]] Listing finish() {
    end_page();
    return std::move(pages_);
  }

 private:
  void end_page() {
    if (page_.str().empty()) return;
    pages_.push_back(sha256(page_.str()));
    keep_(pages_.back(), page_.str());
    page_ = {};
  }

  const ObjectSink& keep_;
  protobuf::Writer page_;
  Listing pages_;
};

[[noreturn]] inline void throw_lacks_folder(std::string_view path) {
  throw SandboxError(concat({"'", printable(path), "' was listed without its folder"}));
}

/// Stores the folder whose entries begin at `next`, and leaves `next` after them.
inline Listing store_folder(std::string_view folder, Tree::const_iterator& next, Tree::const_iterator end,
                            const ObjectSink& keep) {
  PageWriter pages(keep);
  while (next != end && parent_path(next->path) == folder) {
    const TreeEntry& entry = *next++;
    if (entry.is_folder()) {
      TreeEntry with_pages = entry;
      with_pages.parts = store_folder(entry.path, next, end, keep);
      pages.add(with_pages);
    } else {
      pages.add(entry);
    }
  }
  return pages.finish();
}

}  // namespace listing

/// Passes every page to `keep`, and returns the root's listing. Each entry's folder must be in the tree.
inline Listing store_tree(const Tree& tree, const ObjectSink& keep) {
  auto next = tree.begin();
  Listing root = listing::store_folder(".", next, tree.end(), keep);
  if (next != tree.end()) listing::throw_lacks_folder(next->path);
  return root;
}

}  // namespace paddock::detail
