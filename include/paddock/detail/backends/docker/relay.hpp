#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

#include <paddock/backends/docker/limits.hpp>
#include <paddock/detail/backends/docker/container.hpp>
#include <paddock/detail/backends/egress/egress_proxy.hpp>
#include <paddock/detail/backends/egress/port_forwarder.hpp>
#include <paddock/detail/io/line_splitter.hpp>
#include <paddock/detail/platform/sockets.hpp>

// Connections between a sandbox's loopback address and the harness. Each travels as the standard streams of a process,
// so the sandbox needs no route, and the engine may be anywhere.
//
// The scripts copy with `dd`, since busybox's `cat` uses sendfile, which locks a pipe while it waits for a socket.
namespace paddock::detail::docker {

/// Succeeds if the image has the tools that the relay needs.
inline constexpr std::string_view relay_probe =
    R"sh(case $(busybox nc --help 2>&1) in *'-e PROG'*) command -v dd grep mkfifo sleep tee wc ;; *) false ;; esac)sh";

/// Connects a peer, on descriptors 0 and 1, to the harness, on 7, 8 and 9. The engine reports the end of a stream only
/// when the process ends, and may then drop output. So the script reports how many bytes the peer sent, and keeps
/// running until its input ends.
inline constexpr const char* bridge_script = R"sh(
exec 6<&0; echo >&9
{ tee /proc/self/fd/5 5>&1 <&6 >&8 | wc -c >&9; } &
dd bs=65536 <&7 || wait
kill 0)sh";

/// The arguments are `bridge_script` and a port.
inline constexpr const char* connect_script = R"sh(
exec 7<&0 8>&1 9>&2 >/dev/null 2>&1
for address in 127.0.0.1 ::1; do busybox nc $address "$2" -e /bin/sh -c "$1"; done)sh";

/// The arguments are `bridge_script` and the number of a waiting connection.
inline constexpr const char* accept_script = R"sh(
exec 7<&0 8>&1 9>&2 2>/dev/null </dev/shm/$2.up >/dev/shm/$2.down
eval "$1")sh";

/// The argument is the proxy's port. It prints an empty line once it listens, and then a number for each connection.
inline constexpr const char* listen_script = R"sh(
exec 9>&1; cd /dev/shm
busybox nc -ll -p "$1" -e /bin/sh -c '
  exec 6<&0 2>/dev/null; rm -f $$.*; mkfifo $$.up $$.down || exit
  echo $$ >&9
  dd bs=65536 <&6 >$$.up &
  dd bs=65536 <$$.down; kill $!; rm $$.*' &
until grep -qs "$(printf ':%04X 0*:0000 0A' "$1")" /proc/net/tcp /proc/net/tcp6; do kill -0 $! || exit; sleep 0.01; done
echo; wait)sh";

/// Moves the bytes of one connection between `bridge_script` and a socket.
class StreamBridge {
 public:
  /// The script cannot close one direction alone. So once the socket has ended, the peer has `grace` for each further
  /// piece of its answer.
  StreamBridge(Channel channel, Duration grace) : channel_(std::move(channel)), grace_(grace) {}

  /// Returns whether the script has reached its peer.
  bool await_start(Duration time_limit) {
    const auto piece = channel_.read(time_limit);
    if (piece) (piece->is_error ? count_ : early_) = piece->bytes;
    return piece.has_value();
  }

  void run(StreamSocket& socket, const std::stop_token& stop) {
    const std::stop_callback hang_up(stop, [&] { channel_.hang_up(); });
    const std::jthread sender([&](const std::stop_token& cancelled) {
      const std::stop_callback wake(cancelled, [&] {
        answered_.request_stop();
        channel_.hang_up();
      });
      ignoring_errors([&] { send_from(socket, cancelled); });
      channel_.end_sending();
    });
    for (std::optional piece = Piece{.bytes = early_}; piece; piece = channel_.read()) {
      if (piece->is_error) {
        count_ += piece->bytes;
      } else {
        delivering_ = true;
        socket.send(std::array{piece->bytes}, {.stop = stop});
        delivered_ += piece->bytes.size();
        delivering_ = false;
      }
      if (!count_.ends_with('\n') || ascii::number<std::uint64_t>(ascii::trim(count_)) != delivered_.load()) continue;
      socket.end_sending();
      answered_.request_stop();
    }
  }

 private:
  void send_from(StreamSocket& socket, const std::stop_token& stop) {
    std::string buffer(64 * limits::kib, '\0');
    while (const std::size_t count = socket.receive(buffer, {.stop = stop})) {
      if (!channel_.send({buffer.data(), count})) return;
    }
    if (grace_ == Duration::zero()) return;
    for (auto seen = delivered_.load(); sleep_for(grace_, answered_.get_token()); seen = delivered_) {
      if (seen == delivered_ && !delivering_) return;
    }
  }

  Channel channel_;
  const Duration grace_;
  std::string early_;
  std::string count_;
  std::atomic<std::uint64_t> delivered_ = 0;
  std::atomic<bool> delivering_ = false;
  std::stop_source answered_;
};

/// A container that shares only its network with the commands, so they cannot see it, stop it or use up its limits.
/// Thread-safe.
class Relay {
 public:
  Relay(std::shared_ptr<const Engine> engine, const ContainerSpec& spec, const EgressPlan& egress)
      : container_(std::move(engine), spec), proxy_(egress, make_dial()), forwarder_(make_dial()) {
    if (egress.network.mode() != Network::Mode::allowlist) return;
    listener_ = std::jthread([this, connections = listen()](const std::stop_token& stop) mutable {
      // A flood of connections can end the listener, by leaving it no room for a process.
      for (accept_connections(connections, stop); sleep_for(std::chrono::seconds(1), stop);) {
        ignoring_errors([&] {
          Channel again = listen();
          accept_connections(again, stop);
        });
      }
    });
  }

  Relay(const Relay&) = delete;
  Relay& operator=(const Relay&) = delete;
  ~Relay() { close(); }

  [[nodiscard]] EgressProxy& proxy() { return proxy_; }
  [[nodiscard]] PortForwarder& forwarder() { return forwarder_; }

  void close() {
    listener_.request_stop();
    ignoring_errors([&] { container_.remove(); });
    listener_ = {};
    forwarder_.close();
    proxy_.close();
    outbound_.close();
    inbound_.close();
  }

 private:
  [[nodiscard]] Channel start_bridge(const char* script, std::uint64_t number) const {
    const std::vector<std::string> argv{"/bin/sh", "-c", script, "sh", bridge_script, std::to_string(number)};
    return container_.exec({.argv = argv}).channel;
  }

  Dial make_dial() {
    return [this](std::uint16_t port) {
      const auto bridge =
          std::make_shared<StreamBridge>(start_bridge(connect_script, port), limits::docker_half_close_time);
      if (!bridge->await_start(container_.engine().idle_timeout())) return Fd();
      auto [near, far] = os::make_socket_pair();
      const auto run = [bridge](StreamSocket& socket, const std::stop_token& stop) { bridge->run(socket, stop); };
      return inbound_.start(far, run) ? std::move(near) : Fd();
    };
  }

  [[nodiscard]] Channel listen() const {
    const ExecSpec spec{.argv = {"/bin/sh", "-c", listen_script, "sh", std::to_string(egress_port)}, .input = false};
    Channel connections = container_.exec(spec).channel;
    const auto first = connections.read(container_.engine().idle_timeout());
    if (first && first->bytes.starts_with('\n')) return connections;
    throw SandboxUnavailableError("the Docker sandbox's relay cannot listen: " +
                                  printable(abridge(first ? first->bytes : "it has ended", 300)));
  }

  void accept_connections(Channel& connections, const std::stop_token& stop) {
    const std::stop_callback hang_up(stop, [&] { connections.hang_up(); });
    const auto take = [&](std::string_view line) {
      if (const auto connection = ascii::number<std::uint64_t>(line))
        ignoring_errors([&] { accept(*connection, stop); });
    };
    LineSplitter lines(limits::kib);
    while (const auto piece = connections.read()) {
      if (!piece->is_error) lines.feed(piece->bytes, take);
    }
  }

  /// While too many are open, further connections wait.
  void accept(std::uint64_t connection, const std::stop_token& stop) {
    auto [near, far] = os::make_socket_pair();
    const auto run_bridge = [this, connection](StreamSocket& socket, const std::stop_token& cancelled) {
      StreamBridge(start_bridge(accept_script, connection), Duration::zero()).run(socket, cancelled);
    };
    while (!outbound_.start(far, run_bridge)) {
      if (!sleep_for(std::chrono::milliseconds(50), stop)) return;
    }
    proxy_.serve(std::move(near));
  }

  Container container_;
  ConnectionThreads inbound_;
  ConnectionThreads outbound_;
  EgressProxy proxy_;
  PortForwarder forwarder_;
  std::jthread listener_;
};

}  // namespace paddock::detail::docker
