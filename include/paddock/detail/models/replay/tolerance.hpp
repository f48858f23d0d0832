#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <string_view>

#include <paddock/detail/core/ascii.hpp>
#include <paddock/detail/core/masker.hpp>
#include <paddock/detail/models/replay/cursor.hpp>
#include <paddock/detail/models/replay/normalizer.hpp>

// The two ways in which normalized texts may differ and still match.
namespace paddock::detail::replay {

/// Whether `text` is `masked` with values in place of its marks. A secret or a host folder that one run knew of may be
/// unknown to the other.
inline bool fills_marks(std::string_view masked, std::string_view text) {
  std::size_t next_mask = masked.find(mask_mark);
  std::size_t next_folder = masked.find(folder_mark);
  std::string_view mark;  // the one before `start`
  for (std::size_t start = 0;;) {
    if (next_mask < start) next_mask = masked.find(mask_mark, start);
    if (next_folder < start) next_folder = masked.find(folder_mark, start);
    const std::size_t end = std::min({next_mask, next_folder, masked.size()});
    const std::string_view literal = masked.substr(start, end - start);
    const bool is_last = end == masked.size();
    if (text.starts_with(mark)) {
      text.remove_prefix(mark.size());
    } else {
      if (text.size() <= literal.size() || (mark == folder_mark && !text.starts_with('/'))) return false;
      const std::size_t gap = is_last ? text.size() - literal.size()
                                      : text.substr(0, limits::replay_value_bytes + literal.size()).find(literal, 1);
      if (gap > limits::replay_value_bytes) return false;
      if (text.substr(0, gap).find_first_of(" \n") != std::string_view::npos) return false;
      text.remove_prefix(gap);
    }
    if (!text.starts_with(literal)) return false;
    text.remove_prefix(literal.size());
    if (is_last) return text.empty();
    mark = end == next_mask ? mask_mark : folder_mark;
    start = end + mark.size();
  }
}

/// What precedes the first place where paddock has shortened a text, and what follows the last.
struct TextEnds {
  std::string_view head;
  std::string_view tail;
};

inline std::optional<TextEnds> ends_around_cuts(std::string_view text) {
  constexpr std::string_view ellipsis = "\xE2\x80\xA6";
  std::optional<TextEnds> ends;
  for (std::size_t at = 0; (at = text.find_first_of("[\xE2", at)) != std::string_view::npos; ++at) {
    Cursor c{text, at};
    if (!c.take_one_of({"[", ellipsis}) || !c.take_number()) continue;
    if (!c.take(" bytes left out]") && !(c.take(" tokens truncated") && c.take(ellipsis))) continue;
    ends = TextEnds{ends ? ends->head : ascii::trim(text.substr(0, at), "\n"), ascii::trim(c.rest(), "\n")};
  }
  return ends;
}

/// A longer path or id earlier in a text moves its cuts. So the line that each cut falls in is not compared.
inline bool same_but_for_cuts(std::string_view first, std::string_view second) {
  constexpr std::size_t line_bytes = 160;
  const auto first_ends = ends_around_cuts(first);
  const auto second_ends = ends_around_cuts(second);
  if (!first_ends || !second_ends) return false;

  const auto [head, longer_head] =
      std::minmax({first_ends->head, second_ends->head}, [](auto a, auto b) { return a.size() < b.size(); });
  const auto [tail, longer_tail] =
      std::minmax({first_ends->tail, second_ends->tail}, [](auto a, auto b) { return a.size() < b.size(); });
  const std::size_t head_end = std::max(head.rfind('\n') + 1, head.size() - std::min(head.size(), line_bytes));
  const std::size_t tail_start = std::min({tail.find('\n'), line_bytes, tail.size()});
  return longer_head.starts_with(head.substr(0, head_end)) && longer_tail.ends_with(tail.substr(tail_start));
}

inline bool texts_match(std::string_view recorded, std::string_view actual) {
  return recorded == actual || fills_marks(recorded, actual) || fills_marks(actual, recorded) ||
         same_but_for_cuts(recorded, actual);
}

}  // namespace paddock::detail::replay
