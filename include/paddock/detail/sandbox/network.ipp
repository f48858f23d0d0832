#pragma once

#include <paddock/sandbox/network.hpp>

#include <algorithm>

#include <paddock/core/error.hpp>
#include <paddock/core/text.hpp>
#include <paddock/detail/core/ascii.hpp>
#include <paddock/detail/platform/sockets.hpp>
#include <paddock/sandbox/limits.hpp>

namespace paddock {
namespace detail {

inline std::optional<std::string> canonical_address(os::Family family, const std::string& text) {
  const auto address = text.find('\0') == std::string::npos ? os::parse_ip(family, text) : std::nullopt;
  return address ? std::optional(os::format_ip(family, *address)) : std::nullopt;
}

/// A resolver would take a name that ends in a number, such as `0x7f.1`, for an address.
inline bool is_host_name(std::string_view name) {
  if (name.empty() || name.size() > limits::host_name_bytes || name.back() == '.') return false;
  std::string_view label;
  while (!name.empty()) {
    label = ascii::take_until(name, ".");
    if (label.empty() || label.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-_") != std::string_view::npos) {
      return false;
    }
  }
  return !label.starts_with("0x") && label.find_first_not_of("0123456789") != std::string_view::npos;
}

inline std::optional<HostRule> read_host_rule(std::string_view text) {
  if (auto bare = canonical_address(os::Family::ipv6, std::string(text))) return HostRule{.host = *std::move(bare)};
  HostRule rule{.wildcard = text.starts_with("*.")};
  if (rule.wildcard) text.remove_prefix(2);
  if (const auto colon = text.rfind(':'); colon != std::string_view::npos && !text.ends_with(']')) {
    rule.port = ascii::number<std::uint16_t>(text.substr(colon + 1));
    if (rule.port.value_or(0) == 0) return std::nullopt;
    text = text.substr(0, colon);
  }
  const bool bracketed = text.starts_with('[') && text.ends_with(']');
  if (auto address = bracketed ? canonical_address(os::Family::ipv6, std::string(text.substr(1, text.size() - 2)))
                               : canonical_address(os::Family::ipv4, std::string(text))) {
    rule.host = *std::move(address);
    return rule.wildcard ? std::nullopt : std::optional(rule);
  }
  if (text.ends_with('.')) text.remove_suffix(1);
  rule.host = ascii::lower(text);
  return is_host_name(rule.host) ? std::optional(rule) : std::nullopt;
}

/// The host and port of a URL, if it has no user name or password that could be mistaken for them.
inline std::optional<std::string> host_of_url(std::string_view url) {
  const auto scheme_end = url.find("://");
  if (scheme_end == std::string_view::npos || ascii::contains(url, "@")) return std::nullopt;
  url.remove_prefix(scheme_end + 3);
  const auto rule = read_host_rule(ascii::take_until(url, "/?#"));
  return rule ? std::optional(rule->text()) : std::nullopt;
}

inline std::string bracketed_host(const std::string& host) {
  return ascii::contains(host, ":") ? concat({"[", host, "]"}) : host;
}

}  // namespace detail

PADDOCK_INLINE std::optional<HostPort> HostPort::parse(std::string_view text) {
  auto rule = detail::read_host_rule(text);
  if (!rule || rule->wildcard || !rule->port) return std::nullopt;
  return HostPort{std::move(rule->host), *rule->port};
}

PADDOCK_INLINE std::string HostPort::text() const { return HostRule{.host = host, .port = port}.text(); }

PADDOCK_INLINE HostRule HostRule::parse(std::string_view text) {
  text = detail::ascii::trim(text);
  if (auto rule = detail::read_host_rule(text)) return *std::move(rule);
  // A URL is not quoted, since it may hold a password.
  if (text.find_first_of("/@") != std::string_view::npos) {
    throw UserError(detail::concat({"cannot allow a URL or a range of addresses; give only the host, as in ",
                                    detail::host_of_url(text).value_or("example.org or example.org:443")}));
  }
  const bool is_non_ascii = std::ranges::any_of(text, [](unsigned char c) { return c > 0x7f; });
  throw UserError(detail::concat(
      {"cannot allow the host '", printable(detail::abridge(text, 100)), "': ",
       text == "*" ? "to allow every host, choose full network access"
       : is_non_ascii
           ? "write an international name in its xn-- form"
           : "write a name, *.name or an address, and after it, if you like, a ':' and a port from 1 to 65535"}));
}

PADDOCK_INLINE std::string HostRule::text() const {
  return detail::concat({wildcard ? "*." : "", detail::bracketed_host(host), port ? ":" + std::to_string(*port) : ""});
}

PADDOCK_INLINE bool HostRule::matches(const HostPort& target) const {
  if (port && *port != target.port) return false;
  return wildcard ? target.host.ends_with('.' + host) : target.host == host;
}

PADDOCK_INLINE Network Network::allow(const std::vector<std::string>& hosts) {
  if (hosts.size() > limits::allowed_hosts) {
    throw UserError("an allowlist holds at most " + std::to_string(limits::allowed_hosts) + " hosts; use wildcards");
  }
  Network network;
  for (const auto& host : hosts) network.hosts_.push_back(HostRule::parse(host));
  if (!hosts.empty()) network.mode_ = Mode::allowlist;
  return network;
}

PADDOCK_INLINE Network Network::ask(const std::vector<std::string>& hosts) {
  Network network = allow(hosts);
  network.mode_ = Mode::allowlist;
  network.asks_ = true;
  return network;
}

PADDOCK_INLINE Network Network::full() {
  Network network;
  network.mode_ = Mode::full;
  return network;
}

PADDOCK_INLINE Network Network::with(const std::vector<HostRule>& more) const {
  Network network = *this;
  if (mode_ == Mode::full || more.empty()) return network;
  network.mode_ = Mode::allowlist;
  for (const HostRule& rule : more) {
    if (std::ranges::count(network.hosts_, rule) == 0) network.hosts_.push_back(rule);
  }
  return network;
}

PADDOCK_INLINE std::string Refusal::message() const {
  if (!detail.empty())
    return detail::concat({"The sandbox's proxy refused a request to ", target.text(), ": ", detail, "."});
  const bool own = reason == Reason::not_listed &&
                   (target.host == "127.0.0.1" || target.host == "::1" || target.host == "localhost");
  return detail::concat({"The sandbox's network policy refused ", target.text(), ": ",
                         reason == Reason::not_listed
                             ? "it is not on the allowlist."
                             : "it leads to a private address, which the allowlist must list too.",
                         own ? " Nothing listens on that port in the sandbox, so it was taken for the host machine's. "
                               "If it is your own server, check that it has started and is still running."
                             : ""});
}

PADDOCK_INLINE std::string PortAddress::url() const {
  const bool usual = port == (tls ? 443 : 80);
  return detail::concat(
      {tls ? "https://" : "http://", detail::bracketed_host(host), usual ? "" : ":" + std::to_string(port), path});
}

}  // namespace paddock
