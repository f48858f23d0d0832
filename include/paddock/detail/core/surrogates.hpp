#pragma once

// JSON may write a character as two escapes, a high surrogate and then a low one. Models sometimes give only one.

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include <paddock/detail/core/ascii.hpp>

namespace paddock::detail::surrogates {

inline constexpr std::size_t escape_bytes = 6;

enum class Half : std::uint8_t { none, high, low };

/// The kind of escape that begins at `at`, which is at most the size of `json`.
constexpr Half half_at(std::string_view json, std::size_t at) {
  const std::string_view escape = json.substr(at, escape_bytes);
  if (escape.size() < escape_bytes || !escape.starts_with("\\u") || ascii::lower(escape[2]) != 'd' ||
      escape.find_first_not_of("0123456789abcdefABCDEF", 2) != std::string_view::npos) {
    return Half::none;
  }
  const char digit = ascii::lower(escape[3]);
  if (digit < '8') return Half::none;
  return digit < 'c' ? Half::high : Half::low;
}

/// Where the next surrogate escape without its partner begins, or npos. `from` must not lie inside an escape.
constexpr std::size_t find_lone(std::string_view json, std::size_t from = 0) {
  for (std::size_t at = json.find('\\', from); at != std::string_view::npos;) {
    const Half half = half_at(json, at);
    const bool paired = half == Half::high && half_at(json, at + escape_bytes) == Half::low;
    if (half != Half::none && !paired) return at;
    at = json.find('\\', at + (paired ? 2 * escape_bytes : 2));
  }
  return std::string_view::npos;
}

constexpr bool has_lone(std::string_view json) { return find_lone(json) != std::string_view::npos; }

/// Replaces each lone surrogate escape with the escape of U+FFFD, which has the same size.
inline std::string mended(std::string json) {
  for (std::size_t at = find_lone(json); at != std::string_view::npos; at = find_lone(json, at)) {
    json.replace(at, escape_bytes, "\\ufffd");
  }
  return json;
}

}  // namespace paddock::detail::surrogates
