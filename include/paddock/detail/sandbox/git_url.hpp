#pragma once

#include <string>
#include <string_view>

#include <paddock/core/text.hpp>

namespace paddock::detail {

/// Git's own rule: it is a URL if a colon comes before any slash.
constexpr bool is_git_host_path(std::string_view url) { return url.find(':') >= url.find('/'); }

/// The `user:password` of a URL, or empty.
constexpr std::string_view git_url_credentials(std::string_view url) {
  constexpr auto none = std::string_view::npos;
  const auto scheme = url.find("://");
  if (scheme == none) return {};
  const auto rest = url.substr(scheme + 3);
  const auto authority = rest.substr(0, rest.find('/'));
  const auto host = authority.substr(authority.find_last_of("@]") + 1);
  const auto colon = host.find(':');
  // If the text that looks like a port is not a number, it is the start of a password with an unescaped slash.
  const bool is_whole = colon == none || host.find_first_not_of("0123456789", colon + 1) == none;
  const auto at = (is_whole ? authority : rest.substr(0, rest.find('?', authority.size()))).rfind('@');
  return at == none ? std::string_view() : rest.substr(0, at);
}

/// `url` without its user, password and query, any of which may be a secret.
inline std::string public_git_url(std::string_view url) {
  const auto scheme = url.find("://");
  if (scheme == std::string_view::npos) return std::string(url);
  const auto credentials = git_url_credentials(url);
  const auto rest = url.substr(scheme + 3 + (credentials.empty() ? 0 : credentials.size() + 1));
  return concat({url.substr(0, scheme + 3), rest.substr(0, rest.find_first_of("?#"))});
}

}  // namespace paddock::detail
