#pragma once

#include <algorithm>
#include <filesystem>
#include <functional>
#include <map>
#include <stop_token>
#include <string>
#include <unordered_map>
#include <utility>

#include <boost/algorithm/hex.hpp>

#include <paddock/detail/workspace/git/git_index.hpp>
#include <paddock/detail/workspace/git/host_repository.hpp>
#include <paddock/detail/workspace/host_files.hpp>

namespace paddock::detail {

/// Whether a line of git's output has the empty blob's id, with SHA-1 or with SHA-256, after a space.
inline bool names_empty_blob(std::string_view line) {
  return ascii::contains(line, " e69de29bb2d1d643") || ascii::contains(line, " 473a0f4c3be8a936");
}

/// A git folder that contains an entry with this name has an index that commands could have written.
inline constexpr std::string_view agents_repository_mark = "paddock-made-in-sandbox";

/// Tells which host files git tracks. Each repository's index is read once, on demand. A file counts as untracked if
/// its status cannot be determined, or if the index records it as empty, which is the result of `git add -N` or of
/// adding a stub. An index that commands could write may list any name. It is trusted only if the file's content
/// matches the recorded id, because commands cannot know the id of content that they have not read.
class TrackedFiles {
 public:
  /// Says whether commands could write the repository of this working tree, though it may have no mark yet.
  using IsAgentRepository = std::function<bool(const std::filesystem::path&)>;

  explicit TrackedFiles(std::stop_token stop, IsAgentRepository is_agent_repository = {})
      : stop_(std::move(stop)), is_agent_repository_(std::move(is_agent_repository)) {}

  /// `file` is absolute, and leads through no link. It need not exist.
  [[nodiscard]] bool has(const std::filesystem::path& file) {
    for (auto top = file; top.has_relative_path();) {
      top = top.parent_path();
      auto found = indexes_.find(top);
      if (found == indexes_.end() && !has_git_entry(top)) continue;
      if (found == indexes_.end()) {
        std::error_code missing;
        const bool is_users = !exists(symlink_status(top / ".git" / agents_repository_mark, missing)) &&
                              !(is_agent_repository_ && is_agent_repository_(top));
        found = indexes_.emplace(top, Index{paths_at(top, is_users), is_users}).first;
      }
      const Index& index = found->second;
      const auto entry = index.paths.find(file.lexically_relative(top));
      if (index.is_users) return entry != index.paths.end();
      if (entry != index.paths.end() && has_content(file, entry->second)) return true;
    }
    return false;
  }

 private:
  using Paths = std::unordered_map<std::string, std::string>;  // with their ids, unless the index is the user's

  struct Index {
    Paths paths{};
    bool is_users = false;
  };

  [[nodiscard]] bool has_content(const std::filesystem::path& file, const std::string& id) const {
    std::error_code missing;
    if (!is_regular_file(symlink_status(file, missing))) return false;
    try {
      const auto hashed = Git::offline("/", stop_).run({"hash-object", "--no-filters", "--", file.native()});
      return hashed.line() == boost::algorithm::hex_lower(id);
    } catch (const GitError&) {
      return false;
    }
  }

  [[nodiscard]] Paths paths_at(const std::filesystem::path& top, bool is_users) const {
    const auto repository = repository_at(top);
    if (!repository) return {};
    const auto is_shared = [](const std::string& name) { return name.starts_with("sharedindex."); };
    if (std::ranges::any_of(host::names_in(repository->git_dir), is_shared)) {
      return is_users ? listed_by_git(*repository) : Paths();
    }
    const std::string index = read_small_file(repository->git_dir / "index", limits::file_read_bytes);
    // The first bytes of the empty blob's id, with SHA-1 and with SHA-256.
    using Format = std::pair<std::size_t, std::string_view>;
    for (const Format& format :
         {Format{20, "\xe6\x9d\xe2\x9b\xb2\xd1\xd6\x43"}, Format{32, "\x47\x3a\x0f\x4c\x3b\xe8\xa9\x36"}}) {
      Paths paths;
      const auto add = [&](const std::string& path, std::string_view id) {
        if (!id.starts_with(format.second)) paths.emplace(path, is_users ? std::string_view() : id);
      };
      if (for_each_index_entry(index, format.first, add)) return paths;
    }
    return {};
  }

  /// Only git can join the two parts of a split index.
  [[nodiscard]] Paths listed_by_git(const HostRepository& repository) const {
    Paths paths;
    try {
      const std::string listed = repository.reader(stop_).output({"ls-files", "--stage", "-z"});
      for (auto entry : split_records(listed, '\0')) {
        if (!names_empty_blob(ascii::take_until(entry, "\t"))) paths.emplace(entry, "");
      }
    } catch (const GitError&) {
      return {};
    }
    return paths;
  }

  std::stop_token stop_;
  IsAgentRepository is_agent_repository_;
  std::map<std::filesystem::path, Index> indexes_;  // by the top of the working tree
};

}  // namespace paddock::detail
