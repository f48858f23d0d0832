#pragma once

#include <cstddef>
#include <string_view>

#include <paddock/core/limits.hpp>

namespace paddock {

/// A string literal as a template argument, as in `tool<"refund">`.
template <std::size_t N>
struct Name {
  char text[N]{};  // NOLINT(*-avoid-c-arrays): compilers print a plain array as the string it holds

  constexpr Name() = default;
  constexpr Name(const char (&literal)[N]) {  // NOLINT(*-avoid-c-arrays)
    for (std::size_t i = 0; i < N; ++i) text[i] = literal[i];
  }
  [[nodiscard]] constexpr std::string_view view() const { return {text, N - 1}; }
};

namespace detail {

constexpr bool is_word_char(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') || c == '_';
}

/// The rule that model APIs apply to function names.
constexpr bool is_tool_name(std::string_view name) {
  bool valid = !name.empty() && name.size() <= limits::tool_name_length;
  for (const char c : name) valid = valid && (is_word_char(c) || c == '-');
  return valid;
}

}  // namespace detail
}  // namespace paddock
