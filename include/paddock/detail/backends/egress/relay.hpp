#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <list>
#include <mutex>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>
#include <thread>

#include <paddock/core/config.hpp>
#include <paddock/detail/io/socket.hpp>
#include <paddock/detail/platform/fd.hpp>

// What the egress proxy and the port forwarder share: accepting connections, and joining two.
namespace paddock::detail {

/// Connects to a port on the loopback address inside a sandbox. If nothing listens there, it gives an empty Fd or
/// throws. Many threads may call it at once.
using Dial = std::function<Fd(std::uint16_t port)>;

/// Gives each connection of `listener` to `take`, which must not block, until the thread is stopped.
PADDOCK_INLINE std::jthread accept_connections(Fd listener, std::function<void(Fd)> take);

/// One direction of a relay.
struct RelayFlow {
  std::string unsent{};
  /// Gives what to send for each piece that arrives, and for an empty one at the end. Null passes all as it is.
  std::function<std::string(std::string_view)> filter{};
};

/// Moves bytes both ways, and passes on the end of each direction. Returns when both have ended, either socket fails,
/// nothing has moved for `deadline.idle`, or it is stopped.
PADDOCK_INLINE void relay_sockets(const StreamSocket& client, const StreamSocket& server, const Deadline& deadline,
                                  RelayFlow to_server = {}, RelayFlow to_client = {});

/// A thread for each connection, up to `limits::relayed_connections`. Thread-safe.
class ConnectionThreads {
 public:
  using Work = std::function<void(StreamSocket&, const std::stop_token&)>;

  /// Returns false if there is no room, or after `close`. What `work` throws only ends its connection.
  PADDOCK_INLINE bool start(const Fd& connection, Work work);

  /// Stops them all, and waits.
  PADDOCK_INLINE void close();

 private:
  struct Worker {
    std::atomic<bool> done = false;
    std::jthread thread{};
  };

  std::mutex mutex_;
  bool closed_ = false;
  std::list<Worker> workers_;
};

}  // namespace paddock::detail

#ifndef PADDOCK_COMPILED
#include <paddock/detail/backends/egress/relay.ipp>
#endif
