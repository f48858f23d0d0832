#pragma once

#include <algorithm>
#include <array>
#include <bitset>
#include <cstddef>
#include <cstdint>
#include <iterator>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <unordered_set>
#include <vector>

#include <paddock/capabilities/limits.hpp>
#include <paddock/capabilities/patch.hpp>
#include <paddock/core/text.hpp>
#include <paddock/detail/capabilities/patch/confusables.hpp>
#include <paddock/detail/capabilities/patch/line_index.hpp>
#include <paddock/detail/core/ascii.hpp>
#include <paddock/detail/core/lines.hpp>

namespace paddock::detail {

/// Returns the lines that a hunk expects to find in the file.
inline std::vector<std::string_view> expected_lines(const Patch::Hunk& hunk) {
  std::vector<std::string_view> expected;
  for (const auto& line : hunk.lines) {
    if (line.kind != Patch::Line::Kind::added) expected.emplace_back(line.text);
  }
  return expected;
}

/// Counts the leading lines that must stay at the top of a file: a shebang, an encoding or a format declaration.
inline std::size_t leading_directives(LineIndex::Lines file) {
  const auto is_directive = [&](std::size_t i) {
    const std::string line = ascii::lower(file[i].substr(0, limits::kib));
    if (line.starts_with("#![")) return false;  // This is a Rust attribute, not a shebang.
    if (line.starts_with('#') && (ascii::contains(line, "coding:") || ascii::contains(line, "coding="))) return true;
    constexpr std::array starts{"#!", "<?xml", "<?php", "<!doctype", "@echo off", "@charset", "# syntax="};
    return std::ranges::any_of(starts, [&](const char* start) { return line.starts_with(start); });
  };
  std::size_t count = 0;
  while (count < std::min<std::size_t>(file.size(), 2) && is_directive(count)) ++count;
  return count;
}

/// Scores how similar lines are to one given line, which must not be empty.
class LineSimilarity {
 public:
  explicit LineSimilarity(std::string_view target) : target_(target) {
    for (std::size_t i = 1; i < target.size(); ++i) pairs_.set(pair_at(target, i));
  }

  /// Returns a score from 0 to 1. A common prefix and suffix detect a line with one typo, and common character pairs
  /// detect a line with several.
  [[nodiscard]] float score(std::string_view line) const {
    const std::size_t shorter = std::min(line.size(), target_.size());
    const auto prefix = std::ranges::mismatch(line, target_).in1 - line.begin();
    const auto suffix =
        std::mismatch(line.rbegin(), line.rend(), target_.rbegin(), target_.rend()).first - line.rbegin();
    const std::size_t ends = std::min(static_cast<std::size_t>(prefix + suffix), shorter);
    std::size_t pairs = 0;
    for (std::size_t i = 1; i < line.size() && pairs < shorter; ++i) pairs += pairs_[pair_at(line, i)] ? 1U : 0U;
    return static_cast<float>(ends + pairs) / static_cast<float>(2 * std::max(line.size(), target_.size()));
  }

 private:
  static std::size_t pair_at(std::string_view text, std::size_t i) {
    return std::size_t{static_cast<unsigned char>(text[i - 1])} << 8U | static_cast<unsigned char>(text[i]);
  }

  std::string_view target_;
  std::bitset<65'536> pairs_;
};

/// Returns the start of the range in `file` that is most similar to `expected`, or nothing if none is similar. On a
/// tie, it prefers the first range at or after `from`.
inline std::optional<std::size_t> closest_match(LineIndex::Lines file, LineIndex::Lines expected,
                                                const LineIndex& index, std::size_t from) {
  constexpr std::size_t max_lines = 64;
  constexpr std::size_t max_scans = 4;
  constexpr std::size_t full_weight_bytes = 40;  // Short lines, such as a lone brace, say little about the position.
  constexpr float min_share = 0.15F;
  std::vector<float> scores(file.size());
  float total = 0;
  std::size_t scans = 0;
  for (std::size_t i = 0; i < std::min(expected.size(), max_lines); ++i) {
    const std::string_view target = lines::trim(expected[i]);
    const auto& positions = index.positions(expected[i]);
    if (target.empty() || (positions.empty() && ++scans > max_scans)) continue;
    const auto weight = static_cast<float>(std::min(target.size(), full_weight_bytes));
    total += weight;
    for (const std::size_t position : positions) {
      if (position >= i) scores[position - i] += weight;
    }
    if (!positions.empty()) continue;
    const LineSimilarity similarity(target);
    for (std::size_t line = i; line < file.size(); ++line) {
      scores[line - i] += weight * similarity.score(lines::trim(file[line]));
    }
  }
  auto best = std::ranges::max_element(scores);
  if (*best <= min_share * total) return std::nullopt;
  const auto later = std::find(scores.begin() + static_cast<std::ptrdiff_t>(from), scores.end(), *best);
  return static_cast<std::size_t>((later != scores.end() ? later : best) - scores.begin());
}

/// Returns a sentence that describes the first difference between two lines.
inline std::string describe_difference(std::string_view in_file, std::string_view in_hunk) {
  constexpr std::size_t shown_bytes = 20;
  const auto common_bytes = static_cast<std::size_t>(std::ranges::mismatch(in_file, in_hunk).in1 - in_file.begin());
  const std::string_view prefix = utf8_head(in_hunk, common_bytes);
  in_file.remove_prefix(prefix.size());
  in_hunk.remove_prefix(prefix.size());
  const std::string_view same = utf8_tail(prefix, shown_bytes);
  return concat({same.empty() ? "At the start of that line" : concat({"After '", same, "'"}), ", the file has ",
                 confusables::describe_first_character(in_file), " where the hunk has ",
                 confusables::describe_first_character(in_hunk), "."});
}

/// Finds where hunks belong in one file.
class HunkLocator {
 public:
  using Lines = LineIndex::Lines;

  HunkLocator(Lines file, std::span<const Patch::Hunk> hunks) : file_(file) {
    for (const auto& hunk : hunks) {
      wanted_.insert(wanted_.end(), hunk.anchors.begin(), hunk.anchors.end());
      std::ranges::copy(expected_lines(hunk), std::back_inserter(wanted_));
    }
  }

  HunkLocator(const HunkLocator&) = delete;
  HunkLocator& operator=(const HunkLocator&) = delete;

  struct Location {
    std::size_t start = 0;  ///< The first line that the hunk matches.
    std::size_t end = 0;    ///< The line after the last one that it matches.
    std::string warning{};  ///< Set if the position is ambiguous. The text continues "hunk N ".
  };

  /// Searches from line `cursor` on. Throws PatchError if the hunk does not match.
  Location locate(const Patch::Hunk& hunk, std::size_t cursor) {
    const auto anchored = skip_anchors(hunk.anchors, cursor);
    const std::size_t from = anchored.value_or(cursor);
    const auto expected = expected_lines(hunk);
    const auto search = [&](Lines run, std::size_t start) {
      const auto last = hunk.at_end ? find(run, std::max(start + run.size(), file_.size()) - run.size()) : std::nullopt;
      return last ? last : find(run, start);
    };

    Lines run = expected;
    auto match = search(run, from);
    // Models often repeat the anchor as context, or leave blank lines after a hunk.
    const std::size_t with_anchor = from > cursor ? from - 1 : from;
    if (!match) match = search(run, with_anchor);
    if (!match) {
      run = run.first(run.size() - trailing_blanks(hunk));
      match = search(run, run.empty() ? from : with_anchor);
    }
    if (!match) throw PatchError(explain_mismatch(expected, from));

    const bool ends_file = hunk.at_end && match->line + run.size() == file_.size();
    if (!anchored && !ends_file && index(match->fuzz).find(run, match->line + 1, steps_)) {
      throw PatchError(concat({"no line reads '", excerpt(hunk.anchors.front()),
                               "', and without it the hunk fits in several places. After '@@', copy a whole line of "
                               "the file, or give more context"}));
    }
    Location location{match->line, match->line + run.size()};
    if (!hunk.anchors.empty() || ends_file || file_.empty()) return location;
    if (run.empty()) return locate_without_context(hunk, location.start);
    // This search only produces a note, so it has its own step budget, and exhausting that is not an error.
    if (note_steps_ > max_steps()) return location;
    if (const auto other = index(match->fuzz).find(run, location.start + 1, note_steps_)) {
      location.warning =
          concat({"fits in several places. It was applied to the first, at line ", std::to_string(location.start + 1),
                  "; the next was at line ", std::to_string(*other + 1),
                  ". If you meant another, undo this and give more context."});
    }
    return location;
  }

 private:
  enum Fuzz : std::uint8_t { exact, ends_trimmed, trimmed, folded };
  struct Match {
    std::size_t line;
    Fuzz fuzz;
  };

  /// Returns the part of a line that is compared at this level of tolerance.
  std::string_view key(std::string_view line, Fuzz fuzz) {
    line = lines::without_bom(line);
    if (fuzz == exact) return lines::without_ending(line);
    if (fuzz == ends_trimmed) return lines::trim_end(line);
    if (fuzz == trimmed || confusables::is_ascii(line)) return lines::trim(line);
    return lines::trim(*folded_lines_.insert(confusables::fold(line)).first);
  }

  [[nodiscard]] std::size_t max_steps() const { return limits::patch_steps_per_line * (file_.size() + wanted_.size()); }

  [[nodiscard]] Location locate_without_context(const Patch::Hunk& hunk, std::size_t line) const {
    const bool adds_interpreter = !hunk.lines.empty() && hunk.lines.front().text.starts_with("#!");
    if (line == 0 && !adds_interpreter) line = leading_directives(file_);
    return {line, line,
            concat({"has no context, so its lines were added ",
                    line == 0 ? "at the top of the file, before line 1" : "after line " + std::to_string(line),
                    ". To append to a file, end the hunk with '*** End of File'."})};
  }

  static std::string_view excerpt(std::string_view line) {
    constexpr std::size_t shown_bytes = 200;
    return utf8_head(lines::without_ending(line), shown_bytes);
  }

  static std::size_t trailing_blanks(const Patch::Hunk& hunk) {
    const auto is_blank = [](const auto& line) { return line.kind == Patch::Line::Kind::context && line.text.empty(); };
    return static_cast<std::size_t>(std::find_if_not(hunk.lines.rbegin(), hunk.lines.rend(), is_blank) -
                                    hunk.lines.rbegin());
  }

  const LineIndex& index(Fuzz fuzz) {
    if (!indexes_[fuzz]) {
      indexes_[fuzz].emplace(file_, wanted_, [this, fuzz](std::string_view line) { return key(line, fuzz); });
    }
    return *indexes_[fuzz];
  }

  /// Returns the line after the last anchor, or nothing if the hunk's only anchor is not in the file.
  std::optional<std::size_t> skip_anchors(std::span<const std::string> anchors, std::size_t cursor) {
    for (const std::string& anchor : anchors) {
      const auto after = [&](Fuzz fuzz) -> std::optional<std::size_t> {
        // An earlier hunk may have passed the outermost anchor already.
        const auto location = index(fuzz).next(anchor, &anchor == anchors.data() ? 0 : cursor);
        return location ? std::optional(std::max(cursor, *location + 1)) : std::nullopt;
      };
      auto moved = after(exact);
      if (!moved) moved = after(trimmed);
      if (!moved) moved = after(folded);
      if (!moved && anchors.size() == 1) return std::nullopt;
      if (!moved) throw PatchError(concat({"the '@@' line '", excerpt(anchor), "' is not in that part of the file"}));
      cursor = *moved;
    }
    return cursor;
  }

  std::optional<Match> find(Lines run, std::size_t from) {
    for (const Fuzz fuzz : {exact, ends_trimmed, trimmed, folded}) {
      if (steps_ > max_steps()) {
        throw PatchError(
            "too many hunks match only loosely. Copy their lines exactly, or send them in several patches");
      }
      if (const auto line = index(fuzz).find(run, from, steps_)) return Match{*line, fuzz};
    }
    return std::nullopt;
  }

  std::string explain_mismatch(Lines expected, std::size_t from) {
    constexpr std::size_t margin = 4;
    if (file_.empty()) return "the file is empty, so a hunk can only add lines";
    if (const auto earlier = find(expected, 0)) {
      return concat({"its lines are at line ", std::to_string(earlier->line + 1), ", but the hunks and '@@' lines ",
                     "before it had reached line ", std::to_string(from),
                     ". Keep hunks in file order, without overlap"});
    }
    const auto closest = closest_match(file_, expected, index(folded), from);
    if (!closest) return "its lines are not in the file, and none there is like them. Read the file again";
    const std::size_t start = *closest;
    std::size_t same = 0;
    while (same + 1 < expected.size() && start + same < file_.size() &&
           key(file_[start + same], folded) == key(expected[same], folded)) {
      ++same;
    }
    const std::string difference =
        start + same < file_.size() ? describe_difference(key(file_[start + same], folded), key(expected[same], folded))
                                    : "The file ends before that.";
    std::string message = concat({"its lines are not in the file. It expects '", excerpt(expected[same]), "' at line ",
                                  std::to_string(start + same + 1), ". The nearest lines are:"});
    const std::size_t end = std::min(start + same + margin + 1, file_.size());
    for (std::size_t i = std::max(start + same, margin) - margin; i < end; ++i) {
      message += concat({"\n", std::to_string(i + 1), "| ", excerpt(file_[i])});
    }
    return concat({message, "\n", difference});
  }

  Lines file_;
  std::vector<std::string_view> wanted_;
  std::array<std::optional<LineIndex>, 4> indexes_;  // There is one for each Fuzz, built on first use.
  std::unordered_set<std::string> folded_lines_;     // Owns the keys of the `folded` index.
  std::size_t steps_ = 0;
  std::size_t note_steps_ = 0;
};

}  // namespace paddock::detail
