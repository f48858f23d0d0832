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
#include <paddock/detail/capabilities/confusables.hpp>
#include <paddock/detail/capabilities/patch/line_index.hpp>
#include <paddock/detail/capabilities/text.hpp>

// Tells a model where the lines of a hunk that does not fit were probably meant to go.
namespace paddock::detail {

/// Measures lines against one that is not empty.
class LineSimilarity {
 public:
  explicit LineSimilarity(std::string_view sought) : sought_(sought) {
    for (std::size_t i = 1; i < sought.size(); ++i) pairs_.set(pair_at(sought, i));
  }

  /// From 0 to 1. Shared ends find a line with one typo, and shared pairs of letters find one with several.
  [[nodiscard]] float of(std::string_view line) const {
    const std::size_t shorter = std::min(line.size(), sought_.size());
    std::size_t head = 0;
    while (head < shorter && line[head] == sought_[head]) ++head;
    std::size_t ends = head;
    while (ends < shorter && line[line.size() - 1 - (ends - head)] == sought_[sought_.size() - 1 - (ends - head)]) {
      ++ends;
    }
    std::size_t pairs = 0;
    for (std::size_t i = 1; i < line.size() && pairs < shorter; ++i) pairs += pairs_[pair_at(line, i)] ? 1U : 0U;
    return static_cast<float>(ends + pairs) / static_cast<float>(2 * std::max(line.size(), sought_.size()));
  }

 private:
  static std::size_t pair_at(std::string_view text, std::size_t i) {
    return std::size_t{static_cast<unsigned char>(text[i - 1])} << 8U | static_cast<unsigned char>(text[i]);
  }

  std::string_view sought_;
  std::bitset<65'536> pairs_;
};

/// The start of the stretch of `file` that is most like `expected`, if any is. Of equal ones, it prefers the first at
/// or after `from`.
inline std::optional<std::size_t> closest_match(LineIndex::Lines file, LineIndex::Lines expected,
                                                const LineIndex& index, std::size_t from) {
  constexpr std::size_t most_lines = 64;
  constexpr std::size_t most_scans = 4;
  constexpr std::size_t full_weight_bytes = 40;  // a lone brace says less about the place than a whole statement
  constexpr float least_share = 0.15F;
  std::vector<float> scores(file.size());
  float total = 0;
  std::size_t scans = 0;
  for (std::size_t i = 0; i < std::min(expected.size(), most_lines); ++i) {
    const std::string_view sought = lines::trim(expected[i]);
    const auto& places = index.places(expected[i]);
    if (sought.empty() || (places.empty() && ++scans > most_scans)) continue;
    const auto weight = static_cast<float>(std::min(sought.size(), full_weight_bytes));
    total += weight;
    for (const std::size_t place : places) {
      if (place >= i) scores[place - i] += weight;
    }
    if (!places.empty()) continue;
    const LineSimilarity similarity(sought);
    for (std::size_t line = i; line < file.size(); ++line) {
      scores[line - i] += weight * similarity.of(lines::trim(file[line]));
    }
  }
  auto best = std::ranges::max_element(scores);
  if (*best <= least_share * total) return std::nullopt;
  const auto later = std::find(scores.begin() + static_cast<std::ptrdiff_t>(from), scores.end(), *best);
  return static_cast<std::size_t>((later != scores.end() ? later : best) - scores.begin());
}

/// A sentence on where two lines that do not look the same first differ.
inline std::string describe_difference(std::string_view in_file, std::string_view in_hunk) {
  constexpr std::size_t shown_bytes = 20;
  const std::string_view whole = in_file;
  while (!in_file.empty() && !in_hunk.empty()) {
    std::string_view file_rest = in_file;
    std::string_view hunk_rest = in_hunk;
    if (confusables::pop_character(file_rest) != confusables::pop_character(hunk_rest)) break;
    in_file = file_rest;
    in_hunk = hunk_rest;
  }
  const std::string_view same = utf8_tail(whole.substr(0, whole.size() - in_file.size()), shown_bytes);
  return concat({same.empty() ? "At the start of that line" : concat({"After '", same, "'"}), ", the file has ",
                 confusables::name_of_first(in_file), " where the hunk has ", confusables::name_of_first(in_hunk),
                 "."});
}

}  // namespace paddock::detail
