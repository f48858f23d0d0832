#pragma once

#include <algorithm>
#include <cstddef>
#include <functional>
#include <optional>
#include <span>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

namespace paddock::detail {

/// Finds sequences of lines in a file. Lines are equal if `key` maps them to the same text. Only `wanted` lines are
/// indexed, and only they may be searched for.
class LineIndex {
 public:
  using Key = std::function<std::string_view(std::string_view)>;
  using Lines = std::span<const std::string_view>;

  LineIndex(Lines file, Lines wanted, Key key) : key_(std::move(key)) {
    for (const auto line : wanted) positions_[key_(line)];
    file_.reserve(file.size());
    for (const auto line : file) {
      const auto entry = positions_.find(key_(line));
      if (entry != positions_.end()) entry->second.push_back(file_.size());
      file_.push_back(entry != positions_.end() ? &entry->second : nullptr);
    }
  }
  LineIndex(const LineIndex&) = delete;
  LineIndex& operator=(const LineIndex&) = delete;

  /// Returns the positions of a wanted line, in ascending order.
  [[nodiscard]] const std::vector<std::size_t>& positions(std::string_view line) const {
    return positions_.at(key_(line));
  }

  [[nodiscard]] std::optional<std::size_t> next(std::string_view line, std::size_t from) const {
    return first_from(positions(line), from);
  }

  /// Returns the first position at or after `from` where `run` occurs. Adds the number of lines examined to `steps`.
  ///
  /// This is the Knuth-Morris-Pratt algorithm, except that without a partial match it skips ahead to the next
  /// occurrence of the run's rarest line.
  [[nodiscard]] std::optional<std::size_t> find(Lines run, std::size_t from, std::size_t& steps) const {
    if (run.empty()) return from;
    std::vector<Id> pattern;
    for (const auto line : run) pattern.push_back(&positions(line));
    const auto rarest = std::ranges::min_element(pattern, {}, [](Id id) { return id->size(); });
    const auto lead = static_cast<std::size_t>(rarest - pattern.begin());

    std::vector<std::size_t> borders(pattern.size());
    const auto extend = [&](std::size_t matched, Id line) {
      while (matched > 0 && pattern[matched] != line) matched = borders[matched - 1];
      return pattern[matched] == line ? matched + 1 : 0;
    };
    for (std::size_t i = 1; i < pattern.size(); ++i) borders[i] = extend(borders[i - 1], pattern[i]);

    for (std::size_t at = from, matched = 0; at < file_.size(); ++at, ++steps) {
      if (matched == 0) {
        const auto candidate = first_from(**rarest, at + lead);
        if (!candidate) break;
        at = *candidate - lead;
      }
      matched = extend(matched, file_[at]);
      if (matched == pattern.size()) return at + 1 - matched;
    }
    return std::nullopt;
  }

 private:
  using Id = const std::vector<std::size_t>*;  // Equal lines share one list of positions, so its address is an id.

  static std::optional<std::size_t> first_from(const std::vector<std::size_t>& positions, std::size_t from) {
    const auto position = std::ranges::lower_bound(positions, from);
    return position != positions.end() ? std::optional(*position) : std::nullopt;
  }

  Key key_;
  std::unordered_map<std::string_view, std::vector<std::size_t>> positions_;
  std::vector<Id> file_;
};

}  // namespace paddock::detail
