#pragma once

#include <paddock/detail/store/tree.hpp>

#include <algorithm>
#include <map>

#include <paddock/detail/platform/holes.hpp>
#include <paddock/sandbox/path.hpp>
#include <paddock/sandbox/snapshot_store.hpp>

namespace paddock::detail {

PADDOCK_INLINE bool PathOrder::operator()(std::string_view a, std::string_view b) const {
  const auto [in_a, in_b] = std::mismatch(a.begin(), a.end(), b.begin(), b.end());
  if (in_b == b.end() || in_a == a.end()) return in_b != b.end();
  const auto rank = [](char c) { return c == '/' ? 0 : static_cast<unsigned char>(c) + 1; };
  return rank(*in_a) < rank(*in_b);
}

PADDOCK_INLINE bool Subtrees::hold(std::string_view path) const {
  if (tops_.empty()) return false;
  while (path != "." && !tops_.contains(path)) path = parent_path(path);
  return tops_.contains(path);
}

PADDOCK_INLINE bool Subtrees::lie_in(std::string_view folder) const {
  const auto first = folder == "." ? tops_.begin() : tops_.lower_bound(folder);
  return first != tops_.end() && is_within(*first, folder);
}

static_assert(part_bytes == zero_block_bytes);

PADDOCK_INLINE const Digest& hole_digest() {
  static const Digest digest = sha256(zero_block());
  return digest;
}

PADDOCK_INLINE std::uint64_t data_bytes(const TreeEntry& file) {
  if (file.size < part_bytes) return file.size;
  const std::uint64_t holes =
      file.parts.empty() ? file.hole_bytes
                         : part_bytes * static_cast<std::uint64_t>(std::ranges::count(file.parts, hole_digest()));
  return file.size - std::min(file.size, holes);
}

PADDOCK_INLINE bool all_parts(const TreeEntry& file, const std::function<bool(const Digest&)>& is_true) {
  for (std::size_t index = 0; index < file.parts.size(); ++index) {
    if ((index == 0 || file.parts[index] != file.parts[index - 1]) && !is_true(file.parts[index])) return false;
  }
  return true;
}

PADDOCK_INLINE void TreeBudget::add(const TreeEntry& entry) {
  const auto spend = [&](std::uint64_t& used, std::uint64_t more, std::uint64_t limit, std::string_view unit) {
    if (more > limit - used) {
      throw SandboxError(concat({"the tree passes the limit of ", std::to_string(limit), unit, " at '",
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

PADDOCK_INLINE void PartHasher::update(std::string_view bytes) {
  size_ += bytes.size();
  while (!bytes.empty()) {
    if (pending_.empty() && is_hole(bytes)) {
      for (pending_zeros_ += bytes.size(); pending_zeros_ >= part_bytes; pending_zeros_ -= part_bytes) add_hole_part();
      return;
    }
    pending_.append(std::exchange(pending_zeros_, 0), '\0');
    const auto piece = bytes.substr(0, part_bytes - pending_.size());
    pending_ += piece;
    bytes.remove_prefix(piece.size());
    if (pending_.size() == part_bytes) end_part();
  }
}

PADDOCK_INLINE void PartHasher::add_hole_part() {
  parts_.push_back(hole_digest());
  if (keep_ && !std::exchange(has_hole_, true)) keep_(hole_digest(), zero_block());
}

PADDOCK_INLINE void PartHasher::end_part() {
  if (pending_ == zero_block()) {
    add_hole_part();
  } else {
    parts_.push_back(sha256(pending_));
    if (keep_) keep_(parts_.back(), pending_);
  }
  pending_.clear();
}

PADDOCK_INLINE void PartHasher::finish(TreeEntry& file) {
  pending_.append(std::exchange(pending_zeros_, 0), '\0');
  if (!pending_.empty()) end_part();
  file.size = size_;
  file.parts = std::move(parts_);
  file.hole_bytes = 0;
}

PADDOCK_INLINE TreeEntry to_tree_entry(const FileInfo& info, std::string_view root) {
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

PADDOCK_INLINE const TreeEntry* find_entry(const Tree& tree, std::string_view path) {
  const auto found = std::ranges::lower_bound(tree, path, PathOrder{}, &TreeEntry::path);
  return found != tree.end() && found->path == path ? &*found : nullptr;
}

PADDOCK_INLINE void zip_trees(const Tree& a, const Tree& b,
                              const std::function<void(const TreeEntry*, const TreeEntry*)>& visit) {
  auto in_a = a.begin();
  auto in_b = b.begin();
  while (in_a != a.end() || in_b != b.end()) {
    const bool takes_a = in_a != a.end() && (in_b == b.end() || !PathOrder{}(in_b->path, in_a->path));
    const bool takes_b = in_b != b.end() && (!takes_a || in_a->path == in_b->path);
    visit(takes_a ? &*in_a++ : nullptr, takes_b ? &*in_b++ : nullptr);
  }
}

PADDOCK_INLINE bool same_content(const TreeEntry* a, const TreeEntry* b) {
  if (a == nullptr || b == nullptr) return a == b;
  if (a->kind != b->kind) return false;
  if (a->kind == FileKind::symlink) return portable_target(*a) == portable_target(*b);
  return a->size == b->size && a->parts == b->parts && !a->is_unread();
}

PADDOCK_INLINE void prune(Tree& tree, const Subtrees& subtrees) {
  std::erase_if(tree, [&](const TreeEntry& entry) { return subtrees.hold(entry.path); });
  std::map<std::string, std::string> successors;
  for (auto& entry : tree) {
    if (!entry.is_hard_link() || !subtrees.hold(entry.target)) continue;
    const auto [successor, is_first] = successors.emplace(entry.target, entry.path);
    entry.target = is_first ? "" : successor->second;
  }
}

PADDOCK_INLINE std::string portable_target(const TreeEntry& symlink) {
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

/// Gives the part's empty pages as holes, so that scattered data takes no more room than it did.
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

PADDOCK_INLINE void stream_file(const TreeEntry& file, const Contents& contents, const ByteSink& sink,
                                const ObjectSink& keep) {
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

PADDOCK_INLINE std::string read_entry(const TreeEntry& entry, const Contents& contents) {
  if (entry.kind == FileKind::symlink) return portable_target(entry);
  std::string bytes;
  stream_file(entry, contents, [&](std::string_view part) { bytes += part; });
  return bytes;
}

}  // namespace paddock::detail
