#pragma once

#include <paddock/detail/backends/egress/egress_proxy.hpp>

#include <algorithm>
#include <array>
#include <utility>

#include <paddock/core/text.hpp>
#include <paddock/detail/backends/egress/proxy_messages.hpp>
#include <paddock/detail/backends/egress/public_address.hpp>
#include <paddock/detail/backends/egress/secret_gateway.hpp>
#include <paddock/detail/backends/egress/trust_files.hpp>
#include <paddock/detail/platform/sockets.hpp>
#include <paddock/detail/sandbox/secret_checks.hpp>
#include <paddock/net/error.hpp>
#include <paddock/sandbox/error.hpp>
#include <paddock/sandbox/limits.hpp>

namespace paddock::detail {

/// Receives and parses a request's head, and leaves the data that followed it in `bytes`.
inline ProxyRequest receive_proxy_request(StreamSocket& client, std::string& bytes, const Deadline& deadline) {
  std::optional<std::size_t> size;
  while (!size && bytes.size() <= limits::proxy_head_bytes) {
    std::array<char, 16384> buffer;
    const std::size_t count = client.receive(buffer, deadline);
    if (count == 0) throw ProxyErrorResponse("400 Bad Request", "The request is cut short.");
    bytes.append(buffer.data(), count);
    size = http_head_size(bytes, bytes.size() - count);
  }
  if (size.value_or(bytes.size()) > limits::proxy_head_bytes) {
    throw ProxyErrorResponse("431 Request Header Fields Too Large",
                             "The request's head is too long for the sandbox's proxy.");
  }
  try {
    ProxyRequest request = parse_proxy_request(std::string_view(bytes).substr(0, *size));
    bytes.erase(0, *size);
    return request;
  } catch (const ProxyRequestError& error) {
    throw ProxyErrorResponse::bad_request(error.what());
  }
}

/// Connects to a server inside the sandbox, if `target` is a local name and something listens on the port.
inline Fd dial_own_server(const HostPort& target, const Dial& inside) {
  constexpr std::array<std::string_view, 5> own_names{"127.0.0.1", "::1", "0.0.0.0", "localhost", "sandbox"};
  Fd own;
  if (inside && target.port != egress_port && std::ranges::count(own_names, target.host) != 0) {
    ignoring_errors([&] { own = inside(target.port); });
  }
  return own;
}

PADDOCK_INLINE EgressPlan::EgressPlan(const Network& given, ProxyOptions chosen, std::span<const BoundSecret> secrets,
                                      Duration authority_lifetime)
    : network(given.with(hosts_of(secrets))), options(std::move(chosen)) {
  if (network.mode() == Network::Mode::full && !secrets.empty()) {
    throw UserError(
        "a secret needs the sandbox's proxy, which Network::full() does not use; use Network::allow or Network::ask");
  }
  if (network.mode() != Network::Mode::allowlist) return;
  if (options.upstream) (void)upstream_proxy_for(options, {}, true);
  environment = {{"NODE_USE_ENV_PROXY", "1"}};
  for (const char* name : {"http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"}) {
    environment[name] = "http://127.0.0.1:" + std::to_string(egress_port);
  }
  if (std::ranges::count(network.hosts(), "localhost", &HostRule::host) == 0) {
    environment["no_proxy"] = environment["NO_PROXY"] = "localhost";
  }
  if (secrets.empty()) return;

  environment.merge(trust_environment());
  for (const BoundSecret& bound : secrets) {
    if (environment.try_emplace(bound.name, bound.placeholder()).first->second == bound.placeholder()) continue;
    throw UserError(concat({"the secret ", bound.name, " has the name of a variable that the sandbox's proxy needs"}));
  }
  gateway = std::make_shared<const SecretGateway>(secrets, options.ca_file, authority_lifetime);
  const std::string authority = gateway->authority.certificate();
  trust_files.emplace(authority_file_name, authority);
  trust_files.emplace(bundle_file_name, authority + host_authorities());
}

PADDOCK_INLINE EgressProxy::EgressProxy(const EgressPlan& plan, Dial inside, ProxyTimes times)
    : options_(plan.options),
      gateway_(plan.gateway),
      inside_(std::move(inside)),
      times_(times),
      most_rules_(plan.network.hosts().size() + limits::allowed_hosts),
      rules_(plan.network.hosts()) {}

PADDOCK_INLINE void EgressProxy::serve(Fd client, const Dial& inside) {
  const auto work = [this, dial = inside ? inside : inside_](StreamSocket& socket, const std::stop_token& stop) {
    serve_connection(socket, dial, stop);
  };
  if (connections_.start(client, work)) return;
  const ProxyErrorResponse busy("503 Service Unavailable",
                                "The sandbox has too many connections open through its proxy.");
  os::send_without_waiting(client.get(), busy.what());
}

PADDOCK_INLINE void EgressProxy::serve_connection(StreamSocket& client, const Dial& inside,
                                                  const std::stop_token& stop) {
  const Deadline deadline{.idle = times_.idle, .stop = stop};
  std::optional<NetConnection> opened;  // for a host with a secret, whose answers may need TLS
  std::string final_response;
  try {
    std::string early;
    const ProxyRequest request = receive_proxy_request(client, early, deadline.within(times_.setup));
    if (!gateway_ || !gateway_->rules.covers(request.target)) return relay(request, early, client, inside, deadline);
    opened.emplace(StreamSocket::duplicate(client.descriptor()), request.forwarded + early);
    SecretConnection connection(*gateway_, *opened, route_to(request, deadline.within(times_.setup)), deadline,
                                times_.setup);
    request.forwarded.empty() ? connection.serve_tunnel() : connection.serve_request();
  } catch (const ProxyErrorResponse& answer) {
    if (answer.refusal) report(*answer.refusal);
    final_response = answer.what();
  }
  const Deadline closing = deadline.within(times_.setup);
  const std::array pieces{std::string_view(final_response)};
  opened ? opened->send(pieces, closing) : client.send(pieces, closing);
  if (opened) opened->end_sending(closing);
  // Closing with input unread would reset the connection, and the client might lose the answer.
  client.end_sending();
  for (std::array<char, 16384> unread; client.receive(unread, closing) > 0;) continue;
}

PADDOCK_INLINE void EgressProxy::relay(const ProxyRequest& request, const std::string& early,
                                       const StreamSocket& client, const Dial& inside, const Deadline& deadline) {
  const bool is_tunnel = request.forwarded.empty();
  const Deadline setup = deadline.within(times_.setup);
  RelayFlow to_server{.unsent = request.forwarded + early};
  std::optional<NetConnection> server;
  Masker hidden;
  if (!is_listed(request.target)) {
    const Fd own = dial_own_server(request.target, inside);
    if (!own) throw ProxyErrorResponse("403 Forbidden", Refusal{request.target, Refusal::Reason::not_listed});
    server.emplace(StreamSocket::duplicate(own.get()));
  } else if (const EgressRoute route = route_to(request, setup);
             route.upstream && route.by_name && !is_tunnel && !request.upgrades) {
    // Many proxies allow tunnels only to port 443, so a plain request goes to them as it is.
    const Secret& login = route.upstream->credentials;
    const auto single = std::make_shared<SingleRequest>(
        "http://" + Url{.host = request.target.host, .port = request.target.port}.authority(),
        login.empty() ? "" : concat({"Proxy-Authorization: ", basic_authorization(login), "\r\n"}));
    to_server = {single->pass(to_server.unsent), [single](std::string_view piece) { return single->pass(piece); }};
    if (!login.empty()) hidden.hide(basic_authorization(login));  // a proxy's error page may quote the request
    server.emplace(route.open_upstream(setup));
  } else {
    server.emplace(route.open(setup));
  }
  RelayFlow to_client;
  if (is_tunnel) {
    to_client.unsent = concat({"HTTP/1.1 200 Connection established\r\n\r\n", server->unread()});
  } else {
    std::optional<LineBufferedMask> masked;
    if (!hidden.empty()) masked.emplace(std::make_shared<const Masker>(std::move(hidden)));
    to_client.filter = [response = ClosingResponse(), masked](std::string_view piece) mutable {
      std::string passed = response.pass(piece);
      if (masked) passed = masked->add(passed);
      if (masked && piece.empty()) passed += masked->finish();
      return passed;
    };
  }
  // Errors are ignored, since an error response from the proxy must not interrupt the server's response.
  ignoring_errors(
      [&] { relay_sockets(client, server->socket(), deadline, std::move(to_server), std::move(to_client)); });
}

PADDOCK_INLINE EgressRoute EgressProxy::route_to(const ProxyRequest& request, const Deadline& deadline) {
  const HostPort& target = request.target;
  EgressRoute route{.target = target};
  try {
    route.upstream = upstream_proxy_for(options_, target, request.forwarded.empty());
  } catch (const UserError& error) {
    throw ProxyErrorResponse::unreachable(target, concat({"on the user's machine, ", error.what()}));
  }
  route.by_name = route.upstream && options_.upstream_resolves_names;
  try {
    // A name server that never answers must leave time for the upstream proxy.
    route.addresses =
        StreamSocket::addresses_of(target.host, route.by_name ? deadline.within(times_.setup / 6) : deadline);
  } catch (const HttpError& error) {
    if (route.by_name) return route;
    throw ProxyErrorResponse::unreachable(
        target,
        concat({error.what(), route.upstream ? ". So it cannot be checked for a private address. To leave that to "
                                               "the upstream proxy, the user can choose upstream_resolves_names "
                                               "(--upstream-resolves-names)."
                                             : ""}));
  }
  const auto is_barred = [&](const std::string& address) {
    return !is_public_address(address) && !is_listed({address, target.port});
  };
  // Given the name, the upstream proxy could choose an address that is barred.
  if (std::erase_if(route.addresses, is_barred) > 0) route.by_name = false;
  if (route.addresses.empty())
    throw ProxyErrorResponse("403 Forbidden", Refusal{target, Refusal::Reason::private_address});
  route.by_name = route.by_name || route.addresses.front() == target.host;
  // A proxy on another machine has another loopback address.
  if (route.upstream && !is_loopback_host(route.upstream->host) &&
      std::ranges::any_of(route.addresses, is_loopback_host)) {
    route.upstream.reset();
  }
  return route;
}

PADDOCK_INLINE bool EgressProxy::is_listed(const HostPort& target) {
  const std::lock_guard lock(mutex_);
  return std::ranges::any_of(rules_, [&](const HostRule& rule) { return rule.matches(target); });
}

PADDOCK_INLINE void EgressProxy::report(const Refusal& refusal) {
  const std::lock_guard lock(mutex_);
  if (refusals_.size() < limits::unreported_refusals && std::ranges::count(refusals_, refusal) == 0) {
    refusals_.push_back(refusal);
  }
}

PADDOCK_INLINE void EgressProxy::allow(const HostPort& target) {
  const HostRule rule{.host = target.host, .port = target.port};
  const std::lock_guard lock(mutex_);
  if (std::ranges::count(rules_, rule) != 0) return;
  if (rules_.size() == most_rules_) {
    throw SandboxError("at most " + std::to_string(limits::allowed_hosts) + " hosts can be added to an allowlist");
  }
  rules_.push_back(rule);
  std::erase(refusals_, Refusal{target, Refusal::Reason::not_listed});  // from a retry before the approval
}

PADDOCK_INLINE std::vector<Refusal> EgressProxy::take_refusals() {
  const std::lock_guard lock(mutex_);
  return std::exchange(refusals_, {});
}

}  // namespace paddock::detail
