#pragma once

#include <algorithm>
#include <bitset>
#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <paddock/core/text.hpp>
#include <paddock/detail/capabilities/patch/confusables.hpp>
#include <paddock/detail/capabilities/patch/line_index.hpp>
#include <paddock/detail/core/lines.hpp>

// Finds where a hunk that does not match was probably meant to go, for the error that the model receives.
namespace paddock::detail {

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

}  // namespace paddock::detail
