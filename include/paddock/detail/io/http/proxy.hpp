#pragma once

#include <algorithm>
#include <bitset>
#include <optional>
#include <string>
#include <string_view>

#include <paddock/core/text.hpp>
#include <paddock/detail/core/ascii.hpp>
#include <paddock/detail/io/http/url.hpp>
#include <paddock/detail/platform/sockets.hpp>

namespace paddock::detail {

/// Reads a proxy's address, with or without `http://`. Throws UserError, which calls it `what`, for any other scheme.
inline Url parse_proxy(std::string_view text, std::string_view what) {
  if (!ascii::contains(text, "://")) return Url::parse(concat({"http://", text}), what);
  if (!ascii::lower(text).starts_with("http://")) {
    throw UserError(concat({what, " must begin with http://; SOCKS and TLS proxies are not supported"}));
  }
  return Url::parse(text, what);
}

/// An IP address as a string of binary digits, 32 or 128 of them. Empty for anything else.
inline std::string ip_address_bits(std::string_view text) {
  const bool ipv6 = ascii::contains(text, ":");
  const auto bytes = os::parse_ip(ipv6 ? os::Family::ipv6 : os::Family::ipv4, std::string(text));
  if (!bytes) return {};
  std::string bits;
  for (std::size_t i = 0; i < (ipv6 ? 16U : 4U); ++i) bits += std::bitset<8>(bytes->at(i)).to_string();
  return bits;
}

inline bool no_proxy_entry_matches(const Url& target, std::string_view entry) {
  if (entry == "*") return true;
  const auto colon = entry.rfind(':');
  if (colon != std::string_view::npos && (entry.find(':') == colon || entry[colon - 1] == ']')) {
    if (ascii::number<std::uint16_t>(entry.substr(colon + 1)) != target.port) return false;
    entry = entry.substr(0, colon);
  }
  if (entry.starts_with('[') && entry.ends_with(']')) entry = entry.substr(1, entry.size() - 2);

  if (const std::string address = ip_address_bits(target.host); !address.empty()) {
    const std::string network = ip_address_bits(ascii::take_until(entry, "/"));
    const auto prefix = entry.empty() ? network.size() : ascii::number<std::size_t>(entry);
    return prefix && network.size() == address.size() && address.starts_with(network.substr(0, *prefix));
  }
  entry.remove_prefix(std::min(entry.find_first_not_of("*."), entry.size()));
  const auto without_root = [](std::string_view name) { return name.substr(0, name.find_last_not_of('.') + 1); };
  const std::string domain = "." + ascii::lower(without_root(entry));
  return !entry.empty() && concat({".", without_root(target.host)}).ends_with(domain);
}

/// Whether a NO_PROXY list names `target`: by `*`, domain, address or CIDR range, each with or without a port.
inline bool bypasses_proxy(const Url& target, std::string_view no_proxy) {
  while (!no_proxy.empty()) {
    if (no_proxy_entry_matches(target, ascii::take_until(no_proxy, ", \t\r\n"))) return true;
  }
  return false;
}

/// The proxy that https_proxy, http_proxy, all_proxy and no_proxy, in either case, choose for `target`.
inline std::optional<Url> proxy_from_environment(const Url& target) {
  if (bypasses_proxy(target, ascii::variable("no_proxy") + "," + ascii::variable("NO_PROXY"))) return std::nullopt;
  constexpr std::string_view loopback = "localhost,127.0.0.0/8,::1";
  const bool local = bypasses_proxy(target, loopback);
  for (const char* name : {target.tls ? "https_proxy" : "http_proxy", target.tls ? "HTTPS_PROXY" : "HTTP_PROXY",
                           "all_proxy", "ALL_PROXY"}) {
    const std::string value = ascii::variable(name);
    // A CGI program gets its request's Proxy header as HTTP_PROXY.
    const bool forgeable = std::string_view(name) == "HTTP_PROXY" && !ascii::variable("REQUEST_METHOD").empty();
    if (value.empty() || forgeable) continue;
    try {
      Url proxy = parse_proxy(value, name);
      // A proxy on another machine cannot reach this one's loopback.
      if (!local || bypasses_proxy(proxy, loopback)) return proxy;
    } catch (const UserError&) {
      if (!local) throw;
    }
    break;
  }
  return std::nullopt;
}

/// Follows `HttpOptions::proxy`: without a value the environment chooses, and an empty one means no proxy.
inline std::optional<Url> choose_proxy(const Url& target, const std::optional<std::string>& option) {
  if (!option) return proxy_from_environment(target);
  return option->empty() ? std::nullopt : std::optional(parse_proxy(*option, "the proxy"));
}

}  // namespace paddock::detail
