#pragma once

#include <paddock/detail/backends/egress/relay.hpp>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <utility>

#include <paddock/backends/limits.hpp>
#include <paddock/detail/platform/sockets.hpp>
#include <paddock/detail/platform/streams.hpp>
#include <paddock/sandbox/error.hpp>

namespace paddock::detail {

PADDOCK_INLINE std::jthread accept_connections(Fd listener, std::function<void(Fd)> take) {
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

PADDOCK_INLINE void relay_sockets(const StreamSocket& client, const StreamSocket& server, const Deadline& deadline,
                                  RelayFlow to_server, RelayFlow to_client) {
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

PADDOCK_INLINE bool ConnectionThreads::start(const Fd& connection, Work work) {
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

PADDOCK_INLINE void ConnectionThreads::close() {
  const std::lock_guard lock(mutex_);
  closed_ = true;
  for (Worker& worker : workers_) worker.thread.request_stop();
  workers_.clear();
}

}  // namespace paddock::detail
