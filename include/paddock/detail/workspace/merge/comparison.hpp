#pragma once

#include <algorithm>
#include <map>
#include <ranges>
#include <string>
#include <utility>
#include <vector>

#include <paddock/detail/store/partial_tree.hpp>
#include <paddock/detail/workspace/credentials/credential_names.hpp>
#include <paddock/detail/workspace/ignore.hpp>
#include <paddock/detail/workspace/locked_workspace.hpp>
#include <paddock/detail/workspace/merge/moves.hpp>
#include <paddock/sandbox/change.hpp>
#include <paddock/sandbox/path.hpp>

namespace paddock::detail {

/// The two entries at one path. One may be null.
struct Difference {
  const TreeEntry* before = nullptr;
  const TreeEntry* after = nullptr;

  [[nodiscard]] const TreeEntry& entry() const { return after != nullptr ? *after : *before; }
  [[nodiscard]] const std::string& path() const { return entry().path; }
  [[nodiscard]] Change change() const {
    using Kind = Change::Kind;
    return {path(), before == nullptr ? Kind::added : after == nullptr ? Kind::removed : Kind::modified, entry().kind};
  }
};

/// Selects the differences that are reported.
struct ChangeFilter {
  Subtrees hidden{};
  std::string folder = ".";
  bool include_ignored = false;
  Subtrees read_only{};  ///< Hidden subtrees whose changes are reported as left out.
  Subtrees unstored{};   ///< Subtrees that existed before, but that the later snapshot did not store.
  std::vector<Gap> gaps_before{};
  std::vector<Gap> gaps_after{};
  /// Whether the content of all `Comparison::possible_moves` is available. If not, moves are not detected.
  bool finds_moves = true;
  Subtrees withheld{};  ///< The hidden paths that stand in for credential files.
};

template <class Options>
ChangeFilter filter_for(const Options& options, const ManifestSpec& manifest = {}) {
  ChangeFilter filter{unchangeable_by(manifest), options.folder, options.include_ignored};
  for (const auto& subtree : manifest.policy.read_only) filter.read_only.add(subtree);
  return filter;
}

/// The differences between two trees, excluding `.git` and filtered paths. An unread file counts as different. A file
/// that was moved to an ignored path is still reported at that path.
class Comparison {
 public:
  Comparison(Tree before, Tree after, Contents contents, ChangeFilter filter)
      : Comparison({PartialTree{std::move(before)}, PartialTree{std::move(after)}}, std::move(contents),
                   std::move(filter)) {}

  /// `trees` are whole, or come from `load_differences`.
  Comparison(std::pair<PartialTree, PartialTree> trees, Contents contents, ChangeFilter filter)
      : before_(std::move(trees.first)),
        after_(std::move(trees.second)),
        contents_(std::move(contents)),
        filter_(std::move(filter)) {
    filter_.folder = normal_path(filter_.folder);
    const std::vector<LeftOut> uncompared = exclude_gaps();
    zip_trees(before_.entries, after_.entries, [&](const TreeEntry* a, const TreeEntry* b) {
      const Difference difference{a, b};
      const bool same = same_content(a, b) && (!a->is_file() || a->mode == b->mode);
      const std::string& path = difference.path();
      // A folder that a command recreates loses these bits to the sandbox's umask.
      constexpr std::uint32_t masked = 02022;
      if (same && a->is_folder() && a->mode != b->mode && (a->mode & ~masked) != b->mode && covers(path)) {
        left_out_.push_back({path, LeftOut::Reason::kept, "only the folder's mode changed"});
      }
      if (same || drop_stub(difference)) return;
      if (covers(path)) return differences_.push_back(difference);
      if (is_within(path, filter_.folder) && filter_.read_only.hold(path) && !is_in_git_folder(path)) {
        leave_out(difference, path, LeftOut::Reason::read_only);
      }
    });
    drop_ignored();
    drop_needless_folders();
    left_out_.insert(left_out_.end(), uncompared.begin(), uncompared.end());
  }

  Comparison(const Comparison&) = delete;
  Comparison& operator=(const Comparison&) = delete;

  /// These have every entry that differs, and the folders above it. They may lack all others.
  [[nodiscard]] const Tree& before() const { return before_.entries; }
  [[nodiscard]] const Tree& after() const { return after_.entries; }

  /// Gives up `before`, after which the comparison must not be used.
  [[nodiscard]] Tree take_before() && { return std::move(before_.entries); }

  /// These find any entry.
  [[nodiscard]] TreeView in_before() const { return before_; }
  [[nodiscard]] TreeView in_after() const { return after_; }
  [[nodiscard]] Difference at(std::string_view path) const { return {in_before().find(path), in_after().find(path)}; }

  [[nodiscard]] const Contents& contents() const { return contents_; }
  [[nodiscard]] const std::string& folder() const { return filter_.folder; }

  /// Sorted by PathOrder. It includes added and removed folders.
  [[nodiscard]] const std::vector<Difference>& differences() const { return differences_; }
  [[nodiscard]] const std::vector<LeftOut>& left_out() const { return left_out_; }

  /// The new path of each removed file that was only moved.
  [[nodiscard]] const std::map<std::string, std::string>& moves() const { return moves_; }

  /// The new files that git would ignore, and that a removed file may have become. In PathOrder.
  [[nodiscard]] const std::vector<const TreeEntry*>& possible_moves() const { return possible_moves_; }

  /// Whether `path` is compared at all.
  [[nodiscard]] bool covers(std::string_view path) const {
    const auto is_unknown = [&](const Subtrees& incomplete, TreeView tree) {
      return incomplete.hold(path) && tree.find(path) == nullptr;
    };
    return path != filter_.folder && is_within(path, filter_.folder) && !filter_.hidden.hold(path) &&
           !is_in_git_folder(path) && !is_unknown(incomplete_after_, after_) &&
           !is_unknown(incomplete_before_, before_);
  }

  /// Returns false for an added or removed folder that has content, because the changes inside it already imply it.
  [[nodiscard]] bool is_listed(const Difference& difference) const {
    const TreeEntry& entry = difference.entry();
    if (!entry.is_folder() || (difference.before != nullptr && difference.after != nullptr)) return true;
    const Tree& tree = difference.after != nullptr ? after() : before();
    const bool has_content = &entry != &tree.back() && is_within(std::next(&entry)->path, entry.path);
    return !has_content && !filter_.hidden.lie_in(entry.path);
  }

  /// With paths relative to the filter's folder.
  [[nodiscard]] std::vector<Change> changes() const {
    std::vector<Change> changes;
    for (const auto& difference : differences_) {
      if (!is_listed(difference)) continue;
      changes.push_back(difference.change());
      changes.back().path = relative_path(difference.path(), filter_.folder);
    }
    return changes;
  }

 private:
  /// Prevents paths in either tree's gaps from being reported as added or removed. Returns the gaps that the user
  /// should be told about.
  [[nodiscard]] std::vector<LeftOut> exclude_gaps() {
    std::map<std::string, std::string, PathOrder> reasons;
    Subtrees unknown;
    const auto add_gap = [&](const Gap& gap, Subtrees& incomplete) {
      (gap.kind == Gap::Kind::whole ? unknown : incomplete).add(gap.path);
      const bool matters = gap.kind != Gap::Kind::special || in_before().find(gap.path) != nullptr;
      if (matters && !filter_.hidden.hold(gap.path) && !is_in_git_folder(gap.path))
        reasons.emplace(gap.path, gap.reason);
    };
    for (const Gap& gap : filter_.gaps_after) add_gap(gap, incomplete_after_);
    for (const Gap& gap : filter_.gaps_before) {
      if (gap.kind != Gap::Kind::special) add_gap(gap, incomplete_before_);
    }
    for (const auto& path : filter_.unstored) reasons.emplace(path, "the snapshot does not hold it");
    filter_.hidden.add(unknown);

    std::vector<LeftOut> uncompared;
    for (const auto& [path, reason] : reasons) {
      if (is_within(path, filter_.folder) || is_within(filter_.folder, path)) {
        uncompared.push_back({path, LeftOut::Reason::unreadable, reason});
      }
    }
    return uncompared;
  }

  /// Returns whether the difference is a stub that the agent has filled, moved or copied.
  [[nodiscard]] bool drop_stub(const Difference& difference) {
    const TreeEntry* now = difference.after;
    if (now == nullptr || filter_.withheld.begin() == filter_.withheld.end()) return false;
    const bool is_empty = now->is_file() && now->size == 0;
    if (!filter_.withheld.hold(now->path)) {
      const auto is_namesake = [&](const std::string& path) { return base_name(path) == base_name(now->path); };
      return difference.before == nullptr && is_empty &&
             (credential_name(now->path) != CredentialName::none || std::ranges::any_of(filter_.withheld, is_namesake));
    }
    if (!is_empty && is_within(now->path, filter_.folder) && !filter_.withheld.hold(parent_path(now->path))) {
      left_out_.push_back({now->path, LeftOut::Reason::kept, "on the host it is a credential file, which is withheld"});
    }
    return true;
  }

  // Files that existed at the start are checked against the original ignore rules, so that a new rule cannot hide an
  // edit.
  void drop_ignored() {
    GitIgnores at_start(before_, contents_);
    GitIgnores at_end(after_, contents_);
    std::vector<std::string_view> parts(differences_.size());
    for (std::size_t index = 0; index < parts.size() && !filter_.include_ignored; ++index) {
      const Difference& difference = differences_[index];
      const auto& path = difference.path();
      GitIgnores& rules = difference.before != nullptr ? at_start : at_end;
      const auto part = rules.ignored_part(path, difference.entry().is_folder());
      if (!part.empty() && !at_start.tracked(path) && !at_end.tracked(path)) parts[index] = part;
    }
    const Subtrees move_targets = follow_moves(parts);
    std::vector<Difference> kept;
    for (std::size_t index = 0; index < parts.size(); ++index) {
      if (parts[index].empty() || move_targets.lie_in(differences_[index].path())) {
        kept.push_back(differences_[index]);
      } else {
        leave_out(differences_[index], parts[index], LeftOut::Reason::ignored);
      }
    }
    differences_ = std::move(kept);
  }

  /// Fills in the moves, and returns the ignored paths that files moved to. The argument has a row for each difference.
  [[nodiscard]] Subtrees follow_moves(const std::vector<std::string_view>& ignored_parts) {
    FileList removed;
    FileList added;
    FileList ignored;
    for (std::size_t index = 0; index < differences_.size(); ++index) {
      const auto& [a, b] = differences_[index];
      const bool was_file = a != nullptr && !a->is_folder();
      const bool is_file = b != nullptr && !b->is_folder();
      if (was_file && !is_file && ignored_parts[index].empty()) removed.push_back(a);
      if (is_file && (!was_file || !ignored_parts[index].empty()))
        (ignored_parts[index].empty() ? added : ignored).push_back(b);
    }
    if (removed.empty()) return {};
    possible_moves_ = possible_move_targets(removed, ignored);
    if (!filter_.finds_moves) return {};
    find_moves(removed, added, {}, moves_);
    std::map<std::string, std::string> into_ignored;
    find_moves(removed, possible_moves_, contents_, into_ignored);
    Subtrees targets;
    for (const auto& move : into_ignored) targets.add(move.second);
    moves_.merge(into_ignored);
    return targets;
  }

  void leave_out(const Difference& difference, std::string_view top, LeftOut::Reason reason) {
    const auto& [a, b] = difference;
    const bool seems_untouched =
        a != nullptr && b != nullptr && b->is_unread() && a->size == b->size && a->mtime_ns == b->mtime_ns;
    if (seems_untouched || !is_listed(difference)) return;
    if (!left_out_.empty() && left_out_.back().path == top) {
      ++left_out_.back().changes;
      return;
    }
    const bool is_ignored = reason == LeftOut::Reason::ignored;
    left_out_.push_back({std::string(top), reason, is_ignored ? "git ignores it" : "it is read-only for the agent"});
  }

  // An added or removed folder is kept only if it is empty or contains a difference that is kept.
  void drop_needless_folders() {
    std::vector<Difference> kept;
    for (const auto& next : std::views::reverse(differences_)) {
      const bool has_kept_child = !kept.empty() && is_within(kept.back().path(), next.path());
      if (has_kept_child || is_listed(next)) kept.push_back(next);
    }
    differences_.assign(kept.rbegin(), kept.rend());
  }

  PartialTree before_;
  PartialTree after_;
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
