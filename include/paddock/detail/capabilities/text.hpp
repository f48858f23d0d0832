#pragma once

#include <algorithm>
#include <cstddef>
#include <string_view>
#include <vector>

namespace paddock::detail {

/// The estimate that is used wherever a server gives no count.
inline constexpr std::size_t bytes_per_token = 4;

constexpr std::size_t tokens_in(std::size_t bytes) { return (bytes + bytes_per_token - 1) / bytes_per_token; }

namespace lines {

inline constexpr std::string_view byte_order_mark = "\xEF\xBB\xBF";
inline constexpr std::string_view blanks = " \t\r\n\f\v";

constexpr std::string_view without_mark(std::string_view text) {
  return text.substr(text.starts_with(byte_order_mark) ? byte_order_mark.size() : 0);
}

constexpr std::string_view trim_end(std::string_view text) { return text.substr(0, text.find_last_not_of(blanks) + 1); }

constexpr std::string_view trim(std::string_view text) {
  return trim_end(text.substr(std::min(text.find_first_not_of(blanks), text.size())));
}

/// CRLF, LF or nothing.
constexpr std::string_view ending(std::string_view line) {
  if (line.ends_with("\r\n")) return "\r\n";
  return line.ends_with('\n') ? "\n" : "";
}

constexpr std::string_view without_ending(std::string_view line) {
  return line.substr(0, line.size() - ending(line).size());
}

/// The lines of `text`, each with its ending.
inline std::vector<std::string_view> split(std::string_view text) {
  std::vector<std::string_view> result;
  while (!text.empty()) {
    result.push_back(text.substr(0, std::min(text.find('\n'), text.size() - 1) + 1));
    text.remove_prefix(result.back().size());
  }
  return result;
}

}  // namespace lines
}  // namespace paddock::detail
