#pragma once

// Checks and resolves the untrusted URLs that a server sends.

#include <optional>
#include <string>
#include <string_view>

#include <paddock/detail/io/http/url.hpp>
#include <paddock/detail/mcp/headers.hpp>

namespace paddock::detail::mcp {

/// Returns nothing unless `text` is a simple http or https URL, which all parsers read in the same way.
inline std::optional<Url> plain_url(std::string_view text) {
  if (!is_visible(text) || ascii::contains(text, "\\")) return std::nullopt;
  try {
    Url url = Url::parse(text);
    if (!url.credentials.empty()) return std::nullopt;
    return url;
  } catch (const UserError&) {
    return std::nullopt;
  }
}

inline std::string origin_of(const Url& url) { return (url.tls ? "https://" : "http://") + url.authority(); }

inline std::string target_of(const Url& url) {
  return concat({url.path.empty() ? "/" : url.path, url.query.empty() ? "" : "?", url.query});
}

inline std::string_view without_last_slash(std::string_view text) {
  return text.ends_with('/') ? text.substr(0, text.size() - 1) : text;
}

inline bool is_loopback(const Url& url) {
  const bool numeric = url.host.find_first_not_of("0123456789.") == std::string::npos;
  return url.host == "localhost" || url.host == "::1" || (numeric && url.host.starts_with("127."));
}

/// Resolves `reference` against `base`, and returns its path and query. Returns nothing for another origin, which must
/// not receive the credentials.
inline std::optional<std::string> target_within(const Url& base, std::string_view reference) {
  std::string whole(reference);
  if (reference.starts_with("//")) {
    whole.insert(0, base.tls ? "https:" : "http:");
  } else if (reference.starts_with('/')) {
    whole.insert(0, origin_of(base));
  } else if (!ascii::contains(reference.substr(0, reference.find_first_of("/?#")), ":")) {
    const std::string path = base.path.empty() ? "/" : base.path;
    whole.insert(0, origin_of(base) + (reference.starts_with('?') ? path : path.substr(0, path.rfind('/') + 1)));
  }
  const auto url = plain_url(whole);
  if (reference.empty() || !url || origin_of(*url) != origin_of(base)) return std::nullopt;
  return target_of(*url);
}

}  // namespace paddock::detail::mcp
