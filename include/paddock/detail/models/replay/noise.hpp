#pragma once

#include <cstddef>
#include <string>
#include <string_view>

#include <paddock/core/text.hpp>
#include <paddock/detail/core/ascii.hpp>
#include <paddock/detail/models/replay/cursor.hpp>

// Text that a recording leaves out of requests: it is new in every run, or it describes the machine and its user.
namespace paddock::detail::replay {

inline Replacement take_command_header(Cursor& c) {
  if (!c.take("Chunk ID: ") || !c.take_run(is_hex) || !c.take_one_of({"\n", "\\n"})) return std::nullopt;
  const std::string_view line_end = c.before().ends_with('\n') ? "\n" : "\\n";
  if (!c.take("Wall time: ") || !c.take_number()) return std::nullopt;
  return concat({"Chunk ID: <paddock:id>", line_end, "Wall time: <paddock:time>"});
}

inline Replacement take_programs(Cursor& c) {
  if (!c.at_line_start() || !c.take_one_of({"Programs on the PATH include: ", "Not on the PATH: "})) {
    return std::nullopt;
  }
  c.take_line();
  if (c.take("\nNot on the PATH: ")) c.take_line();
  return "<paddock:programs>";
}

/// A machine without toolchains lacks the line, or the whole paragraph if it has no other line.
inline Replacement take_toolchains(Cursor& c) {
  const bool starts_paragraph = c.take("\n\n");
  if (!c.at_line_start() || !c.take("Besides the system's programs, commands have the user's toolchains")) {
    return std::nullopt;
  }
  c.take_line();
  c.take("\n");
  return starts_paragraph && c.peek() != '\n' && !c.rest().empty() ? "\n\n" : "";
}

inline bool take_file_mode(Cursor& c) {
  constexpr std::size_t mode_bytes = 10;
  const auto is_mode_char = [](char letter) { return ascii::contains("-dlrwxsStTpcb", {&letter, 1}); };
  return c.take_run(is_mode_char, mode_bytes, mode_bytes);
}

/// A line of `ls -l`, up to the name. The group's right to write follows the umask, and a folder's size the disk.
inline Replacement take_listing(Cursor& c) {
  constexpr std::size_t group_write = 5;
  const std::size_t start = c.at;
  if (!c.at_line_start() || !take_file_mode(c)) return std::nullopt;
  std::string mode(c.since(start));
  mode[group_write] = '-';
  c.take_one_of({".", "+", "@"});
  const auto column = [&](const auto& belongs) { return c.take_run(is_blank) && c.take_run(belongs); };
  if (!column(ascii::is_digit) || !column(is_name_char) || !column(is_name_char)) return std::nullopt;
  const std::size_t size_start = c.at;
  if (!column(is_name_char)) return std::nullopt;
  const std::string_view size = mode.starts_with('d') ? "-" : ascii::trim(c.since(size_start));
  const auto is_time_char = [](char letter) { return is_name_char(letter) || letter == ':' || letter == '+'; };
  if (ascii::is_digit(c.peek(1)) && c.take_shape(" 9999-99-99")) {
    if (!column(is_time_char)) return std::nullopt;
    if (!c.take_shape(" +9999")) c.take_shape(" -9999");
  } else {
    constexpr int date_columns = 3;  // the month, the day, and the time or the year
    for (int i = 0; i < date_columns; ++i) {
      if (!column(is_time_char)) return std::nullopt;
    }
  }
  return concat({mode, " <paddock:owner> ", size, " <paddock:time>"});
}

inline Replacement take_listing_total(Cursor& c) {
  if (!c.at_line_start() || !c.take("total ") || !c.take_run(is_name_char)) return std::nullopt;
  Cursor next = c;
  if (!next.take_one_of({"\n", "\\n"}) || !take_file_mode(next)) return std::nullopt;
  return "total <paddock:size>";
}

inline Replacement take_commit_author(Cursor& c) {
  const auto is_in_name = [](char letter) { return letter != '>' && letter != '\n'; };
  if (!c.at_line_start() || !c.take("Author: ") || !c.take_run(is_in_name) || !c.take(">")) return std::nullopt;
  if (Cursor next = c; !next.take_one_of({"\nDate: ", "\\nDate: "})) return std::nullopt;
  return "Author: <paddock:author>";
}

/// Applying it twice is the same as applying it once.
inline std::string without_noise(std::string_view text) {
  return rewrite(text, [](Cursor& cursor) -> Replacement {
    switch (cursor.peek()) {
      case 'C':
        return take_command_header(cursor);
      case 'P':
      case 'N':
        return take_programs(cursor);
      case '\n':
      case 'B':
        return take_toolchains(cursor);
      case '-':
      case 'd':
      case 'l':
      case 'p':
      case 's':
      case 'c':
      case 'b':
        return take_listing(cursor);
      case 't':
        return take_listing_total(cursor);
      case 'A':
        return take_commit_author(cursor);
      default:
        return std::nullopt;
    }
  });
}

}  // namespace paddock::detail::replay
