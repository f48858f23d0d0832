#pragma once

#include <paddock/detail/io/http/url.hpp>

#include <algorithm>

#include <paddock/core/text.hpp>
#include <paddock/detail/core/ascii.hpp>

namespace paddock::detail {

constexpr std::uint16_t usual_http_port(bool tls) { return tls ? 443 : 80; }

PADDOCK_INLINE Url Url::parse(std::string_view text, std::string_view what) {
  const auto refuse = [&](std::string_view fault) { return UserError(concat({what, " ", fault})); };
  text = ascii::trim(text);
  if (std::ranges::any_of(text, [](unsigned char c) { return c <= ' ' || c == 0x7f; })) {
    throw refuse("holds a space or a control character");
  }
  const std::string scheme = ascii::lower(ascii::take_until(text, ":"));
  if ((scheme != "http" && scheme != "https") || !text.starts_with("//")) {
    throw refuse("must begin with http:// or https://");
  }
  text.remove_prefix(2);

  Url url{.tls = scheme == "https"};
  if (const auto at = text.substr(0, text.find_first_of("/?#")).rfind('@'); at != std::string_view::npos) {
    url.credentials = percent_decode(text.substr(0, at)).value_or(std::string(text.substr(0, at)));
    text.remove_prefix(at + 1);
  }
  text = ascii::take_until(text, "#");
  const std::string_view before_query = ascii::take_until(text, "?");
  url.query = text;
  std::string_view authority = before_query.substr(0, before_query.find('/'));
  url.path = before_query.substr(authority.size());

  if (authority.starts_with('[') && ascii::contains(authority, "]")) {
    url.host = ascii::lower(ascii::take_until(authority, "]").substr(1));
    const bool is_address =
        ascii::contains(url.host, ":") && url.host.find_first_not_of("0123456789abcdef:.") == std::string::npos;
    if (!is_address || !ascii::take_until(authority, ":").empty()) throw refuse("has no valid host");
  } else {
    url.host = ascii::lower(ascii::take_until(authority, ":"));
  }
  if (url.host.empty() || url.host.starts_with('[')) throw refuse("has no valid host");
  url.port = authority.empty() ? usual_http_port(url.tls) : ascii::number<std::uint16_t>(authority).value_or(0);
  if (url.port == 0) throw refuse("has a port that is not a number from 1 to 65535");
  return url;
}

PADDOCK_INLINE std::string Url::endpoint() const {
  const bool ipv6 = ascii::contains(host, ":");
  return concat({ipv6 ? "[" : "", host, ipv6 ? "]:" : ":", std::to_string(port)});
}

PADDOCK_INLINE std::string Url::authority() const {
  std::string text = endpoint();
  if (port == usual_http_port(tls)) text.resize(text.rfind(':'));
  return text;
}

}  // namespace paddock::detail
