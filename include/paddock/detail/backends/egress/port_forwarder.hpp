#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <thread>
#include <utility>

#include <paddock/core/config.hpp>
#include <paddock/detail/backends/egress/relay.hpp>
#include <paddock/sandbox/network.hpp>

namespace paddock::detail {

/// Gives ports of a sandbox addresses on this machine's 127.0.0.1. It holds nothing until the first `expose`.
/// Thread-safe.
class PortForwarder {
 public:
  explicit PortForwarder(Dial inside) : inside_(std::move(inside)) {}

  /// The same address each time. While nothing listens inside, a connection is closed at once.
  PADDOCK_INLINE PortAddress expose(std::uint16_t port);

  /// Stops listening and ends every connection, as the destructor does.
  PADDOCK_INLINE void close();

 private:
  struct Exposed {
    std::uint16_t outside = 0;
    std::jthread acceptor{};
  };

  const Dial inside_;
  ConnectionThreads connections_;
  std::mutex mutex_;
  bool closed_ = false;
  std::map<std::uint16_t, Exposed> exposed_;
};

}  // namespace paddock::detail

#ifndef PADDOCK_COMPILED
#include <paddock/detail/backends/egress/port_forwarder.ipp>
#endif
