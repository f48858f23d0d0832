#pragma once

#include <paddock/sandbox/comparison.hpp>

#include <algorithm>
#include <ranges>

#include <paddock/sandbox/ignore.hpp>
#include <paddock/sandbox/path.hpp>

namespace paddock::detail {

PADDOCK_INLINE Change Difference::change() const {
  using Kind = Change::Kind;
  return {path(), before == nullptr ? Kind::added : after == nullptr ? Kind::removed : Kind::modified, entry().kind};
}

PADDOCK_INLINE Comparison::Comparison(Tree before, Tree after, Contents contents, ChangeFilter filter)
    : before_(std::move(before)), after_(std::move(after)), contents_(std::move(contents)), filter_(std::move(filter)) {
  filter_.folder = normal_path(filter_.folder);
  zip_trees(before_, after_, [&](const TreeEntry* a, const TreeEntry* b) {
    const Difference difference{a, b};
    const bool same = same_content(a, b) && (!a->is_file() || a->mode == b->mode);
    if (!same && covers(difference.path())) differences_.push_back(difference);
  });
  if (!filter_.include_ignored) drop_ignored();
  drop_needless_folders();
}

PADDOCK_INLINE bool Comparison::covers(std::string_view path) const {
  return path != filter_.folder && is_within(path, filter_.folder) && !filter_.hidden.hold(path) &&
         !is_in_git_folder(path);
}

// What was there at the start is judged by the rules of that time, so that a new rule cannot hide an edit.
PADDOCK_INLINE void Comparison::drop_ignored() {
  GitIgnores at_start(before_, contents_);
  GitIgnores at_end(after_, contents_);
  std::erase_if(differences_, [&](const Difference& difference) {
    const auto& [a, b] = difference;
    const auto& path = difference.path();
    const auto part = (a != nullptr ? at_start : at_end).ignored_part(path, difference.entry().is_folder());
    if (part.empty() || at_start.tracked(path) || at_end.tracked(path)) return false;
    const bool seems_untouched =
        a != nullptr && b != nullptr && b->is_unread() && a->size == b->size && a->mtime_ns == b->mtime_ns;
    if (!seems_untouched && (ignored_.empty() || ignored_.back() != part)) ignored_.emplace_back(part);
    return true;
  });
}

// A folder that came or went matters if it is empty, or if something in it matters.
PADDOCK_INLINE void Comparison::drop_needless_folders() {
  std::vector<Difference> kept;
  for (const auto& next : std::views::reverse(differences_)) {
    const bool leads_on = !kept.empty() && is_within(kept.back().path(), next.path());
    if (leads_on || is_listed(next)) kept.push_back(next);
  }
  differences_.assign(kept.rbegin(), kept.rend());
}

PADDOCK_INLINE bool Comparison::is_listed(const Difference& difference) const {
  const TreeEntry& entry = difference.entry();
  if (!entry.is_folder() || (difference.before != nullptr && difference.after != nullptr)) return true;
  const Tree& tree = difference.after != nullptr ? after_ : before_;
  const bool has_content = &entry != &tree.back() && is_within(std::next(&entry)->path, entry.path);
  return !has_content && !filter_.hidden.lie_in(entry.path);
}

PADDOCK_INLINE std::vector<Change> Comparison::changes() const {
  std::vector<Change> changes;
  for (const auto& difference : differences_) {
    if (!is_listed(difference)) continue;
    changes.push_back(difference.change());
    changes.back().path = relative_path(difference.path(), filter_.folder);
  }
  return changes;
}

}  // namespace paddock::detail
