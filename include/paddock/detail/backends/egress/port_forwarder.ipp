#pragma once

#include <paddock/detail/backends/egress/port_forwarder.hpp>

#include <system_error>

#include <paddock/core/text.hpp>
#include <paddock/detail/platform/sockets.hpp>
#include <paddock/sandbox/error.hpp>

namespace paddock::detail {

PADDOCK_INLINE PortAddress PortForwarder::expose(std::uint16_t port) {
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
      exposed.acceptor =
          accept_connections(std::move(listener), [this, forward](Fd client) { connections_.start(client, forward); });
    }
  } catch (const std::system_error& error) {
    throw SandboxError(concat({"cannot expose the port ", std::to_string(port), ": ", error.what()}));
  }
  return {.host = "127.0.0.1", .port = exposed.outside};
}

PADDOCK_INLINE void PortForwarder::close() {
  const std::lock_guard lock(mutex_);
  closed_ = true;
  exposed_.clear();
  connections_.close();
}

}  // namespace paddock::detail
