#pragma once

#include <map>
#include <string>
#include <vector>

#include <paddock/core/config.hpp>
#include <paddock/detail/store/tree.hpp>
#include <paddock/detail/workspace/ledger.hpp>
#include <paddock/sandbox/change.hpp>

namespace paddock::detail {

/// The two entries at one path. One may be null.
struct Difference {
  const TreeEntry* before = nullptr;
  const TreeEntry* after = nullptr;

  [[nodiscard]] const TreeEntry& entry() const { return after != nullptr ? *after : *before; }
  [[nodiscard]] const std::string& path() const { return entry().path; }
  [[nodiscard]] PADDOCK_INLINE Change change() const;
};

/// Which differences are a person's concern.
struct ChangeFilter {
  Subtrees hidden{};
  std::string folder = ".";
  bool include_ignored = false;
  Subtrees read_only{};  ///< The hidden subtrees whose changes are worth a mention.
  Subtrees unstored{};   ///< Those that were there before, and that the later snapshot says nothing about.
  std::vector<Gap> gaps_before{};
  std::vector<Gap> gaps_after{};
  /// Whether the contents have all of `Comparison::possible_moves`. If not, no move is found.
  bool finds_moves = true;
  Subtrees withheld{};  ///< The hidden paths that stand in for credential files.
};

template <class Options>
ChangeFilter filter_for(const Options& options, const ManifestSpec& manifest = {}) {
  ChangeFilter filter{unchangeable_by(manifest), options.folder, options.include_ignored};
  for (const auto& subtree : manifest.policy.read_only) filter.read_only.add(subtree);
  return filter;
}

/// What differs between two trees, without `.git` and what the filter leaves out. An unread file counts as different.
/// A file that moved to a path that git ignores is still a difference there.
class Comparison {
 public:
  PADDOCK_INLINE Comparison(Tree before, Tree after, Contents contents, ChangeFilter filter);
  Comparison(const Comparison&) = delete;
  Comparison& operator=(const Comparison&) = delete;

  [[nodiscard]] const Tree& before() const { return before_; }
  [[nodiscard]] const Tree& after() const { return after_; }
  [[nodiscard]] const Contents& contents() const { return contents_; }
  [[nodiscard]] const std::string& folder() const { return filter_.folder; }

  /// In PathOrder, with the folders that came or went.
  [[nodiscard]] const std::vector<Difference>& differences() const { return differences_; }
  [[nodiscard]] const std::vector<LeftOut>& left_out() const { return left_out_; }

  /// The new path of each removed file that was only moved.
  [[nodiscard]] const std::map<std::string, std::string>& moves() const { return moves_; }

  /// The new files that git would ignore, and that a removed file may have become. In PathOrder.
  [[nodiscard]] const std::vector<const TreeEntry*>& possible_moves() const { return possible_moves_; }

  /// Whether `path` is compared at all.
  [[nodiscard]] PADDOCK_INLINE bool covers(std::string_view path) const;

  /// False for a folder that came or went with content, which the changes within it already imply.
  [[nodiscard]] PADDOCK_INLINE bool is_listed(const Difference& difference) const;

  /// With paths relative to the filter's folder.
  [[nodiscard]] PADDOCK_INLINE std::vector<Change> changes() const;

 private:
  [[nodiscard]] PADDOCK_INLINE std::vector<LeftOut> mind_gaps();
  [[nodiscard]] PADDOCK_INLINE bool drop_stand_in(const Difference& difference);
  PADDOCK_INLINE void drop_ignored();
  [[nodiscard]] PADDOCK_INLINE Subtrees follow_moves(const std::vector<std::string_view>& ignored_parts);
  PADDOCK_INLINE void leave_out(const Difference& difference, std::string_view top, LeftOut::Reason reason);
  PADDOCK_INLINE void drop_needless_folders();

  Tree before_;
  Tree after_;
  Contents contents_;
  ChangeFilter filter_;
  Subtrees incomplete_before_;
  Subtrees incomplete_after_;
  std::vector<Difference> differences_;
  std::vector<LeftOut> left_out_;
  std::map<std::string, std::string> moves_;
  std::vector<const TreeEntry*> possible_moves_;
};

}  // namespace paddock::detail

#ifndef PADDOCK_COMPILED
#include <paddock/detail/workspace/merge/comparison.ipp>
#endif
