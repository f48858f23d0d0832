#pragma once

#include <paddock/detail/backends/isolated/isolated_network.hpp>

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <sys/socket.h>

#include <array>

namespace paddock::detail {

template <class Address>
bool connect_on_loopback(const Fd& socket, const Address& address) {
  const timeval patience{5, 0};  // it waits only while the server's backlog is full
  const int on = 1;
  ::setsockopt(socket.get(), SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
  ::setsockopt(socket.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  return ::connect(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0;
}

PADDOCK_INLINE IsolatedNetwork::IsolatedNetwork(const EgressPlan& plan)
    : mode_(plan.network.mode()),
      proxy_(plan),
      ports_([this](std::uint16_t port) { return dial(port, std::nullopt); }) {}

PADDOCK_INLINE void IsolatedNetwork::connect(const std::string& user, const Bubblewrap& namespaces) {
  if (mode_ == Network::Mode::allowlist) {
    Fd listener;
    run_apart([&] {
      namespaces.enter(CLONE_NEWUSER | CLONE_NEWNET);
      listener = listen_on_loopback(egress_port);
    });
    const Dial inside = [this, user](std::uint16_t port) { return dial(port, user); };
    acceptors_.push_back(accept_connections(std::move(listener),
                                            [this, inside](Fd client) { proxy_.serve(std::move(client), inside); }));
  }
  const std::lock_guard lock(mutex_);
  by_user_[user] = &namespaces;
}

PADDOCK_INLINE void IsolatedNetwork::disconnect() {
  acceptors_.clear();
  const std::lock_guard lock(mutex_);
  by_user_.clear();
}

PADDOCK_INLINE void IsolatedNetwork::close() {
  ports_.close();
  proxy_.close();
}

PADDOCK_INLINE PortAddress IsolatedNetwork::expose(std::uint16_t port) {
  return mode_ == Network::Mode::full ? PortAddress{.host = "127.0.0.1", .port = port} : ports_.expose(port);
}

PADDOCK_INLINE Fd IsolatedNetwork::dial(std::uint16_t port, const std::optional<std::string>& user) {
  // A socket stays in the namespace where it was made, so it can be connected from here, without the lock.
  std::vector<std::array<Fd, 2>> sockets;
  {
    const std::lock_guard lock(mutex_);
    for (const auto& entry : by_user_) {
      if (user && entry.first != *user) continue;
      auto& made = sockets.emplace_back();
      run_apart([&] {
        entry.second->enter(CLONE_NEWUSER | CLONE_NEWNET);
        made[0] = Fd(::socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
        made[1] = Fd(::socket(AF_INET6, SOCK_STREAM | SOCK_CLOEXEC, 0));
      });
    }
  }
  for (auto& [four, six] : sockets) {
    if (connect_on_loopback(four, sockaddr_in{AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {}}))
      return std::move(four);
    if (connect_on_loopback(six, sockaddr_in6{AF_INET6, htons(port), 0, in6addr_loopback, 0})) return std::move(six);
  }
  return {};
}

}  // namespace paddock::detail
