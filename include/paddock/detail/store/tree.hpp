#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include <paddock/core/text.hpp>
#include <paddock/detail/io/crypto.hpp>
#include <paddock/detail/platform/holes.hpp>
#include <paddock/sandbox/driver.hpp>
#include <paddock/sandbox/path.hpp>
#include <paddock/sandbox/snapshot_store.hpp>

// The common representation of a workspace's files. Manifests, baselines and snapshots all become a Tree.
namespace paddock::detail {

/// Files are hashed and stored in parts of this size.
inline constexpr std::size_t part_bytes = 256 * limits::kib;

static_assert(part_bytes == zero_block_bytes);

struct TreeEntry {
  std::string path{};
  FileKind kind = FileKind::file;
  std::uint32_t mode = 0;
  std::int64_t mtime_ns = 0;
  std::uint64_t size = 0;       ///< Zero unless the entry is a file.
  std::vector<Digest> parts{};  ///< Empty until the file has been read.
  /// The target of a symlink. For a hard link, the path of the earlier entry for the same file.
  std::string target{};
  /// Whether the symlink's real target is the workspace's root followed by `target`, so that it must be rewritten when
  /// the tree moves.
  bool rooted = false;
  /// An estimate of the bytes in the holes of an unread file. It is zero once `parts` is filled.
  std::uint64_t hole_bytes = 0;

  [[nodiscard]] bool is_folder() const { return kind == FileKind::directory; }
  [[nodiscard]] bool is_file() const { return kind == FileKind::file; }
  [[nodiscard]] bool is_hard_link() const { return is_file() && !target.empty(); }
  [[nodiscard]] bool is_unread() const { return size > 0 && parts.empty(); }
  bool operator==(const TreeEntry&) const = default;
};

/// Orders paths so that a folder's contents come directly after the folder.
struct PathOrder {
  using is_transparent = void;

  bool operator()(std::string_view a, std::string_view b) const {
    const auto [in_a, in_b] = std::mismatch(a.begin(), a.end(), b.begin(), b.end());
    if (in_b == b.end() || in_a == a.end()) return in_b != b.end();
    const auto rank = [](char c) { return c == '/' ? 0 : static_cast<unsigned char>(c) + 1; };
    return rank(*in_a) < rank(*in_b);
  }
};

/// Entries in PathOrder. The root is not one of them.
using Tree = std::vector<TreeEntry>;

/// Returns the object with the given digest, or throws.
using Contents = std::function<std::string(const Digest&)>;

/// Stores an object under its digest.
using ObjectSink = std::function<void(const Digest&, std::string_view)>;

/// A set of subtrees, identified by the normalised paths of their roots.
class Subtrees {
 public:
  Subtrees& add(std::string path) {
    tops_.insert(std::move(path));
    return *this;
  }
  Subtrees& add(const Subtrees& others) {
    tops_.insert(others.begin(), others.end());
    return *this;
  }

  /// Whether `path` is inside one of the subtrees.
  [[nodiscard]] bool hold(std::string_view path) const {
    if (tops_.empty()) return false;
    while (path != "." && !tops_.contains(path)) path = parent_path(path);
    return tops_.contains(path);
  }

  /// Whether the root of any subtree is `folder` or lies beneath it.
  [[nodiscard]] bool lie_in(std::string_view folder) const {
    const auto first = folder == "." ? tops_.begin() : tops_.lower_bound(folder);
    return first != tops_.end() && is_within(*first, folder);
  }

  [[nodiscard]] std::set<std::string, PathOrder>::const_iterator begin() const { return tops_.begin(); }
  [[nodiscard]] std::set<std::string, PathOrder>::const_iterator end() const { return tops_.end(); }
  bool operator==(const Subtrees&) const = default;

 private:
  std::set<std::string, PathOrder> tops_;
};

/// A path at which the tree is missing something that the workspace had. Entries there must not be treated as removed.
struct Gap {
  enum class Kind : std::uint8_t {
    whole,    ///< Nothing is known of the file, or of what the folder holds.
    partial,  ///< What the tree has there is right, but there may be more.
    special,  ///< It is a FIFO, a socket or a device, so it has no content to lose.
  };

  std::string path{};
  std::string reason{};
  Kind kind = Kind::whole;

  bool operator==(const Gap&) const = default;
};

/// Thrown when a file is too large to be read into a tree. The sandbox itself is still usable.
struct OversizedFileError : SandboxError {
  /// `why` must be a string literal, since the error keeps a view of it.
  OversizedFileError(std::string_view path, std::string_view why)
      : SandboxError(concat({"cannot read '", printable(path), "': ", why})), reason(why) {}

  std::string_view reason;
};

/// The digest of a whole part of zeros. Such a part counts as a hole: it takes no room, and is never read back.
inline const Digest& hole_digest() {
  static const Digest digest = sha256(zero_block());
  return digest;
}

/// A file's size without its holes. Until the file is read, that is an estimate.
inline std::uint64_t data_bytes(const TreeEntry& file) {
  if (file.size < part_bytes) return file.size;
  const std::uint64_t holes =
      file.parts.empty() ? file.hole_bytes
                         : part_bytes * static_cast<std::uint64_t>(std::ranges::count(file.parts, hole_digest()));
  return file.size - std::min(file.size, holes);
}

/// Whether `is_true` holds for every part of the file. It is called only once for a run of equal parts, such as a hole.
inline bool all_parts(const TreeEntry& file, const std::function<bool(const Digest&)>& is_true) {
  for (std::size_t index = 0; index < file.parts.size(); ++index) {
    if ((index == 0 || file.parts[index] != file.parts[index - 1]) && !is_true(file.parts[index])) return false;
  }
  return true;
}

/// Counts a tree against the limits as it grows, and throws SandboxError when one is exceeded.
class TreeBudget {
 public:
  void add(const TreeEntry& entry) {
    const auto spend = [&](std::uint64_t& used, std::uint64_t more, std::uint64_t limit, std::string_view unit) {
      if (more > limit - used) {
        throw SandboxError(concat({"the tree exceeds the limit of ", std::to_string(limit), unit, " at '",
                                   printable(abridge(entry.path, 300)), "'; mount large data, or make it ephemeral"}));
      }
      used += more;
    };
    spend(entries_, 1, limits::tree_entries, " entries");
    std::uint64_t in_this_file = 0;
    spend(in_this_file, entry.size, limits::tree_file_bytes, " bytes in one file");
    spend(bytes_, data_bytes(entry), limits::tree_bytes, " bytes");
    spend(sparse_bytes_, entry.size, limits::tree_sparse_bytes, " bytes with holes");
    spend(listing_bytes_, entry.path.size() + entry.target.size(), limits::tree_path_bytes, " bytes of paths");
  }

 private:
  std::uint64_t entries_ = 0;
  std::uint64_t bytes_ = 0;
  std::uint64_t sparse_bytes_ = 0;
  std::uint64_t listing_bytes_ = 0;
};

/// Cuts a file's bytes into parts and hashes them.
class PartHasher {
 public:
  /// `keep` may be null.
  explicit PartHasher(const ObjectSink& keep) : keep_(keep) {}

  void update(std::string_view bytes) {
    size_ += bytes.size();
    while (!bytes.empty()) {
      if (pending_.empty() && is_hole(bytes)) {
        for (pending_zeros_ += bytes.size(); pending_zeros_ >= part_bytes; pending_zeros_ -= part_bytes)
          add_hole_part();
        return;
      }
      pending_.append(std::exchange(pending_zeros_, 0), '\0');
      const auto piece = bytes.substr(0, part_bytes - pending_.size());
      pending_ += piece;
      bytes.remove_prefix(piece.size());
      if (pending_.size() == part_bytes) end_part();
    }
  }

  /// Sets the file's size and parts.
  void finish(TreeEntry& file) {
    pending_.append(std::exchange(pending_zeros_, 0), '\0');
    if (!pending_.empty()) end_part();
    file.size = size_;
    file.parts = std::move(parts_);
    file.hole_bytes = 0;
  }

 private:
  void end_part() {
    if (pending_ == zero_block()) {
      add_hole_part();
    } else {
      parts_.push_back(sha256(pending_));
      if (keep_) keep_(parts_.back(), pending_);
    }
    pending_.clear();
  }

  void add_hole_part() {
    parts_.push_back(hole_digest());
    if (keep_ && !std::exchange(has_hole_, true)) keep_(hole_digest(), zero_block());
  }

  const ObjectSink& keep_;
  std::string pending_;
  std::size_t pending_zeros_ = 0;  // in place of `pending_`, while the part is all hole
  bool has_hole_ = false;
  std::vector<Digest> parts_;
  std::uint64_t size_ = 0;
};

/// Converts `info` to an unread entry. `root` is the path at which commands see the tree, and may be empty.
inline TreeEntry to_tree_entry(const FileInfo& info, std::string_view root = {}) {
  TreeEntry entry{.path = info.path, .kind = info.kind, .mtime_ns = info.mtime_ns};
  if (info.kind == FileKind::symlink) {
    const std::string_view target = info.target;
    entry.rooted =
        !root.empty() && target.starts_with(root) && (target.size() == root.size() || target[root.size()] == '/');
    entry.target = target.substr(entry.rooted ? root.size() : 0);
  } else {
    entry.mode = info.mode & (entry.is_file() ? 01777U : 07777U);
    entry.size = entry.is_file() ? info.size : 0;
    entry.hole_bytes = std::min(info.hole_bytes, entry.size);
  }
  return entry;
}

/// Returns null if there is no such entry.
inline const TreeEntry* find_entry(const Tree& tree, std::string_view path) {
  const auto found = std::ranges::lower_bound(tree, path, PathOrder{}, &TreeEntry::path);
  return found != tree.end() && found->path == path ? &*found : nullptr;
}

/// Calls `visit` with the two entries at each path of either tree, in order. One of them may be null.
inline void zip_trees(const Tree& a, const Tree& b,
                      const std::function<void(const TreeEntry*, const TreeEntry*)>& visit) {
  auto in_a = a.begin();
  auto in_b = b.begin();
  while (in_a != a.end() || in_b != b.end()) {
    const bool takes_a = in_a != a.end() && (in_b == b.end() || !PathOrder{}(in_b->path, in_a->path));
    const bool takes_b = in_b != b.end() && (!takes_a || in_a->path == in_b->path);
    visit(takes_a ? &*in_a++ : nullptr, takes_b ? &*in_b++ : nullptr);
  }
}

/// Returns a symlink's target in a form that works wherever the tree is placed.
inline std::string portable_target(const TreeEntry& symlink) {
  if (!symlink.rooted) return symlink.target;
  std::string_view target = symlink.target;
  std::string_view folder = parent_path(symlink.path);
  std::string way;
  for (auto name = pop_name(folder); !name.empty(); name = pop_name(folder)) {
    if (auto rest = target; way.empty() && pop_name(rest) == name) {
      target = rest;
    } else {
      way += "../";
    }
  }
  way += target.substr(std::min(target.find_first_not_of('/'), target.size()));
  return way.empty() ? "." : way;
}

/// Whether both are null, both folders, or files or symlinks with the same content.
inline bool same_content(const TreeEntry* a, const TreeEntry* b) {
  if (a == nullptr || b == nullptr) return a == b;
  if (a->kind != b->kind) return false;
  if (a->kind == FileKind::symlink) return portable_target(*a) == portable_target(*b);
  return a->size == b->size && a->parts == b->parts && !a->is_unread();
}

/// Removes the subtrees. If a hard link's target is removed, the link becomes an ordinary file.
inline void prune(Tree& tree, const Subtrees& subtrees) {
  std::erase_if(tree, [&](const TreeEntry& entry) { return subtrees.hold(entry.path); });
  std::map<std::string, std::string> successors;
  for (auto& entry : tree) {
    if (!entry.is_hard_link() || !subtrees.hold(entry.target)) continue;
    const auto [successor, is_first] = successors.emplace(entry.target, entry.path);
    entry.target = is_first ? "" : successor->second;
  }
}

/// Passes the part's all-zero pages as holes, so that a sparse file takes no more space than the original.
inline void give_sparse_part(std::string_view part, const ByteSink& sink) {
  constexpr std::size_t page_bytes = 4 * limits::kib;
  while (!part.empty()) {
    const bool is_empty = is_all_zeros(part.substr(0, page_bytes));
    std::size_t end = page_bytes;
    while (end < part.size() && is_all_zeros(part.substr(end, page_bytes)) == is_empty) end += page_bytes;
    end = std::min(end, part.size());
    sink((is_empty ? zero_block() : part).substr(0, end));
    part.remove_prefix(end);
  }
}

/// Passes a file's bytes to `sink`, and each part to `keep` if that is set.
inline void stream_file(const TreeEntry& file, const Contents& contents, const ByteSink& sink,
                        const ObjectSink& keep = {}) {
  const bool is_sparse = !file.parts.empty() && data_bytes(file) < file.size;
  if (is_sparse && keep) keep(hole_digest(), zero_block());
  std::uint64_t left = file.size;
  for (const auto& digest : file.parts) {
    if (is_sparse && left >= part_bytes && digest == hole_digest()) {
      left -= part_bytes;
      sink(zero_block());
      continue;
    }
    const std::string part = contents(digest);
    if (part.size() != std::min<std::uint64_t>(left, part_bytes)) {
      throw DamagedStoreError(concat({"the stored size of '", printable(file.path), "' does not match its content"}));
    }
    left -= part.size();
    if (keep) keep(digest, part);
    is_sparse ? give_sparse_part(part, sink) : sink(part);
  }
}

/// Returns the whole content of a file, or the portable target of a symlink.
inline std::string read_entry(const TreeEntry& entry, const Contents& contents) {
  if (entry.kind == FileKind::symlink) return portable_target(entry);
  std::string bytes;
  stream_file(entry, contents, [&](std::string_view part) { bytes += part; });
  return bytes;
}

}  // namespace paddock::detail
