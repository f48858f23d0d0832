#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include <paddock/backends/limits.hpp>
#include <paddock/core/config.hpp>
#include <paddock/detail/backends/egress/relay.hpp>
#include <paddock/sandbox/bound_secret.hpp>
#include <paddock/sandbox/network.hpp>

namespace paddock::detail {

/// Where commands find the proxy, on the sandbox's own 127.0.0.1. It lies above the ports that Linux hands out.
inline constexpr std::uint16_t egress_port = 61080;

struct ProxyTimes {
  Duration setup = limits::proxy_setup_time;
  Duration idle = limits::proxy_idle_time;
};

struct EgressRoute;
struct ProxyRequest;
struct SecretGateway;

/// The configuration of a sandbox's proxy, and the variables and files that commands need in order to use it.
struct EgressPlan {
  /// Throws UserError for options that cannot be used, and for secrets beside `Network::full`.
  PADDOCK_INLINE EgressPlan(const Network& given, ProxyOptions chosen = {}, std::span<const BoundSecret> secrets = {},
                            Duration authority_lifetime = limits::proxy_authority_lifetime);

  Network network;  ///< With the hosts of the secrets.
  ProxyOptions options;
  /// The variables that lead programs to 127.0.0.1:`egress_port`, to the placeholders and to `trust_files`. None unless
  /// `network` is an allowlist.
  std::map<std::string, std::string> environment;
  std::map<std::string, std::string> trust_files;  ///< What commands must find in `trust_folder`, by name.
  std::shared_ptr<const SecretGateway> gateway;    ///< Null without secrets.
};

/// An HTTP proxy that connects only to the hosts of an allowlist. It looks up no other name, and connects to the very
/// address that it has checked. It uses threads and descriptors only for open connections. It terminates TLS only for
/// the hosts of secrets. Thread-safe.
class EgressProxy {
 public:
  /// With `inside`, a loopback address that is not listed means the sandbox's own, if something listens there.
  PADDOCK_INLINE explicit EgressProxy(const EgressPlan& plan, Dial inside = {}, ProxyTimes times = {});

  /// Takes a connected stream socket, and returns at once. If `inside` is set, it overrides the constructor's.
  PADDOCK_INLINE void serve(Fd client, const Dial& inside = {});

  /// Adds a host to the allowlist. Throws SandboxError once `limits::allowed_hosts` have been added.
  PADDOCK_INLINE void allow(const HostPort& target);

  /// Returns the distinct refusals since the last call, up to `limits::unreported_refusals`.
  PADDOCK_INLINE std::vector<Refusal> take_refusals();

  /// Ends every connection and takes no more, as the destructor does.
  void close() { connections_.close(); }

 private:
  PADDOCK_INLINE void serve_connection(StreamSocket& client, const Dial& inside, const std::stop_token& stop);
  PADDOCK_INLINE void relay(const ProxyRequest& request, const std::string& early, const StreamSocket& client,
                            const Dial& inside, const Deadline& deadline);
  PADDOCK_INLINE EgressRoute route_to(const ProxyRequest& request, const Deadline& deadline);
  [[nodiscard]] PADDOCK_INLINE bool is_listed(const HostPort& target);
  PADDOCK_INLINE void report(const Refusal& refusal);

  const ProxyOptions options_;
  const std::shared_ptr<const SecretGateway> gateway_;
  const Dial inside_;
  const ProxyTimes times_;
  const std::size_t most_rules_;
  std::mutex mutex_;
  std::vector<HostRule> rules_;
  std::vector<Refusal> refusals_;
  ConnectionThreads connections_;  // last, since its threads use the rest
};

}  // namespace paddock::detail

#ifndef PADDOCK_COMPILED
#include <paddock/detail/backends/egress/egress_proxy.ipp>
#endif
