#pragma once

#include <algorithm>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <paddock/detail/backends/egress/proxy_messages.hpp>
#include <paddock/detail/io/http/connection.hpp>
#include <paddock/detail/io/http/proxy.hpp>
#include <paddock/net/http.hpp>
// After http.hpp, whose own definitions need it.
#include <paddock/detail/io/http/exchange.hpp>

namespace paddock::detail {

inline bool is_loopback_host(const std::string& host) {
  return bypasses_proxy({.host = host}, "127.0.0.0/8,::1") || host == "localhost";
}

/// The user's own proxy for `target`, if there is one. Throws UserError if its address cannot be used.
inline std::optional<Url> upstream_proxy_for(const ProxyOptions& options, const HostPort& target, bool tls) {
  if (!options.upstream) return proxy_from_environment({.tls = tls, .host = target.host, .port = target.port});
  if (options.upstream->empty()) return std::nullopt;
  return parse_proxy(options.upstream->reveal(), "the upstream proxy");
}

/// The route to a host that the allowlist permits.
struct EgressRoute {
  HostPort target{};
  /// The host's permitted addresses. It can be empty only if `by_name` is set.
  std::vector<std::string> addresses{};
  std::optional<Url> upstream{};
  /// Whether the upstream proxy is given the host as the command wrote it, rather than one of `addresses`.
  bool by_name = false;

  [[nodiscard]] bool is_loopback() const {
    return !addresses.empty() && std::ranges::all_of(addresses, is_loopback_host);
  }

  /// A connection to the host itself, through any upstream proxy. Throws ProxyErrorResponse.
  [[nodiscard]] NetConnection open(const Deadline& deadline) const try {
    if (upstream && by_name) return open_at(target.host, deadline);
    for (const std::string& address : std::span(addresses).first(addresses.size() - 1)) {
      try {
        return open_at(address, deadline.within(deadline.time_left() / 2));
      } catch (const HttpError&) {
        continue;
      }
    }
    return open_at(addresses.back(), deadline);
  } catch (const HttpError& error) {
    throw ProxyErrorResponse::unreachable(target, error.what());
  }

  /// A connection to the upstream proxy. Throws ProxyErrorResponse.
  [[nodiscard]] NetConnection open_upstream(const Deadline& deadline) const try {
    return NetConnection(StreamSocket::connect(*upstream, deadline));
  } catch (const HttpError& error) {
    throw ProxyErrorResponse::unreachable(target,
                                          concat({"the user's upstream proxy cannot be reached: ", error.what()}));
  }

 private:
  [[nodiscard]] NetConnection open_at(const std::string& host, const Deadline& deadline) const {
    const Url place{.host = host, .port = target.port};
    if (!upstream) return NetConnection(StreamSocket::connect(place, deadline));
    NetConnection connection = open_upstream(deadline);
    const HttpResponse response = request_tunnel(connection, *upstream, place.endpoint(), {}, deadline);
    if (response.ok()) return connection;
    const bool may_want_name = !by_name && response.status == 403;
    throw HttpError(
        HttpError::Kind::unreachable,
        concat({"the user's upstream proxy refused the tunnel with status ", std::to_string(response.status),
                may_want_name ? ". It was given an address. If it takes only names, the user can choose "
                                "upstream_resolves_names (--upstream-resolves-names)."
                              : "."}));
  }
};

}  // namespace paddock::detail
