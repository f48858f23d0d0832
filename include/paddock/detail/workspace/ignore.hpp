#pragma once

#include <algorithm>
#include <filesystem>
#include <map>
#include <optional>
#include <ranges>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include <paddock/detail/core/ascii.hpp>
#include <paddock/detail/core/lines.hpp>
#include <paddock/detail/platform/patterns.hpp>
#include <paddock/detail/store/partial_tree.hpp>
#include <paddock/detail/workspace/git/git_index.hpp>
#include <paddock/sandbox/path.hpp>

namespace paddock::detail {

inline std::vector<std::string> split_names(std::string_view path) {
  std::vector<std::string> names;
  for (auto name = pop_name(path); !name.empty(); name = pop_name(path)) names.emplace_back(name);
  return names;
}

/// In git, a glob with an unclosed bracket matches nothing, whereas `fnmatch` treats the bracket as a literal.
inline bool has_open_bracket(std::string_view glob) {
  for (std::size_t at = 0; at < glob.size(); ++at) {
    if (glob[at] == '\\') {
      ++at;
    } else if (glob[at] == '[') {
      const bool inverted = at + 1 < glob.size() && (glob[at + 1] == '!' || glob[at + 1] == '^');
      at = glob.find(']', at + (inverted ? 3 : 2));
      if (at == std::string_view::npos) return true;
    }
  }
  return false;
}

/// Splits a pattern into one glob per path component. The result is empty if the pattern can match nothing, like `./a`
/// or `a//b`.
inline std::vector<std::string> split_globs(std::string_view pattern) {
  if (pattern.ends_with('/')) return {};
  if (pattern.starts_with('/')) pattern.remove_prefix(1);
  std::vector<std::string> globs;
  while (!pattern.empty()) {
    const std::string_view glob = ascii::take_until(pattern, "/");
    if (glob.empty() || has_open_bracket(glob)) return {};
    const bool any_depth = glob.size() > 1 && glob.find_first_not_of('*') == std::string_view::npos;
    globs.emplace_back(any_depth ? "**" : glob);
  }
  return globs;
}

/// A backslash keeps the space after it, unless it is escaped itself.
inline std::string_view without_trailing_spaces(std::string_view line) {
  const std::size_t end = line.find_last_not_of(' ') + 1;
  const std::size_t backslashes = end - (line.substr(0, end).find_last_not_of('\\') + 1);
  return line.substr(0, end + backslashes % 2);
}

/// Backtracks only to the last `**`. That is sufficient, and keeps the running time polynomial.
inline bool globs_match(const std::vector<std::string>& globs, const std::vector<std::string>& names) {
  std::size_t glob = 0;
  std::size_t name = 0;
  std::optional<std::pair<std::size_t, std::size_t>> retry;
  while (name < names.size()) {
    if (glob < globs.size() && globs[glob] == "**") {
      retry = {++glob, name};
    } else if (glob < globs.size() && os::glob_matches(globs[glob], names[name])) {
      ++glob;
      ++name;
    } else if (retry) {
      glob = retry->first;
      name = ++retry->second;
    } else {
      return false;
    }
  }
  return glob == globs.size();
}

/// The paths in some git indexes. They lie end to end, since an index may have very many and few are looked up.
class IndexedPaths {
 public:
  /// Adds nothing unless `index` is a git index of version 2, 3 or 4.
  void add(std::string_view index) {
    const std::size_t known = paths_.size();
    const auto add_path = [&](const std::string& path, std::string_view) {
      paths_.push_back({text_.size(), path.size()});
      text_ += path;
    };
    for (const std::size_t id_bytes : {20U, 32U}) {
      if (for_each_index_entry(index, id_bytes, add_path)) break;
      paths_.resize(known);
    }
    const auto text = [this](Place place) { return text_at(place); };
    if (!std::ranges::is_sorted(paths_, {}, text)) std::ranges::sort(paths_, {}, text);
  }

  [[nodiscard]] bool contains(std::string_view path) const {
    return std::ranges::binary_search(paths_, path, {}, [this](Place place) { return text_at(place); });
  }

 private:
  struct Place {
    std::size_t offset = 0;
    std::size_t size = 0;
  };

  [[nodiscard]] std::string_view text_at(Place place) const {
    return std::string_view(text_).substr(place.offset, place.size);
  }

  std::string text_;
  std::vector<Place> paths_;  // sorted by their text
};

/// Rewrites a .gitignore pattern of a parent folder as the equivalent patterns for its subfolder `folder`. The pattern
/// must not start with `!`.
inline std::vector<std::string> patterns_within(std::string_view pattern, std::string_view folder) {
  const bool folders_only = pattern.ends_with('/');
  const auto body = pattern.substr(0, pattern.size() - (folders_only ? 1 : 0));
  if (folder == "." || !ascii::contains(body, "/")) return {std::string(pattern)};
  const auto globs = split_globs(body);
  const auto names = split_names(folder);
  std::vector<std::string> patterns;
  // The globs before `rest` must match the folder. A `**` can match both the end of the folder's path and paths below
  // it.
  for (auto rest = globs.begin(); rest != globs.end(); ++rest) {
    std::vector<std::string> lead(globs.begin(), rest);
    if (*rest == "**") lead.emplace_back("**");
    std::vector<std::string> path = names;
    lead.emplace_back("end");
    path.emplace_back("end");
    if (!globs_match(lead, path)) continue;
    std::string& within = patterns.emplace_back();
    std::for_each(rest, globs.end(), [&](const std::string& glob) { within += '/' + glob; });
    if (folders_only) within += '/';
  }
  return patterns;
}

/// Whether any name in `path` is `.git`, in any case.
inline bool is_in_git_folder(std::string_view path) {
  for (auto name = pop_name(path); !name.empty(); name = pop_name(path)) {
    if (ascii::same_ignoring_case(name, ".git")) return true;
  }
  return false;
}

/// The patterns of one .gitignore file.
class IgnoreFile {
 public:
  void add_lines(std::string_view text) {
    for (text = lines::without_bom(text); !text.empty();) {
      auto line = ascii::take_until(text, "\n");
      if (line.ends_with('\r')) line.remove_suffix(1);
      line = without_trailing_spaces(line);
      if (line.starts_with('#')) continue;

      Pattern pattern{.globs = {}, .negated = line.starts_with('!'), .folders_only = line.ends_with('/')};
      if (pattern.negated) line.remove_prefix(1);
      if (pattern.folders_only) line.remove_suffix(1);
      pattern.globs = split_globs(line);
      if (pattern.globs.empty()) continue;
      if (pattern.globs.back() == "**") pattern.globs.emplace_back("*");
      if (!ascii::contains(line, "/")) pattern.globs.insert(pattern.globs.begin(), "**");
      patterns_.push_back(std::move(pattern));
    }
  }

  [[nodiscard]] bool empty() const { return patterns_.empty(); }

  /// Whether the last pattern that matches `path`, relative to the file's folder, ignores it. Empty if none matches.
  [[nodiscard]] std::optional<bool> verdict(std::string_view path, bool is_folder) const {
    if (patterns_.empty()) return std::nullopt;
    const auto names = split_names(path);
    for (const auto& pattern : std::views::reverse(patterns_)) {
      if ((is_folder || !pattern.folders_only) && globs_match(pattern.globs, names)) return !pattern.negated;
    }
    return std::nullopt;
  }

 private:
  struct Pattern {
    std::vector<std::string> globs;  // one for each name; `**` stands for any number of names
    bool negated = false;
    bool folders_only = false;
  };

  std::vector<Pattern> patterns_;
};

/// Decides what git would ignore in a tree. The ignore files and indexes are read from the tree on demand.
class GitIgnores {
 public:
  GitIgnores(TreeView tree, const Contents& contents) : tree_(tree), contents_(contents) {}

  /// Whether the entry is a file that this class may read.
  [[nodiscard]] static bool reads(const TreeEntry& entry) {
    if (!entry.is_file() || !ascii::contains(entry.path, ".git")) return false;
    const auto name = base_name(entry.path);
    const bool in_git_folder = is_in_git_folder(parent_path(entry.path));
    if (in_git_folder && (name == "index" || name.starts_with("sharedindex."))) {
      return entry.size <= limits::file_read_bytes;
    }
    const bool has_rules = name == ".gitignore" || (in_git_folder && entry.path.ends_with("/info/exclude"));
    return (has_rules || name == ".git") && entry.size <= limits::ignore_file_bytes;
  }

  /// `path`, or the outermost folder of it that is ignored. Empty if it is not ignored.
  [[nodiscard]] std::string_view ignored_part(std::string_view path, bool is_folder) {
    for (auto slash = path.find('/'); slash != std::string_view::npos; slash = path.find('/', slash + 1)) {
      const auto folder = path.substr(0, slash);
      auto known = folders_.find(folder);
      if (known == folders_.end()) known = folders_.emplace(folder, matches(folder, true)).first;
      if (known->second) return folder;
    }
    return matches(path, is_folder) ? path : std::string_view();
  }

  /// Whether the index of the repository that holds `path` lists it. Git ignores no such file.
  [[nodiscard]] bool tracked(std::string_view path) {
    std::string_view folder = parent_path(path);
    while (folder != "." && !is_repository(folder)) folder = parent_path(folder);
    const auto [paths, is_new] = indexes_.try_emplace(std::string(folder));
    if (is_new) {
      const std::string git_folder = git_folder_of(folder);
      paths->second.add(text_of(git_folder, "index"));
      // A split index keeps most of its paths in one of these.
      for (const std::string& name : tree_.names_in(git_folder)) {
        if (name.starts_with("sharedindex.")) paths->second.add(text_of(git_folder, name));
      }
    }
    return paths->second.contains(relative_path(path, folder));
  }

  /// Whether the rules match the file and git does not track it.
  [[nodiscard]] bool ignores(std::string_view file) { return !ignored_part(file, false).empty() && !tracked(file); }

 private:
  [[nodiscard]] std::string text_of(std::string_view folder, std::string_view name) const {
    const TreeEntry* file = tree_.find(join_path(folder, name));
    return file != nullptr && reads(*file) ? read_entry(*file, contents_) : "";
  }

  /// The `.git` of a submodule may be a file that names the folder.
  [[nodiscard]] std::string git_folder_of(std::string_view folder) const {
    constexpr std::string_view label = "gitdir: ";
    const std::string text = text_of(folder, ".git");
    if (!text.starts_with(label)) return join_path(folder, ".git");
    return (std::filesystem::path(folder) / ascii::trim(std::string_view(text).substr(label.size())))
        .lexically_normal();
  }

  [[nodiscard]] bool is_repository(std::string_view folder) const {
    return tree_.find(join_path(folder, ".git")) != nullptr;
  }

  [[nodiscard]] bool matches(std::string_view path, bool is_folder) {
    std::string_view folder = path;
    do {
      folder = parent_path(folder);
      const auto [file, is_new] = files_.try_emplace(std::string(folder));
      if (is_new) {
        file->second.add_lines(text_of(git_folder_of(folder), "info/exclude"));
        file->second.add_lines(text_of(folder, ".gitignore"));
      }
      if (const auto verdict = file->second.verdict(relative_path(path, folder), is_folder)) return *verdict;
    } while (folder != "." && !is_repository(folder));
    // Python creates `__pycache__` folders whenever tests run, and many projects ignore them only through a global
    // rule.
    return is_folder && base_name(path) == "__pycache__";
  }

  TreeView tree_;
  const Contents& contents_;
  std::map<std::string, IgnoreFile, std::less<>> files_;
  std::map<std::string, bool, std::less<>> folders_;
  std::map<std::string, IndexedPaths, std::less<>> indexes_;
};

}  // namespace paddock::detail
