#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include <paddock/core/text.hpp>
#include <paddock/detail/core/lines.hpp>

namespace paddock::detail {
namespace line_diff {

/// Each keeps its line ending.
using Lines = std::vector<std::string_view>;

/// A position in both texts.
struct Point {
  std::size_t a = 0;
  std::size_t b = 0;
};

/// The lines from `begin` to `end` of the first text are replaced with those of the second.
struct Edit {
  Point begin{};
  Point end{};
};

/// Equal lines have equal numbers.
using Numbers = std::vector<std::uint32_t>;

/// One of the two texts.
struct Side {
  Numbers lines{};
  std::vector<bool> changed{};  ///< With one more at the end, which stays false.
  Numbers searched{};           ///< The lines that may have a partner in the other text.
  Numbers position{};           ///< Of each of those in `lines`.

  void mark(std::size_t begin, std::size_t end) {
    for (std::size_t index = begin; index < end; ++index) changed[position[index]] = true;
  }

  [[nodiscard]] std::size_t end_of_run(std::size_t index) const {
    while (changed[index]) ++index;
    return index;
  }

  [[nodiscard]] std::size_t start_of_run(std::size_t index) const {
    while (index > 0 && changed[index - 1]) --index;
    return index;
  }
};

inline Edit trimmed(const Numbers& a, const Numbers& b, Edit span) {
  auto& [begin, end] = span;
  const auto both_remain = [&] { return span.begin.a < span.end.a && span.begin.b < span.end.b; };
  while (both_remain() && a[begin.a] == b[begin.b]) begin = {begin.a + 1, begin.b + 1};
  while (both_remain() && a[end.a - 1] == b[end.b - 1]) end = {end.a - 1, end.b - 1};
  return span;
}

/// Excludes two kinds of line from the search: lines that the other text lacks, and very common lines, such as blank
/// ones, that are surrounded by many of the first kind. `counts` says how often each line occurs in the other text.
inline void choose_searched_lines(Side& side, std::size_t begin, std::size_t end, const Numbers& counts) {
  constexpr std::size_t reach = 100;
  const auto half_width = (static_cast<std::size_t>(std::bit_width(side.lines.size())) + 1) / 2;
  const std::size_t common = std::size_t{1} << std::min<std::size_t>(half_width, 10);
  const auto is_stray = [&](std::size_t at) {
    std::size_t unmatched = 0;
    std::size_t frequent = 2;
    for (const bool forward : {false, true}) {
      const std::size_t before = unmatched;
      for (std::size_t step = 1; step <= std::min(reach, forward ? end - 1 - at : at - begin); ++step) {
        const std::size_t count = counts[side.lines[forward ? at + step : at - step]];
        if (count != 0 && count < common) break;
        ++(count == 0 ? unmatched : frequent);
      }
      if (unmatched == before) return false;
    }
    return unmatched > 3 * frequent;
  };
  for (std::size_t at = begin; at < end; ++at) {
    const std::size_t count = counts[side.lines[at]];
    side.changed[at] = count == 0 || (count >= common && is_stray(at));
    if (side.changed[at]) continue;
    side.searched.push_back(side.lines[at]);
    side.position.push_back(static_cast<std::uint32_t>(at));
  }
}

/// Myers's algorithm in linear space: it searches from both corners, and divides the texts where the searches meet.
class Differ {
 public:
  Differ(Side& a, Side& b) : a_(a), b_(b) {}

  void run() {
    const Point end{a_.searched.size(), b_.searched.size()};
    if (mark_shortest({{}, end})) return;
    Point from;
    auto stops = anchors();
    stops.push_back(end);
    for (const Point stop : stops) {
      if (!mark_shortest({from, stop})) mark(trimmed(a_.searched, b_.searched, {from, stop}));
      from = {stop.a + 1, stop.b + 1};
    }
  }

 private:
  using Index = std::ptrdiff_t;
  static constexpr Index most_edits = 512;  // from each corner

  /// How many lines of the first text a search has passed on each diagonal, or -1.
  struct Frontier {
    explicit Frontier(Index rounds) : reached(static_cast<std::size_t>(2 * rounds + 3), -1) {}
    Index& operator[](Index diagonal) { return reached[static_cast<std::size_t>(diagonal + std::ssize(reached) / 2)]; }

    std::vector<Index> reached;
  };

  void mark(Edit span) {
    a_.mark(span.begin.a, span.end.a);
    b_.mark(span.begin.b, span.end.b);
  }

  /// Marks nothing, and returns false, if too many edits are needed.
  bool mark_shortest(Edit whole) {
    const Edit span = trimmed(a_.searched, b_.searched, whole);
    if (span.begin.a == span.end.a || span.begin.b == span.end.b) {
      mark(span);
      return true;
    }
    const auto middle = meeting_point(span);
    return middle && mark_shortest({span.begin, *middle}) && mark_shortest({*middle, span.end});
  }

  [[nodiscard]] std::optional<Point> meeting_point(Edit span) const {
    const auto width = static_cast<Index>(span.end.a - span.begin.a);
    const auto height = static_cast<Index>(span.end.b - span.begin.b);
    const Index rounds = std::min(most_edits, width + height);
    Frontier ahead(rounds);
    Frontier behind(rounds);
    ahead[0] = behind[0] = 0;
    // The search from the end counts its lines and diagonals from there.
    const auto point = [&](bool forward, Index x, Index diagonal) {
      const auto a = static_cast<std::size_t>(x);
      const auto b = static_cast<std::size_t>(x - diagonal);
      return forward ? Point{span.begin.a + a, span.begin.b + b} : Point{span.end.a - a, span.end.b - b};
    };
    for (Index round = 1; round <= rounds; ++round) {
      for (const bool forward : {true, false}) {
        Frontier& own = forward ? ahead : behind;
        Frontier& other = forward ? behind : ahead;
        const bool may_meet = ((width - height) % 2 != 0) == forward;
        for (Index step = round; step >= -round; step -= 2) {
          const Index diagonal = forward ? step : -step;
          if (diagonal > width || diagonal < -height) continue;
          Index x = std::max(own[diagonal - 1] + 1, own[diagonal + 1]);
          for (; x < width && x - diagonal < height; ++x) {
            const Point next = point(forward, forward ? x : x + 1, diagonal);
            if (a_.searched[next.a] != b_.searched[next.b]) break;
          }
          own[diagonal] = x;
          const Index facing = width - height - diagonal;
          if (may_meet && std::abs(facing) <= round - (forward ? 1 : 0) && x + other[facing] >= width) {
            return point(forward, x, diagonal);
          }
        }
      }
    }
    return std::nullopt;
  }

  /// The longest run of lines that each text has just once, and both have in the same order.
  [[nodiscard]] std::vector<Point> anchors() const {
    struct Count {
      Point times{};
      std::size_t in_b = 0;
    };
    std::unordered_map<std::uint32_t, Count> counts;
    for (const auto line : a_.searched) ++counts[line].times.a;
    for (std::size_t b = 0; b < b_.searched.size(); ++b) {
      Count& count = counts[b_.searched[b]];
      count = {{count.times.a, count.times.b + 1}, b};
    }
    std::vector<Point> tails;  // of the best run of each length
    std::vector<Point> previous(a_.searched.size());
    for (std::size_t a = 0; a < a_.searched.size(); ++a) {
      const Count& count = counts[a_.searched[a]];
      if (count.times.a != 1 || count.times.b != 1) continue;
      auto slot = std::ranges::lower_bound(tails, count.in_b, {}, &Point::b);
      if (slot != tails.begin()) previous[a] = *std::prev(slot);
      (slot == tails.end() ? tails.emplace_back() : *slot) = {a, count.in_b};
    }
    for (std::size_t i = tails.size(); i > 1; --i) tails[i - 2] = previous[tails[i - 1].a];
    return tails;
  }

  Side& a_;
  Side& b_;
};

/// Among repeated lines, a run of changed lines can lie in several places. This joins runs where it can, and puts each
/// at the last place that faces a change in the other text, or else at the last place of all.
inline void slide_runs(Side& side, const Side& other) {
  std::size_t begin = 0;
  std::size_t end = 0;
  std::size_t facing = 0;  // where the run starts in the other text
  const auto move_up = [&] {
    if (begin == 0 || side.lines[begin - 1] != side.lines[end - 1]) return false;
    side.changed[begin - 1] = true;
    side.changed[--end] = false;
    begin = side.start_of_run(begin);
    facing = other.start_of_run(facing - 1);
    return true;
  };
  const auto move_down = [&] {
    if (end == side.lines.size() || side.lines[begin] != side.lines[end]) return false;
    side.changed[end] = true;
    side.changed[begin++] = false;
    end = side.end_of_run(end);
    facing = other.end_of_run(facing) + 1;
    return true;
  };
  for (; begin < side.lines.size(); begin = end + 1, facing = other.end_of_run(facing) + 1) {
    end = side.end_of_run(begin);
    bool has_faced_a_change = false;
    for (std::size_t length = 0; length != end - begin;) {
      length = end - begin;
      while (move_up()) continue;
      has_faced_a_change = other.changed[facing];
      while (move_down()) has_faced_a_change = has_faced_a_change || other.changed[facing];
    }
    while (has_faced_a_change && !other.changed[facing] && move_up()) continue;
  }
}

/// The edits that turn `a` into `b`, in order. Where several lists are equally short it picks the one that git does, so
/// that merges agree. Time is near linear: where texts differ widely, the edits may be longer than the shortest
/// possible.
inline std::vector<Edit> edits(const Lines& a, const Lines& b) {
  std::unordered_map<std::string_view, std::uint32_t> numbers;
  const auto side_of = [&](const Lines& lines) {
    Side side{.changed = std::vector<bool>(lines.size() + 1)};
    for (const auto line : lines) side.lines.push_back(numbers.try_emplace(line, numbers.size()).first->second);
    return side;
  };
  const auto counts_in = [&](const Side& side) {
    Numbers counts(numbers.size());
    for (const auto line : side.lines) ++counts[line];
    return counts;
  };
  Side first = side_of(a);
  Side second = side_of(b);
  const Edit span = trimmed(first.lines, second.lines, {{}, {a.size(), b.size()}});
  choose_searched_lines(first, span.begin.a, span.end.a, counts_in(second));
  choose_searched_lines(second, span.begin.b, span.end.b, counts_in(first));
  Differ(first, second).run();
  slide_runs(first, second);
  slide_runs(second, first);

  std::vector<Edit> found;
  for (Point at; at.a <= a.size();) {
    const Point end{first.end_of_run(at.a), second.end_of_run(at.b)};
    if (end.a != at.a || end.b != at.b) found.push_back({at, end});
    at = {end.a + 1, end.b + 1};
  }
  return found;
}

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

/// The hunks of a unified diff, with three lines of context.
inline std::string unified_hunks(std::string_view before, std::string_view after) {
  const auto a = lines::split(before);
  const auto b = lines::split(after);
  const auto edits = line_diff::edits(a, b);
  std::string out;
  for (std::size_t first = 0, next = 1; first < edits.size(); ++next) {
    if (next < edits.size() && edits[next].begin.a - edits[next - 1].end.a <= 2 * line_diff::context) continue;
    line_diff::append_hunk(out, a, b, std::span(edits).subspan(first, next - first));
    first = next;
  }
  return out;
}

}  // namespace paddock::detail
