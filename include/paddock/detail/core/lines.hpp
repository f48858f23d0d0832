#pragma once

#include <algorithm>
#include <string_view>
#include <vector>

// Splits and trims lines of text without copying them.
namespace paddock::detail::lines {

inline constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";
inline constexpr std::string_view blanks = " \t\r\n\f\v";

constexpr std::string_view without_bom(std::string_view text) {
  return text.substr(text.starts_with(byte_order_mark) ? byte_order_mark.size() : 0);
}

constexpr std::string_view trim_end(std::string_view text) { return text.substr(0, text.find_last_not_of(blanks) + 1); }

constexpr std::string_view trim(std::string_view text) {
  return trim_end(text.substr(std::min(text.find_first_not_of(blanks), text.size())));
}

/// Returns the line's ending, which is CRLF, LF or empty.
constexpr std::string_view ending(std::string_view line) {
  if (line.ends_with("\r\n")) return "\r\n";
  return line.ends_with('\n') ? "\n" : "";
}

constexpr std::string_view without_ending(std::string_view line) {
  return line.substr(0, line.size() - ending(line).size());
}

/// Returns the lines of `text`, each with its ending.
inline std::vector<std::string_view> split(std::string_view text) {
  std::vector<std::string_view> result;
  while (!text.empty()) {
    result.push_back(text.substr(0, std::min(text.find('\n'), text.size() - 1) + 1));
    text.remove_prefix(result.back().size());
  }
  return result;
}

}  // namespace paddock::detail::lines
