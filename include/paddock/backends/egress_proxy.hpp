#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include <paddock/backends/limits.hpp>
#include <paddock/backends/relay.hpp>
#include <paddock/core/config.hpp>
#include <paddock/sandbox/network.hpp>

namespace paddock::detail {

/// Where commands find the proxy, on the sandbox's own 127.0.0.1. It lies above the ports that Linux hands out.
inline constexpr std::uint16_t egress_port = 61080;

struct ProxyTimes {
  Duration setup = limits::proxy_setup_time;
  Duration idle = limits::proxy_idle_time;
};

/// An HTTP proxy that connects only to the hosts of an allowlist. It looks up no other name, and connects to the very
/// address that it has checked. It holds no thread or descriptor but for its connections. Thread-safe.
class EgressProxy {
 public:
  /// With `inside`, a loopback address that is not listed means the sandbox's own, if something listens there.
  PADDOCK_INLINE explicit EgressProxy(const Network& network, Dial inside = {}, ProxyTimes times = {});

  /// The variables that lead programs to 127.0.0.1:`egress_port`. None unless `network` is an allowlist.
  [[nodiscard]] static PADDOCK_INLINE std::map<std::string, std::string> environment(const Network& network);

  /// Takes a connected stream socket, and returns at once. `inside` is in place of the constructor's.
  PADDOCK_INLINE void serve(Fd client, const Dial& inside = {});

  /// Throws SandboxError past `limits::allowed_hosts` more.
  PADDOCK_INLINE void allow(const HostPort& target);

  /// The first `limits::unreported_refusals` since the last call, each once.
  PADDOCK_INLINE std::vector<Refusal> take_refusals();

  /// Ends every connection and takes no more, as the destructor does.
  void close() { connections_.close(); }

 private:
  PADDOCK_INLINE void converse(StreamSocket& client, const Dial& inside, const std::stop_token& stop);
  PADDOCK_INLINE StreamSocket connect(const HostPort& target, const Dial& inside, const Patience& patience);
  [[nodiscard]] PADDOCK_INLINE bool is_listed(const HostPort& target);
  [[noreturn]] PADDOCK_INLINE void refuse(const Refusal& refusal);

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
#include <paddock/backends/egress_proxy.ipp>
#endif
