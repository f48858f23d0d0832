#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include <paddock/detail/backends/egress/egress_proxy.hpp>
#include <paddock/detail/backends/egress/port_forwarder.hpp>
#include <paddock/detail/backends/isolated/bubblewrap.hpp>
#include <paddock/detail/platform/sockets.hpp>

namespace paddock::detail {

inline bool connect_on_loopback(const Fd& socket, os::Family family, std::uint16_t port) {
  os::set_send_timeout(socket, 5);  // it waits only while the server's backlog is full
  os::set_no_delay(socket);
  return os::connect(socket, os::loopback_address(family, port));
}

/// Carries connections into and out of an isolated sandbox's network namespaces, one for each user. This process
/// creates the sockets inside them, so no helper runs inside, and the namespaces need no interface but loopback.
class IsolatedNetwork {
 public:
  explicit IsolatedNetwork(const EgressPlan& plan)
      : mode_(plan.network.mode()),
        proxy_(plan),
        ports_([this](std::uint16_t port) { return dial(port, std::nullopt); }) {}

  /// `namespaces` must last until `disconnect`. Calls to `connect`, `disconnect` and `close` must not overlap.
  void connect(const std::string& user, const Bubblewrap& namespaces) {
    if (mode_ == Network::Mode::allowlist) {
      Fd listener;
      run_in_child([&] {
        namespaces.enter(Namespaces::user | Namespaces::network);
        listener = os::listen_on_loopback(egress_port);
      });
      const Dial inside = [this, user](std::uint16_t port) { return dial(port, user); };
      acceptors_.push_back(accept_connections(std::move(listener),
                                              [this, inside](Fd client) { proxy_.serve(std::move(client), inside); }));
    }
    const std::lock_guard lock(mutex_);
    by_user_[user] = &namespaces;
  }

  void disconnect() {
    acceptors_.clear();
    const std::lock_guard lock(mutex_);
    by_user_.clear();
  }

  void close() {
    ports_.close();
    proxy_.close();
  }

  [[nodiscard]] EgressProxy& proxy() { return proxy_; }

  PortAddress expose(std::uint16_t port) {
    return mode_ == Network::Mode::full ? PortAddress{.host = "127.0.0.1", .port = port} : ports_.expose(port);
  }

 private:
  /// Tries the namespace of `user`, or without one, each in turn.
  Fd dial(std::uint16_t port, const std::optional<std::string>& user) {
    // A socket stays in the namespace where it was made, so it can be connected from here, without the lock.
    std::vector<std::array<Fd, 2>> sockets;
    {
      const std::lock_guard lock(mutex_);
      for (const auto& entry : by_user_) {
        if (user && entry.first != *user) continue;
        auto& made = sockets.emplace_back();
        run_in_child([&] {
          entry.second->enter(Namespaces::user | Namespaces::network);
          made[0] = os::make_socket(os::Family::ipv4, os::Blocking::yes);
          made[1] = os::make_socket(os::Family::ipv6, os::Blocking::yes);
        });
      }
    }
    for (auto& [four, six] : sockets) {
      if (connect_on_loopback(four, os::Family::ipv4, port)) return std::move(four);
      if (connect_on_loopback(six, os::Family::ipv6, port)) return std::move(six);
    }
    return {};
  }

  const Network::Mode mode_;
  std::mutex mutex_;
  std::map<std::string, const Bubblewrap*> by_user_;
  EgressProxy proxy_;
  PortForwarder ports_;
  std::vector<std::jthread> acceptors_;
};

}  // namespace paddock::detail
