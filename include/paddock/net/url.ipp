#pragma once

#include <paddock/net/url.hpp>

#include <algorithm>

#include <paddock/core/text.hpp>
#include <paddock/net/ascii.hpp>
#include <paddock/net/httplib.hpp>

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
    url.credentials = httplib::decode_path_component(std::string(text.substr(0, at)));
    text.remove_prefix(at + 1);
  }
  httplib::detail::UrlComponents parts;
  if (!httplib::detail::parse_url(concat({"//", text}), parts) || parts.host.empty() ||
      !(parts.path.empty() || parts.path.starts_with('/'))) {
    throw refuse("has no valid host");
  }
  url.port = parts.port.empty() ? usual_http_port(url.tls) : ascii::number<std::uint16_t>(parts.port).value_or(0);
  if (url.port == 0) throw refuse("has a port that is not a number from 1 to 65535");
  url.host = ascii::lower(parts.host);
  url.path = std::move(parts.path);
  if (!parts.query.empty()) url.query = parts.query.substr(1);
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
