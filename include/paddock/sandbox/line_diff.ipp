#pragma once

#include <paddock/sandbox/line_diff.hpp>

#include <algorithm>
#include <span>
#include <unordered_map>
#include <vector>

#include <paddock/core/text.hpp>

namespace paddock::detail {
namespace line_diff {

/// Each keeps its line ending.
using Lines = std::vector<std::string_view>;

inline Lines split(std::string_view text) {
  Lines lines;
  while (!text.empty()) {
    lines.push_back(text.substr(0, std::min(text.find('\n'), text.size() - 1) + 1));
    text.remove_prefix(lines.back().size());
  }
  return lines;
}

/// A position in both texts.
struct Point {
  std::size_t a = 0;
  std::size_t b = 0;
};

/// The lines from `begin` to `end` of the first text give way to those of the second.
struct Edit {
  Point begin;
  Point end;
};

class Differ {
 public:
  Differ(const Lines& a, const Lines& b) : a_(a), b_(b) {}

  std::vector<Edit> edits() && {
    const Point end{a_.size(), b_.size()};
    if (add_shortest({{}, end})) return std::move(edits_);
    Point from;
    auto stops = anchors();
    stops.push_back(end);
    for (const Point stop : stops) {
      if (!add_shortest({from, stop})) add(trimmed({from, stop}));
      from = {stop.a + 1, stop.b + 1};
    }
    return std::move(edits_);
  }

 private:
  static constexpr std::size_t most_edits = 512;

  [[nodiscard]] Edit trimmed(Edit span) const {
    auto& [begin, end] = span;
    const auto both_remain = [&] { return span.begin.a < span.end.a && span.begin.b < span.end.b; };
    while (both_remain() && a_[begin.a] == b_[begin.b]) begin = {begin.a + 1, begin.b + 1};
    while (both_remain() && a_[end.a - 1] == b_[end.b - 1]) end = {end.a - 1, end.b - 1};
    return span;
  }

  void add(Edit edit) {
    if (edit.begin.a == edit.end.a && edit.begin.b == edit.end.b) return;
    if (edits_.empty() || edits_.back().end.a != edit.begin.a) return edits_.push_back(edit);
    edits_.back().end = edit.end;
  }

  /// `row[i]` is the furthest point that `i` removals and `row.size() - 1 - i` insertions reach.
  using Row = std::vector<Point>;

  static bool comes_by_insertion(const Row& previous, std::size_t i) {
    return i == 0 || (i < previous.size() && previous[i - 1].a < previous[i].a);
  }

  static Edit step(const Row& previous, std::size_t i) {
    if (comes_by_insertion(previous, i)) return {previous[i], {previous[i].a, previous[i].b + 1}};
    return {previous[i - 1], {previous[i - 1].a + 1, previous[i - 1].b}};
  }

  /// Myers's algorithm. Adds nothing, and returns false, if more than `most_edits` are needed.
  bool add_shortest(Edit whole) {
    const Edit span = trimmed(whole);
    if (span.begin.a == span.end.a || span.begin.b == span.end.b) {
      add(span);
      return true;
    }
    std::vector<Row> rows{{span.begin}};
    while (rows.size() <= most_edits) {
      Row row(rows.size() + 1);
      for (std::size_t i = 0; i < row.size(); ++i) {
        Point at = step(rows.back(), i).end;
        while (at.a < span.end.a && at.b < span.end.b && a_[at.a] == b_[at.b]) at = {at.a + 1, at.b + 1};
        if (at.a == span.end.a && at.b == span.end.b) {
          add_path(rows, i);
          return true;
        }
        row[i] = at;
      }
      rows.push_back(std::move(row));
    }
    return false;
  }

  void add_path(const std::vector<Row>& rows, std::size_t i) {
    std::vector<Edit> path(rows.size());
    for (std::size_t depth = rows.size(); depth-- > 0;) {
      path[depth] = step(rows[depth], i);
      if (!comes_by_insertion(rows[depth], i)) --i;
    }
    for (const Edit edit : path) add(edit);
  }

  /// The longest run of lines that each text has just once, and both have in the same order.
  [[nodiscard]] std::vector<Point> anchors() const {
    struct Count {
      Point times;
      std::size_t in_b = 0;
    };
    std::unordered_map<std::string_view, Count> counts;
    for (const auto line : a_) ++counts[line].times.a;
    for (std::size_t b = 0; b < b_.size(); ++b) {
      Count& count = counts[b_[b]];
      count = {{count.times.a, count.times.b + 1}, b};
    }
    std::vector<Point> tails;  // of the best run of each length
    std::vector<Point> previous(a_.size());
    for (std::size_t a = 0; a < a_.size(); ++a) {
      const Count& count = counts[a_[a]];
      if (count.times.a != 1 || count.times.b != 1) continue;
      auto slot = std::ranges::lower_bound(tails, count.in_b, {}, &Point::b);
      if (slot != tails.begin()) previous[a] = *std::prev(slot);
      (slot == tails.end() ? tails.emplace_back() : *slot) = {a, count.in_b};
    }
    for (std::size_t i = tails.size(); i > 1; --i) tails[i - 2] = previous[tails[i - 1].a];
    return tails;
  }

  const Lines& a_;
  const Lines& b_;
  std::vector<Edit> edits_;
};

inline constexpr std::size_t context = 3;

inline std::string range(std::size_t begin, std::size_t end) {
  if (end - begin == 1) return std::to_string(end);
  return concat({std::to_string(begin == end ? begin : begin + 1), ",", std::to_string(end - begin)});
}

inline void append_hunk(std::string& out, const Lines& a, const Lines& b, std::span<const Edit> edits) {
  const auto append = [&](char mark, const Lines& lines, std::size_t begin, std::size_t end) {
    for (const auto line : std::span(lines).subspan(begin, end - begin)) {
      (out += mark) += line;
      if (!line.ends_with('\n')) out += "\n\\ No newline at end of file\n";
    }
  };
  const Point first = edits.front().begin;
  const Point last = edits.back().end;
  const std::size_t lead = std::min(context, first.a);
  const std::size_t trail = std::min(context, a.size() - last.a);
  out += concat({"@@ -", range(first.a - lead, last.a + trail), " +", range(first.b - lead, last.b + trail), " @@\n"});
  std::size_t shown = first.a - lead;
  for (const auto& [begin, end] : edits) {
    append(' ', a, shown, begin.a);
    append('-', a, begin.a, end.a);
    append('+', b, begin.b, end.b);
    shown = end.a;
  }
  append(' ', a, shown, shown + trail);
}

}  // namespace line_diff

PADDOCK_INLINE std::string unified_hunks(std::string_view before, std::string_view after) {
  const auto a = line_diff::split(before);
  const auto b = line_diff::split(after);
  const auto edits = line_diff::Differ(a, b).edits();
  std::string out;
  for (std::size_t first = 0, next = 1; first < edits.size(); ++next) {
    if (next < edits.size() && edits[next].begin.a - edits[next - 1].end.a <= 2 * line_diff::context) continue;
    line_diff::append_hunk(out, a, b, std::span(edits).subspan(first, next - first));
    first = next;
  }
  return out;
}

}  // namespace paddock::detail
