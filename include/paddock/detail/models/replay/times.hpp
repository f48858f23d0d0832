#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <span>
#include <string_view>

#include <paddock/detail/core/ascii.hpp>
#include <paddock/detail/models/replay/cursor.hpp>

// Recognises dates, times of day and measured durations, as common programs print them.
namespace paddock::detail::replay {

/// Takes one of `names`, whole or as its first three letters.
inline bool take_calendar_name(Cursor& c, std::span<const std::string_view> names) {
  return c.attempt([&] {
    const std::size_t start = c.at;
    if (!ascii::is_upper(c.peek()) || !c.take_run(ascii::is_letter, 3)) return false;
    const std::string_view word = c.since(start);
    return std::ranges::any_of(names, [&](std::string_view name) { return word == name || word == name.substr(0, 3); });
  });
}

inline bool take_month(Cursor& c) {
  static constexpr std::array<std::string_view, 12> months{"January",   "February", "March",    "April",
                                                           "May",       "June",     "July",     "August",
                                                           "September", "October",  "November", "December"};
  return take_calendar_name(c, months);
}

inline bool take_weekday(Cursor& c) {
  static constexpr std::array<std::string_view, 7> days{"Monday", "Tuesday",  "Wednesday", "Thursday",
                                                        "Friday", "Saturday", "Sunday"};
  return take_calendar_name(c, days);
}

inline bool take_zone(Cursor& c) {
  const auto take_offset = [&] {
    c.take(" ");
    return c.take_one_of({"+", "-"}) && (c.take_shape("99:99") || c.take_shape("9999"));
  };
  return c.take_one_of({"Z", " UTC", " GMT"}) || c.attempt(take_offset);
}

inline bool take_time_of_day(Cursor& c) {
  if (!c.take_shape("99:99:99")) return false;
  c.attempt([&] { return c.take_one_of({".", ","}) && c.take_run(ascii::is_digit); });
  c.take_one_of({" AM", " PM"});
  take_zone(c);
  return true;
}

/// Such as "Thu Dec 31 14:17:28 CET 2026", "December 31, 2026" and "Thu, 31 Dec 2026".
inline bool take_written_date(Cursor& c) {
  const auto gap = [&] { return c.take(", ") || c.take_run(is_blank, 1, 2); };
  const auto day = [&] { return c.take_run(ascii::is_digit, 1, 2); };
  c.attempt([&] { return take_weekday(c) && gap(); });
  if (!(ascii::is_digit(c.peek()) ? day() && gap() && take_month(c) : take_month(c) && gap() && day())) return false;
  if (!gap()) return false;
  if (!take_time_of_day(c)) return c.take_shape("9999");
  c.attempt([&] { return gap() && c.take_run(ascii::is_upper, 3, 4) && c.at_word_end(); });
  if (c.take_shape(" 9999")) take_zone(c);
  return true;
}

inline bool take_date(Cursor& c) {
  return c.attempt([&] {
    if (take_time_of_day(c)) return c.at_word_end();
    const bool is_numeric = c.attempt([&] {
      c.attempt([&] { return take_weekday(c) && c.take_one_of({", ", " "}); });
      return c.take_shape("9999-99-99") || c.take_shape("9999/99/99") || c.take_shape("99/99/9999");
    });
    if (!is_numeric && !take_written_date(c)) return false;
    c.attempt([&] {
      if (!c.take_one_of({"T", " "})) return false;
      if (take_time_of_day(c)) return true;
      if (!c.take_shape("99:99")) return false;
      take_zone(c);
      return true;
    });
    return c.at_word_end();
  });
}

/// Such as "0.12s", "35 ms" and "1m2.5s".
inline bool take_time_span(Cursor& c) {
  return c.attempt([&] {
    c.attempt([&] { return c.take_number() && c.take_one_of({"m ", "m"}) && ascii::is_digit(c.peek()); });
    if (!c.take_number()) return false;
    c.take(" ");
    return c.take_one_of({"milliseconds", "seconds", "second", "secs", "sec", "ms", "us", "\xC2\xB5s", "ns", "s"}) &&
           c.at_word_end();
  });
}

/// Takes a duration with the word or the brackets that show that it was measured. A bare one may be a setting.
inline bool take_measured_time(Cursor& c) {
  return c.attempt([&] {
    if (c.take_one_of({" (", " ["})) return take_time_span(c) && c.take_one_of({")", "]", " total)"});
    if (c.take_one_of({"\t", "\\t"})) return take_time_span(c) && !is_name_char(c.peek());
    if (ascii::is_digit(c.peek())) return take_time_span(c) && c.take_one_of({" ago", " elapsed"});
    const std::size_t start = c.at;
    if (!c.take_run(ascii::is_letter)) return false;
    static constexpr std::array<std::string_view, 12> words{"in",   "took", "time",   "elapsed", "duration", "real",
                                                            "user", "sys",  "passed", "failed",  "after",    "taken"};
    const auto is_it = [&](std::string_view word) { return ascii::same_ignoring_case(word, c.since(start)); };
    if (!std::ranges::any_of(words, is_it)) return false;
    const bool has_unit = c.take("_ms");
    c.take_run([](char letter) { return is_blank(letter) || ascii::contains(":=)\"", {&letter, 1}); });
    c.take("\\t");
    return has_unit ? c.take_number() : take_time_span(c);
  });
}

}  // namespace paddock::detail::replay
