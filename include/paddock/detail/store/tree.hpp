#pragma once

#include <cstdint>
#include <functional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include <paddock/core/config.hpp>
#include <paddock/core/text.hpp>
#include <paddock/detail/io/crypto.hpp>
#include <paddock/sandbox/driver.hpp>

// The one model of a workspace's files. Manifests, baselines and snapshots all become a Tree.
namespace paddock::detail {

/// Files are hashed and stored in parts of this size.
inline constexpr std::size_t part_bytes = 256 * limits::kib;

struct TreeEntry {
  std::string path{};
  FileKind kind = FileKind::file;
  std::uint32_t mode = 0;
  std::int64_t mtime_ns = 0;
  std::uint64_t size = 0;       ///< 0 unless it is a file.
  std::vector<Digest> parts{};  ///< Empty until the file has been read.
  /// What a symlink holds. For a file, the path of an earlier one that it is a hard link to.
  std::string target{};
  /// Whether a symlink holds the workspace's root followed by `target`, and so must follow the tree when it moves.
  bool rooted = false;
  /// About how much of an unread file is holes. It is 0 once `parts` tell.
  std::uint64_t hole_bytes = 0;

  [[nodiscard]] bool is_folder() const { return kind == FileKind::directory; }
  [[nodiscard]] bool is_file() const { return kind == FileKind::file; }
  [[nodiscard]] bool is_hard_link() const { return is_file() && !target.empty(); }
  [[nodiscard]] bool is_unread() const { return size > 0 && parts.empty(); }
  bool operator==(const TreeEntry&) const = default;
};

/// Puts all that a folder holds straight after it.
struct PathOrder {
  using is_transparent = void;
  PADDOCK_INLINE bool operator()(std::string_view a, std::string_view b) const;
};

/// Entries in PathOrder. The root is not one of them.
using Tree = std::vector<TreeEntry>;

/// Gives the object with a digest, or throws.
using Contents = std::function<std::string(const Digest&)>;

/// Keeps an object.
using ObjectSink = std::function<void(const Digest&, std::string_view)>;

/// Whole subtrees, by their normal paths.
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

  /// Whether `path` is in one of them.
  [[nodiscard]] PADDOCK_INLINE bool hold(std::string_view path) const;

  /// Whether one of them is `folder` or lies beneath it.
  [[nodiscard]] PADDOCK_INLINE bool lie_in(std::string_view folder) const;

  [[nodiscard]] std::set<std::string, PathOrder>::const_iterator begin() const { return tops_.begin(); }
  [[nodiscard]] std::set<std::string, PathOrder>::const_iterator end() const { return tops_.end(); }
  bool operator==(const Subtrees&) const = default;

 private:
  std::set<std::string, PathOrder> tops_;
};

/// A place where a tree lacks what its workspace had. Nothing there may be taken for removed.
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

/// A file cannot be read into a tree, though nothing is wrong with the sandbox.
struct OversizedFileError : SandboxError {
  /// `why` is a literal.
  OversizedFileError(std::string_view path, std::string_view why)
      : SandboxError(concat({"cannot read '", printable(path), "': ", why})), reason(why) {}

  std::string_view reason;
};

/// The digest of a whole part of zeros. Such a part counts as a hole: it takes no room, and is never read back.
PADDOCK_INLINE const Digest& hole_digest();

/// A file's size without its holes. Until the file is read, that is an estimate.
PADDOCK_INLINE std::uint64_t data_bytes(const TreeEntry& file);

/// Whether `is_true` of all the file's parts. It is asked just once about a run of equal ones, such as a hole.
PADDOCK_INLINE bool all_parts(const TreeEntry& file, const std::function<bool(const Digest&)>& is_true);

/// Counts a tree against the limits as it grows, and throws SandboxError past one.
class TreeBudget {
 public:
  PADDOCK_INLINE void add(const TreeEntry& entry);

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

  PADDOCK_INLINE void update(std::string_view bytes);

  /// Sets the file's size and parts.
  PADDOCK_INLINE void finish(TreeEntry& file);

 private:
  PADDOCK_INLINE void end_part();
  PADDOCK_INLINE void add_hole_part();

  const ObjectSink& keep_;
  std::string pending_;
  std::size_t pending_zeros_ = 0;  // in place of `pending_`, while the part is all hole
  bool has_hole_ = false;
  std::vector<Digest> parts_;
  std::uint64_t size_ = 0;
};

/// `info` as an unread entry. `root` is where commands see the tree, or empty.
PADDOCK_INLINE TreeEntry to_tree_entry(const FileInfo& info, std::string_view root = {});

/// Null if there is no such entry.
PADDOCK_INLINE const TreeEntry* find_entry(const Tree& tree, std::string_view path);

/// Calls `visit` with the two entries at each path of either tree, in order. One of them may be null.
PADDOCK_INLINE void zip_trees(const Tree& a, const Tree& b,
                              const std::function<void(const TreeEntry*, const TreeEntry*)>& visit);

/// Whether both are null, both folders, or files or symlinks that hold the same.
PADDOCK_INLINE bool same_content(const TreeEntry* a, const TreeEntry* b);

/// Removes the subtrees. A hard link to a file that is gone becomes the file.
PADDOCK_INLINE void prune(Tree& tree, const Subtrees& subtrees);

/// What a symlink holds, in a form that works wherever the tree is put.
PADDOCK_INLINE std::string portable_target(const TreeEntry& symlink);

/// Gives a file's bytes to `sink`, and each part to `keep` if that is set.
PADDOCK_INLINE void stream_file(const TreeEntry& file, const Contents& contents, const ByteSink& sink,
                                const ObjectSink& keep = {});

/// All of a file, or a symlink's portable target.
PADDOCK_INLINE std::string read_entry(const TreeEntry& entry, const Contents& contents);

}  // namespace paddock::detail

#ifndef PADDOCK_COMPILED
#include <paddock/detail/store/tree.ipp>
#endif
