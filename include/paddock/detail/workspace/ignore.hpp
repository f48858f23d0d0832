#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include <paddock/core/config.hpp>
#include <paddock/detail/store/tree.hpp>

namespace paddock::detail {

/// The patterns of one .gitignore file.
class IgnoreFile {
 public:
  PADDOCK_INLINE void add_lines(std::string_view text);

  [[nodiscard]] bool empty() const { return patterns_.empty(); }

  /// Whether the last pattern that matches `path`, relative to the file's folder, ignores it. Empty if none matches.
  [[nodiscard]] PADDOCK_INLINE std::optional<bool> verdict(std::string_view path, bool is_folder) const;

 private:
  struct Pattern {
    std::vector<std::string> globs;  // one for each name; `**` stands for any number of names
    bool negated = false;
    bool folders_only = false;
  };

  std::vector<Pattern> patterns_;
};

/// What git would ignore in a tree, by the tree's own files. It reads them as it needs them.
class GitIgnores {
 public:
  GitIgnores(const Tree& tree, const Contents& contents) : tree_(tree), contents_(contents) {}

  /// Whether the entry is a file that this class may read.
  [[nodiscard]] static PADDOCK_INLINE bool reads(const TreeEntry& entry);

  /// `path`, or the outermost folder of it that is ignored. Empty if it is not ignored.
  [[nodiscard]] PADDOCK_INLINE std::string_view ignored_part(std::string_view path, bool is_folder);

  /// Whether the index of the repository that holds `path` lists it. Git ignores no such file.
  [[nodiscard]] PADDOCK_INLINE bool tracked(std::string_view path);

 private:
  [[nodiscard]] PADDOCK_INLINE std::string text_of(std::string_view folder, std::string_view name) const;
  [[nodiscard]] PADDOCK_INLINE std::string git_folder_of(std::string_view folder) const;
  [[nodiscard]] PADDOCK_INLINE bool is_repository(std::string_view folder) const;
  [[nodiscard]] PADDOCK_INLINE bool matches(std::string_view path, bool is_folder);

  const Tree& tree_;
  const Contents& contents_;
  std::map<std::string, IgnoreFile, std::less<>> files_;
  std::map<std::string, bool, std::less<>> folders_;
  std::map<std::string, std::set<std::string, std::less<>>, std::less<>> indexes_;
};

/// The patterns that mean in `folder` what `pattern` means in the folder that `folder` is relative to. A pattern is as
/// in a .gitignore file, without `!`.
PADDOCK_INLINE std::vector<std::string> patterns_within(std::string_view pattern, std::string_view folder);

/// Whether any name in `path` is `.git`, in any case.
PADDOCK_INLINE bool is_in_git_folder(std::string_view path);

}  // namespace paddock::detail

#ifndef PADDOCK_COMPILED
#include <paddock/detail/workspace/ignore.ipp>
#endif
