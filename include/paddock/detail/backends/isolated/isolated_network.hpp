#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include <paddock/core/config.hpp>
#include <paddock/detail/backends/egress/egress_proxy.hpp>
#include <paddock/detail/backends/egress/port_forwarder.hpp>
#include <paddock/detail/backends/isolated/bubblewrap.hpp>

namespace paddock::detail {

/// The ways into and out of an isolated sandbox's network namespaces, of which each user has one. They are sockets that
/// this process makes in there, so no helper runs inside, and the namespaces need no interface but loopback.
class IsolatedNetwork {
 public:
  PADDOCK_INLINE explicit IsolatedNetwork(const EgressPlan& plan);

  /// `namespaces` must last until `disconnect`. Calls of these three never overlap.
  PADDOCK_INLINE void connect(const std::string& user, const Bubblewrap& namespaces);
  PADDOCK_INLINE void disconnect();
  PADDOCK_INLINE void close();

  [[nodiscard]] EgressProxy& proxy() { return proxy_; }
  PADDOCK_INLINE PortAddress expose(std::uint16_t port);

 private:
  /// Tries the namespace of `user`, or without one, each in turn.
  PADDOCK_INLINE Fd dial(std::uint16_t port, const std::optional<std::string>& user);

  const Network::Mode mode_;
  std::mutex mutex_;
  std::map<std::string, const Bubblewrap*> by_user_;
  EgressProxy proxy_;
  PortForwarder ports_;
  std::vector<std::jthread> acceptors_;
};

}  // namespace paddock::detail

#ifndef PADDOCK_COMPILED
#include <paddock/detail/backends/isolated/isolated_network.ipp>
#endif
