#pragma once

#include <cstdint>
#include <map>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>

#include <paddock/core/text.hpp>
#include <paddock/detail/backends/egress/relay.hpp>
#include <paddock/detail/platform/sockets.hpp>
#include <paddock/sandbox/error.hpp>
#include <paddock/sandbox/network.hpp>

namespace paddock::detail {

/// Gives ports of a sandbox addresses on this machine's 127.0.0.1. It holds nothing until the first `expose`.
/// Thread-safe.
class PortForwarder {
 public:
  explicit PortForwarder(Dial inside) : inside_(std::move(inside)) {}

  /// The same address each time. While nothing listens inside, a connection is closed at once.
  PortAddress expose(std::uint16_t port) {
    const auto forward = [this, port](StreamSocket& client, const std::stop_token& stop) {
      if (Fd inside = inside_(port)) {
        const auto server = StreamSocket::duplicate(inside.get());
        inside = Fd();
        relay_sockets(client, server, {.stop = stop});
      }
    };
    const std::lock_guard lock(mutex_);
    if (closed_) throw SandboxUnavailableError("the sandbox is closed");
    Exposed& exposed = exposed_[port];
    try {
      if (!exposed.acceptor.joinable()) {
        Fd listener = os::listen_on_loopback(0);
        exposed.outside = os::port_of(listener);
        exposed.acceptor = accept_connections(std::move(listener),
                                              [this, forward](Fd client) { connections_.start(client, forward); });
      }
    } catch (const std::system_error& error) {
      throw SandboxError(concat({"cannot expose the port ", std::to_string(port), ": ", error.what()}));
    }
    return {.host = "127.0.0.1", .port = exposed.outside};
  }

  /// Stops listening and ends every connection, as the destructor does.
  void close() {
    const std::lock_guard lock(mutex_);
    closed_ = true;
    exposed_.clear();
    connections_.close();
  }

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
