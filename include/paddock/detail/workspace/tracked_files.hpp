#pragma once

#include <algorithm>
#include <filesystem>
#include <map>
#include <stop_token>
#include <string>
#include <unordered_set>
#include <utility>

#include <paddock/detail/workspace/git_index.hpp>
#include <paddock/detail/workspace/host_files.hpp>
#include <paddock/detail/workspace/host_repository.hpp>

namespace paddock::detail {

/// Whether a line of git's output has the empty blob's id, with SHA-1 or with SHA-256, after a space.
inline bool names_empty_blob(std::string_view line) {
  return ascii::contains(line, " e69de29bb2d1d643") || ascii::contains(line, " 473a0f4c3be8a936");
}

/// Which host files git tracks. It reads each repository's index once, and only when it is asked. What it cannot find
/// out counts as untracked.
///
/// So does a file that the index has as empty. That is what `git add -N` leaves, and what adding a stand-in would.
class TrackedFiles {
 public:
  explicit TrackedFiles(std::stop_token stop) : stop_(std::move(stop)) {}

  /// `file` is absolute, and leads through no link. It need not exist.
  [[nodiscard]] bool has(const std::filesystem::path& file) {
    for (auto top = file; top.has_relative_path();) {
      top = top.parent_path();
      auto found = indexes_.find(top);
      if (found == indexes_.end() && !has_git_entry(top)) continue;
      if (found == indexes_.end()) found = indexes_.emplace(top, paths_at(top)).first;
      return found->second.contains(file.lexically_relative(top));
    }
    return false;
  }

 private:
  using Paths = std::unordered_set<std::string>;

  [[nodiscard]] Paths paths_at(const std::filesystem::path& top) const {
    const auto repository = repository_at(top);
    if (!repository) return {};
    const auto is_shared = [](const std::string& name) { return name.starts_with("sharedindex."); };
    if (std::ranges::any_of(host::names_in(repository->git_dir), is_shared)) return listed_by_git(*repository);
    const std::string index = read_small_file(repository->git_dir / "index", limits::file_read_bytes);
    // The first bytes of the empty blob's id, with SHA-1 and with SHA-256.
    using Format = std::pair<std::size_t, std::string_view>;
    for (const Format& format :
         {Format{20, "\xe6\x9d\xe2\x9b\xb2\xd1\xd6\x43"}, Format{32, "\x47\x3a\x0f\x4c\x3b\xe8\xa9\x36"}}) {
      Paths paths;
      const auto add = [&](const std::string& path, std::string_view id) {
        if (!id.starts_with(format.second)) paths.insert(path);
      };
      if (for_each_index_entry(index, format.first, add)) return paths;
    }
    return {};
  }

  /// Only git can join the two parts of a split index.
  [[nodiscard]] Paths listed_by_git(const HostRepository& repository) const {
    Paths paths;
    try {
      const std::string listed = repository.reader(stop_).run({"ls-files", "--stage", "-z"}).out;
      for (auto entry : split_records(listed, '\0')) {
        if (!names_empty_blob(ascii::take_until(entry, "\t"))) paths.emplace(entry);
      }
    } catch (const GitError&) {
      return {};
    }
    return paths;
  }

  std::stop_token stop_;
  std::map<std::filesystem::path, Paths> indexes_;  // by the top of the working tree
};

}  // namespace paddock::detail
