#pragma once

#include <algorithm>
#include <charconv>
#include <concepts>
#include <cstdlib>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <paddock/core/name.hpp>

// Helpers for the text of protocols and environment variables. They ignore the locale.
namespace paddock::detail::ascii {

constexpr bool is_digit(char c) { return c >= '0' && c <= '9'; }
constexpr bool is_lower(char c) { return c >= 'a' && c <= 'z'; }
constexpr bool is_upper(char c) { return c >= 'A' && c <= 'Z'; }
constexpr bool is_letter(char c) { return is_lower(c) || is_upper(c); }

constexpr char lower(char c) { return is_upper(c) ? static_cast<char>(c - 'A' + 'a') : c; }

inline std::string lower(std::string_view text) {
  std::string lowered(text);
  for (char& c : lowered) c = lower(c);
  return lowered;
}

inline std::string upper(std::string_view text) {
  std::string raised(text);
  for (char& c : raised) c = is_lower(c) ? static_cast<char>(c - 'a' + 'A') : c;
  return raised;
}

constexpr bool same_ignoring_case(std::string_view a, std::string_view b) {
  return std::ranges::equal(a, b, [](char x, char y) { return lower(x) == lower(y); });
}

constexpr bool is_token_char(char c) {
  return is_word_char(c) || std::string_view("!#$%&'*+-.^`|~").find(c) != std::string_view::npos;
}

/// What HTTP allows as a method or a header's name.
constexpr bool is_token(std::string_view text) { return !text.empty() && std::ranges::all_of(text, is_token_char); }

constexpr bool contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

constexpr std::string_view trim(std::string_view text, std::string_view space = " \t\r\n") {
  text.remove_prefix(std::min(text.find_first_not_of(space), text.size()));
  return text.substr(0, text.find_last_not_of(space) + 1);
}

/// Removes and returns what precedes the first of `separators`, which goes too. Takes all if there is none.
constexpr std::string_view take_until(std::string_view& text, std::string_view separators) {
  const std::string_view taken = text.substr(0, text.find_first_of(separators));
  text.remove_prefix(std::min(taken.size() + 1, text.size()));
  return taken;
}

/// The parts of `text` between any of `separators`, without the empty ones.
inline std::vector<std::string_view> split(std::string_view text, std::string_view separators) {
  std::vector<std::string_view> parts;
  while (!text.empty()) {
    if (const std::string_view part = take_until(text, separators); !part.empty()) parts.push_back(part);
  }
  return parts;
}

/// Parses an integer. None unless all of `text` is one that fits in `T`.
template <std::integral T>
std::optional<T> number(std::string_view text) {
  T value{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  return error == std::errc{} && end == text.data() + text.size() ? std::optional(value) : std::nullopt;
}

/// An environment variable, without the spaces and line ends that files of variables leave on it. Empty if unset.
inline std::string variable(const char* name) {
  const char* value = std::getenv(name);
  return std::string(value != nullptr ? trim(value) : "");
}

}  // namespace paddock::detail::ascii
