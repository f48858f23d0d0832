#pragma once

#include <algorithm>
#include <filesystem>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include <paddock/detail/core/lines.hpp>
#include <paddock/detail/store/tree.hpp>
#include <paddock/detail/workspace/merge/line_diff.hpp>
#include <paddock/sandbox/path.hpp>

// Detects moved files, so that a move is never applied as a deletion alone.
namespace paddock::detail {

using FileList = std::vector<const TreeEntry*>;

inline std::string extension_of(const TreeEntry& file) { return std::filesystem::path(file.path).extension(); }

/// How many files with the same name, or the same extension, are compared with a removed one.
inline constexpr std::size_t most_compared = 16;

/// Returns the added files that share a size or a name with a removed file, or share a rare extension with one.
/// `find_moves` needs their content.
inline FileList possible_move_targets(const FileList& removed, const FileList& added) {
  std::set<std::uint64_t> sizes;
  std::set<std::string_view> names;
  std::map<std::string, std::size_t> extensions;
  for (const TreeEntry* file : removed) {
    if (file->size > 0) sizes.insert(file->size);
    names.insert(base_name(file->path));
    extensions[extension_of(*file)] = 0;
  }
  for (const TreeEntry* file : added) {
    if (const auto count = extensions.find(extension_of(*file)); count != extensions.end()) ++count->second;
  }
  std::erase_if(extensions, [](const auto& count) { return count.second > most_compared; });
  FileList targets;
  std::ranges::copy_if(added, std::back_inserter(targets), [&](const TreeEntry* file) {
    return !file->is_file() || sizes.contains(file->size) || names.contains(base_name(file->path)) ||
           extensions.contains(extension_of(*file));
  });
  return targets;
}

/// Whether two texts share at least half of the lines of the longer.
inline bool share_most_lines(std::string_view a, std::string_view b) {
  const auto first = lines::split(a);
  const auto second = lines::split(b);
  std::unordered_map<std::string_view, std::ptrdiff_t> counts;
  for (const auto line : first) ++counts[line];
  const auto shared = std::ranges::count_if(second, [&](std::string_view line) { return counts[line]-- > 0; });
  return 2 * shared >= std::max(std::ssize(first), std::ssize(second));
}

/// Finds the files in `removed` that moved to one in `added`, erases them from `removed`, and records their new paths
/// in `moves`. A file has moved if a new one has the same content or the same name. If `contents` is set, a file with
/// different content must share most of its lines, and then the same extension is enough.
inline void find_moves(FileList& removed, const FileList& added, const Contents& contents,
                       std::map<std::string, std::string>& moves) {
  constexpr std::uint64_t most_bytes_compared = 4 * limits::mib;
  std::set<const TreeEntry*> taken;
  const auto pair_by = [&](const auto& key_of, const auto& fits) {
    std::multimap<std::string, const TreeEntry*> by_key;
    for (const TreeEntry* file : added) {
      if (!taken.contains(file)) by_key.emplace(key_of(*file), file);
    }
    std::erase_if(removed, [&](const TreeEntry* file) {
      auto [next, end] = by_key.equal_range(key_of(*file));
      for (std::size_t tried = 0; next != end && tried < most_compared; ++next, ++tried) {
        if (!fits(*file, *next->second)) continue;
        moves.emplace(file->path, next->second->path);
        taken.insert(next->second);
        by_key.erase(next);
        return true;
      }
      return false;
    });
  };
  const auto name = [](const TreeEntry& file) { return std::string(base_name(file.path)); };
  const auto content = [](const TreeEntry& file) {
    return file.parts.empty() ? file.target : std::string(file.parts.back().view());
  };
  const auto same = [](const TreeEntry& a, const TreeEntry& b) { return same_content(&a, &b); };
  pair_by([&](const TreeEntry& file) { return content(file) + name(file); }, same);
  pair_by(content, [&](const TreeEntry& a, const TreeEntry& b) { return (a.size > 0 || !a.is_file()) && same(a, b); });
  const auto alike = [&](const TreeEntry& a, const TreeEntry& b) {
    const auto [smaller, larger] = std::minmax(a.size, b.size);
    return larger <= std::min(4 * smaller, most_bytes_compared) &&
           share_most_lines(read_entry(a, contents), read_entry(b, contents));
  };
  pair_by(name, [&](const TreeEntry& a, const TreeEntry& b) {
    return !contents || (a.kind == b.kind && (!a.is_file() || alike(a, b)));
  });
  if (contents)
    pair_by(extension_of, [&](const TreeEntry& a, const TreeEntry& b) { return a.size > 0 && alike(a, b); });
}

}  // namespace paddock::detail
