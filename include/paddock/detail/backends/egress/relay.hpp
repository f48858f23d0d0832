#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cerrno>
#include <climits>
#include <cstdint>
#include <functional>
#include <list>
#include <mutex>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>
#include <thread>
#include <utility>

#include <paddock/backends/limits.hpp>
#include <paddock/detail/io/socket.hpp>
#include <paddock/detail/platform/fd.hpp>
#include <paddock/detail/platform/sockets.hpp>
#include <paddock/detail/platform/streams.hpp>
#include <paddock/sandbox/error.hpp>

// What the egress proxy and the port forwarder share: accepting connections, and joining two.
namespace paddock::detail {

/// Connects to a port on the loopback address inside a sandbox. If nothing listens there, it gives an empty Fd or
/// throws. Many threads may call it at once.
using Dial = std::function<Fd(std::uint16_t port)>;

/// Passes each connection of `listener` to `take`, which must not block, until the thread is stopped.
inline std::jthread accept_connections(Fd listener, std::function<void(Fd)> take) {
  return std::jthread([listener = std::move(listener), take = std::move(take)](const std::stop_token& stop) {
    const std::stop_callback wake(stop, [&] { os::shut_down(listener.get()); });
    while (!stop.stop_requested()) {
      if (Fd connection = os::accept(listener)) {
        ignoring_errors([&] { take(std::move(connection)); });
      } else if (errno != EINTR && errno != ECONNABORTED) {
        sleep_for(Duration(50), stop);  // out of descriptors, most likely
      }
    }
  });
}

/// One direction of a relay.
struct RelayFlow {
  std::string unsent{};
  /// Returns the bytes to send for each piece that arrives, and is called with an empty piece at the end. If null, the
  /// data passes unchanged.
  std::function<std::string(std::string_view)> filter{};
};

/// A flow between two sockets. It reads only once it has sent all, so a slow receiver holds back the sender.
class RelayPump {
 public:
  RelayPump(int from, int to, RelayFlow flow) : from_(from), to_(to), flow_(std::move(flow)) {}

  [[nodiscard]] bool ended() const { return read_all_ && flow_.unsent.empty(); }

  [[nodiscard]] os::PollItem awaited() const {
    if (!flow_.unsent.empty()) return {to_, true};
    return {read_all_ ? -1 : from_};
  }

  /// Returns false if the sender has failed.
  bool move() {
    if (flow_.unsent.empty()) {
      std::array<char, 65536> buffer;
      const auto count = os::receive(from_, buffer);
      if (!count) return errno == EAGAIN;
      const std::string_view piece(buffer.data(), *count);
      read_all_ = piece.empty();
      flow_.unsent = flow_.filter ? flow_.filter(piece) : std::string(piece);
    }
    if (const auto sent = flow_.unsent.empty() ? std::optional<std::size_t>(0) : os::send(to_, flow_.unsent)) {
      flow_.unsent.erase(0, *sent);
    } else if (errno != EAGAIN) {
      // The receiver has gone, but what it said first, such as why it refuses an upload, must still get through.
      flow_.unsent.clear();
      read_all_ = true;
    }
    if (ended()) os::end_sending(to_);
    return true;
  }

 private:
  int from_;
  int to_;
  RelayFlow flow_;
  bool read_all_ = false;
};

/// Moves bytes both ways, and passes on the end of each direction. Returns when both have ended, either socket fails,
/// nothing has moved for `deadline.idle`, or it is stopped.
inline void relay_sockets(const StreamSocket& client, const StreamSocket& server, const Deadline& deadline,
                          RelayFlow to_server = {}, RelayFlow to_client = {}) {
  const std::stop_callback wake(deadline.stop, [&] {
    for (const StreamSocket* socket : {&client, &server}) os::shut_down(socket->descriptor());
  });
  std::array pumps{RelayPump(client.descriptor(), server.descriptor(), std::move(to_server)),
                   RelayPump(server.descriptor(), client.descriptor(), std::move(to_client))};
  const int idle_ms = deadline.idle.count() > INT_MAX ? -1 : static_cast<int>(deadline.idle.count());
  while (!deadline.stop.stop_requested() && !std::ranges::all_of(pumps, &RelayPump::ended)) {
    std::array watched{pumps[0].awaited(), pumps[1].awaited()};
    if (os::poll_through_signals(watched, idle_ms) != os::Polled::ready) return;
    for (std::size_t i = 0; i < pumps.size(); ++i) {
      if (watched[i].ready && !pumps[i].move()) return;
    }
  }
}

/// A thread for each connection, up to `limits::relayed_connections`. Thread-safe.
class ConnectionThreads {
 public:
  using Work = std::function<void(StreamSocket&, const std::stop_token&)>;

  /// Returns false if there is no room, or after `close`. What `work` throws only ends its connection.
  bool start(const Fd& connection, Work work) {
    const std::lock_guard lock(mutex_);
    workers_.remove_if([](const Worker& worker) { return worker.done || !worker.thread.joinable(); });
    if (closed_ || workers_.size() >= limits::relayed_connections) return false;
    Worker& worker = workers_.emplace_back();
    worker.thread = std::jthread([&worker, socket = StreamSocket::duplicate(connection.get()),
                                  work = std::move(work)](const std::stop_token& stop) mutable {
      ignoring_errors([&] { work(socket, stop); });
      worker.done = true;
    });
    return true;
  }

  /// Stops all the threads and joins them.
  void close() {
    const std::lock_guard lock(mutex_);
    closed_ = true;
    for (Worker& worker : workers_) worker.thread.request_stop();
    workers_.clear();
  }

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
