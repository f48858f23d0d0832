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

/// Finds runs of lines in a file, comparing what `key` leaves of each line. Only lines that will be asked for are kept.
class LineIndex {
 public:
  using Key = std::function<std::string_view(std::string_view)>;
  using Lines = std::span<const std::string_view>;

  LineIndex(Lines file, Lines wanted, Key key) : key_(std::move(key)) {
    for (const auto line : wanted) places_[key_(line)];
    file_.reserve(file.size());
    for (const auto line : file) {
      const auto entry = places_.find(key_(line));
      if (entry != places_.end()) entry->second.push_back(file_.size());
      file_.push_back(entry != places_.end() ? &entry->second : nullptr);
    }
  }
  LineIndex(const LineIndex&) = delete;
  LineIndex& operator=(const LineIndex&) = delete;

  /// Where a wanted line occurs, in order.
  [[nodiscard]] const std::vector<std::size_t>& places(std::string_view line) const { return places_.at(key_(line)); }

  [[nodiscard]] std::optional<std::size_t> next(std::string_view line, std::size_t from) const {
    return first_from(places(line), from);
  }

  /// The first place at or after `from` where all of `run` stands. Adds the lines that it looked at to `steps`.
  ///
  /// This is Knuth-Morris-Pratt, which jumps ahead to the run's rarest line whenever it has no partial match.
  [[nodiscard]] std::optional<std::size_t> find(Lines run, std::size_t from, std::size_t& steps) const {
    if (run.empty()) return from;
    std::vector<Id> pattern;
    for (const auto line : run) pattern.push_back(&places(line));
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
  using Id = const std::vector<std::size_t>*;  // equal lines share one list of places

  static std::optional<std::size_t> first_from(const std::vector<std::size_t>& places, std::size_t from) {
    const auto place = std::ranges::lower_bound(places, from);
    return place != places.end() ? std::optional(*place) : std::nullopt;
  }

  Key key_;
  std::unordered_map<std::string_view, std::vector<std::size_t>> places_;
  std::vector<Id> file_;
};

}  // namespace paddock::detail
