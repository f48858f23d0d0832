#pragma once

#include <algorithm>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include <boost/algorithm/string/replace.hpp>

#include <paddock/core/text.hpp>
#include <paddock/detail/core/lines.hpp>
#include <paddock/detail/store/tree.hpp>
#include <paddock/detail/workspace/merge/line_diff.hpp>
#include <paddock/sandbox/limits.hpp>

// Three-way merges of text.
namespace paddock::detail {

/// The reason why two versions of a file cannot be merged, worded as a clause.
struct MergeFailure {
  std::string reason{};
};

/// How overlapping changes are handled.
enum class Overlaps : std::uint8_t { fail, mark };

using MergeResult = std::variant<std::string, MergeFailure>;

namespace line_merge {

/// What one side puts in place of some lines of the base.
struct Replacement {
  std::size_t begin = 0;
  std::size_t end = 0;
  std::span<const std::string_view> lines{};
  bool is_ours = false;
};

/// The lines of `base` from `begin` to `end`, with those replacements that `chosen` accepts.
template <std::predicate<const Replacement&> Chosen>
std::string render(const line_diff::Lines& base, std::size_t begin, std::size_t end,
                   std::span<const Replacement> replacements, Chosen chosen) {
  std::string text;
  for (const Replacement& next : replacements) {
    if (!chosen(next)) continue;
    for (; begin < next.begin; ++begin) text += base[begin];
    for (const auto line : next.lines) text += line;
    begin = next.end;
  }
  for (; begin < end; ++begin) text += base[begin];
  return text;
}

/// Returns whether every replacement keeps its line count and none overlap. There is then only one way to combine them.
inline bool are_separate_swaps(std::span<const Replacement> group) {
  const auto is_swap = [](const Replacement& one) { return one.lines.size() == one.end - one.begin; };
  const auto overlap = [](const Replacement& a, const Replacement& b) { return b.begin < a.end; };
  return std::ranges::all_of(group, is_swap) && std::ranges::adjacent_find(group, overlap) == group.end();
}

/// Both versions of some lines, between git's conflict markers.
inline std::string marked(std::string_view ours, std::string_view theirs) {
  const std::string_view end = ours.ends_with("\r\n") || theirs.ends_with("\r\n") ? "\r\n" : "\n";
  const auto missing_end = [&](std::string_view text) { return text.empty() || text.ends_with('\n') ? "" : end; };
  return concat({"<<<<<<< yours", end, ours, missing_end(ours), "=======", end, theirs, missing_end(theirs),
                 ">>>>>>> the agent's", end});
}

inline MergeResult merge_lines(std::string_view base_text, std::string_view our_text, std::string_view their_text,
                               Overlaps overlaps) {
  const auto base = lines::split(base_text);
  const auto ours = lines::split(our_text);
  const auto theirs = lines::split(their_text);
  std::vector<Replacement> all;
  for (const auto* side : {&ours, &theirs}) {
    for (const auto& [begin, end] : line_diff::edits(base, *side)) {
      all.push_back({begin.a, end.a, std::span(*side).subspan(begin.b, end.b - begin.b), side == &ours});
    }
  }
  std::ranges::sort(all, {}, &Replacement::begin);

  const auto is_ours = [](const Replacement& one) { return one.is_ours; };
  const auto is_theirs = [](const Replacement& one) { return !one.is_ours; };
  std::string merged;
  std::size_t done = 0;
  for (auto first = all.begin(), last = first; first != all.end(); first = last) {
    std::size_t end = first->end;
    for (; last != all.end() && last->begin <= end; ++last) end = std::max(end, last->end);
    const std::span<const Replacement> group(first, last);
    merged += render(base, done, first->begin, {}, is_ours);
    if (group.size() == 1 || are_separate_swaps(group)) {
      merged += render(base, first->begin, end, group, [](const Replacement&) { return true; });
    } else {
      const std::string our_lines = render(base, first->begin, end, group, is_ours);
      const std::string their_lines = render(base, first->begin, end, group, is_theirs);
      if (our_lines != their_lines && overlaps == Overlaps::fail) {
        return MergeFailure{concat({"both changes touch line ", std::to_string(first->begin + 1), " of the original"})};
      }
      merged += our_lines == their_lines ? our_lines : marked(our_lines, their_lines);
    }
    done = end;
  }
  return merged + render(base, done, base.size(), {}, is_ours);
}

inline bool has_only_crlf(std::string_view text) {
  const auto lines = lines::split(text);
  const auto is_bare = [](std::string_view line) { return line.ends_with('\n') && !line.ends_with("\r\n"); };
  return text.find('\n') != std::string_view::npos && std::ranges::none_of(lines, is_bare);
}

inline std::string with_line_ends(std::string_view text, bool crlf) {
  const std::string bare = boost::replace_all_copy(std::string(text), "\r\n", "\n");
  return crlf ? boost::replace_all_copy(bare, "\n", "\r\n") : bare;
}

}  // namespace line_merge

/// Merges the changes of both sides into `base`. If `git merge-file` finds no conflict, the result is the same as
/// git's. Unlike git, it also merges changes to adjacent lines, and a conversion of all line endings.
inline MergeResult merge_text(std::string_view base, std::string_view ours, std::string_view theirs,
                              Overlaps overlaps = Overlaps::fail) {
  using namespace line_merge;
  for (const auto text : {base, ours, theirs}) {
    if (text.find('\0') != std::string_view::npos) return MergeFailure{"binary files cannot be merged"};
  }
  MergeResult merged = merge_lines(base, ours, theirs, Overlaps::fail);
  if (std::holds_alternative<std::string>(merged)) return merged;
  const bool crlf = !has_only_crlf(base);
  const auto converts = [&](std::string_view side) {
    const bool has_lines = side.find('\n') != std::string_view::npos && base.find('\n') != std::string_view::npos;
    return has_lines && (crlf ? has_only_crlf(side) : side.find('\r') == std::string_view::npos);
  };
  if (!converts(ours) && !converts(theirs))
    return overlaps == Overlaps::fail ? merged : merge_lines(base, ours, theirs, overlaps);
  return merge_lines(with_line_ends(base, crlf), with_line_ends(ours, crlf), with_line_ends(theirs, crlf), overlaps);
}

/// As `merge_text`, for entries of any kind, each with a function that gives its bytes.
template <std::invocable Base, std::invocable Ours, std::invocable Theirs>
MergeResult merge_files(std::initializer_list<const TreeEntry*> entries, Base base, Ours ours, Theirs theirs,
                        Overlaps overlaps = Overlaps::fail) {
  for (const TreeEntry* entry : entries) {
    if (entry == nullptr || !entry->is_file()) return MergeFailure{};
    if (entry->size > limits::merge_file_bytes) {
      return MergeFailure{concat({"files over ", std::to_string(limits::merge_file_bytes), " bytes are not merged"})};
    }
  }
  return merge_text(base(), ours(), theirs(), overlaps);
}

/// Returns a copy of `like` whose content is `bytes`. `keep` may be null.
inline TreeEntry entry_with_content(TreeEntry like, std::string_view bytes, const ObjectSink& keep) {
  PartHasher hasher(keep);
  hasher.update(bytes);
  hasher.finish(like);
  like.target.clear();
  return like;
}

}  // namespace paddock::detail
