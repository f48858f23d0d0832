#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <utility>

#include <paddock/detail/core/ascii.hpp>
#include <paddock/detail/core/encoding.hpp>
#include <paddock/detail/io/http/url.hpp>

// Whether the path of a URL lies under a prefix, however the server reads it.
namespace paddock::detail {

/// Whether `path` is free of anything that a server could interpret as `..`. Servers differ: some decode more than
/// once, take a backslash for a slash, drop what follows a ';' or a space, or accept an overlong UTF-8 form of a dot.
inline bool is_plain_url_path(std::string_view path) {
  constexpr int most_decodings = 3;
  if (!path.starts_with('/') || !percent_decode(path)) return false;
  std::string decoded(path);
  for (int round = 0;; ++round) {
    std::string again = percent_decode_leniently(decoded);
    if (again == decoded) break;
    if (round == most_decodings) return false;
    decoded = std::move(again);
  }
  const auto is_odd = [](unsigned char c) { return c < ' ' || c == 0x7f || c == 0xc0 || c == 0xc1; };
  if (std::ranges::any_of(decoded, is_odd) || ascii::contains(decoded, "\xe0\x80") ||
      ascii::contains(decoded, "\xf0\x80")) {
    return false;
  }
  for (std::string_view rest = decoded; !rest.empty();) {
    const std::string_view segment = ascii::take_until(rest, "/\\;?#");
    if (ascii::contains(segment, ".") && segment.find_first_not_of(". ") == std::string_view::npos) return false;
  }
  return true;
}

/// The two are compared as they are spelled, so an encoded slash never ends the prefix. `path` has no query.
inline bool is_under_url_prefix(std::string_view path, std::string_view prefix) {
  if (!path.starts_with(prefix) || !is_plain_url_path(path)) return false;
  return prefix.ends_with('/') || path.size() == prefix.size() || path[prefix.size()] == '/';
}

}  // namespace paddock::detail
