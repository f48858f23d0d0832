#pragma once

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <climits>
#include <condition_variable>
#include <cstddef>
#include <filesystem>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <string_view>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include <paddock/core/stop.hpp>
#include <paddock/core/text.hpp>
#include <paddock/detail/io/http/url.hpp>
#include <paddock/detail/platform/files.hpp>
#include <paddock/detail/platform/sockets.hpp>
#include <paddock/detail/platform/streams.hpp>
#include <paddock/net/error.hpp>

namespace paddock::detail {

// Times are cut to what poll accepts, about 24 days, which also keeps sums of them from overflowing.
inline constexpr Duration longest_socket_wait{INT_MAX};

/// Limits how long network calls may block. They throw HttpError when it passes, and CancelledError when stopped.
struct Deadline {
  using Clock = std::chrono::steady_clock;

  Clock::time_point end = Clock::time_point::max();
  Duration idle = Duration::max();  ///< The longest single wait.
  std::stop_token stop{};

  /// A copy that ends at most `time` from now.
  [[nodiscard]] Deadline within(Duration time) const {
    return {std::min(end, Clock::now() + std::min(time, longest_socket_wait)), idle, stop};
  }

  [[nodiscard]] Duration time_left() const {
    return std::clamp(std::chrono::ceil<Duration>(end - Clock::now()), Duration::zero(), longest_socket_wait);
  }
};

inline HttpError socket_error(HttpError::Kind kind, int code) { return {kind, std::generic_category().message(code)}; }

/// Looking up a name cannot be interrupted, so it runs on a thread that the caller may abandon.
inline std::vector<os::SocketAddress> resolve_host(const Url& url, const Deadline& deadline) {
  if (auto numeric = os::look_up_host(url.host, url.port, true); !numeric.addresses.empty()) {
    return std::move(numeric.addresses);
  }
  struct Shared {
    std::mutex mutex;
    std::condition_variable_any finished;
    std::optional<os::HostLookup> result;
  };
  const auto shared = std::make_shared<Shared>();
  std::thread([shared, host = url.host, port = url.port] {
    os::HostLookup result = os::look_up_host(host, port, false);
    const std::scoped_lock lock(shared->mutex);
    shared->result = std::move(result);
    shared->finished.notify_one();
  }).detach();

  std::unique_lock lock(shared->mutex);
  shared->finished.wait_for(lock, deadline.stop, deadline.time_left(), [&] { return shared->result.has_value(); });
  throw_if_stopped(deadline.stop);
  if (!shared->result) throw HttpError(HttpError::Kind::unreachable, "looking up the name timed out");
  if (shared->result->addresses.empty()) throw HttpError(HttpError::Kind::unreachable, shared->result->error);
  return shared->result->addresses;
}

/// A connected stream socket. It is closed on exec, and never raises SIGPIPE. One thread may send while another
/// receives.
class StreamSocket {
 public:
  [[nodiscard]] static StreamSocket connect(const Url& url, const Deadline& deadline) {
    const auto addresses = resolve_host(url, deadline);
    for (std::size_t index = 0;; ++index) {
      const bool last = index + 1 == addresses.size();
      try {
        // An address that drops packets must not use up the time for the others.
        return connect_to(addresses[index], last ? deadline : deadline.within(deadline.time_left() / 2));
      } catch (const HttpError&) {
        if (last) throw;
      }
    }
  }

  [[nodiscard]] static StreamSocket connect(const std::filesystem::path& path, const Deadline& deadline) {
    const auto address = os::local_address(path.native());
    if (!address) throw socket_error(HttpError::Kind::unreachable, ENAMETOOLONG);
    return connect_to(*address, deadline);
  }

  /// Another handle on a connected socket, which stops blocking.
  [[nodiscard]] static StreamSocket duplicate(int descriptor) {
    Fd copy = os::duplicate(descriptor);
    if (!copy || !os::set_nonblocking(copy)) throw socket_error(HttpError::Kind::broken, errno);
    return StreamSocket(std::move(copy));
  }

  /// The addresses that `connect` would try, in their usual spelling. There is at least one.
  [[nodiscard]] static std::vector<std::string> addresses_of(const std::string& host, const Deadline& deadline) {
    std::vector<std::string> addresses;
    for (const os::SocketAddress& address : resolve_host({.host = host}, deadline)) {
      auto text = os::numeric_host(address);
      if (!text) throw socket_error(HttpError::Kind::unreachable, EAFNOSUPPORT);
      addresses.push_back(*std::move(text));
    }
    return addresses;
  }

  /// Sends all the pieces, in one system call where the kernel has room.
  void send(std::span<const std::string_view> pieces, const Deadline& deadline) {
    std::size_t total = 0;
    for (const std::string_view piece : pieces) total += piece.size();
    for (std::size_t sent = 0; sent < total;) {
      throw_if_stopped(deadline.stop);
      const auto count = os::send(fd_.get(), pieces, sent);
      if (!count && errno != EAGAIN) throw socket_error(HttpError::Kind::broken, errno);
      sent += count.value_or(0);
      if (sent < total) wait_for(true, deadline);
    }
  }

  /// Tells the peer that no more will be sent.
  void end_sending() const { os::end_sending(fd_.get()); }

  /// Waits for bytes and returns their number, which is 0 once the peer has closed.
  [[nodiscard]] std::size_t receive(std::span<char> buffer, const Deadline& deadline) {
    while (true) {
      wait_for(false, deadline);
      if (const auto count = os::receive(fd_.get(), buffer)) return *count;
      if (errno != EAGAIN) throw socket_error(HttpError::Kind::broken, errno);
    }
  }

  /// Whether the peer has neither closed nor sent anything.
  [[nodiscard]] bool quiet() const { return os::is_quiet(fd_.get()); }

  [[nodiscard]] int descriptor() const { return fd_.get(); }

 private:
  explicit StreamSocket(Fd fd) : fd_(std::move(fd)) {}

  static StreamSocket connect_to(const os::SocketAddress& address, const Deadline& deadline) {
    StreamSocket socket(os::make_socket(address.family, os::Blocking::no));
    if (!socket.fd_) throw socket_error(HttpError::Kind::unreachable, errno);
    if (address.family != os::Family::local) {
      os::set_no_delay(socket.fd_);
      // A model may think for minutes, and routers forget a connection that stays silent for so long.
      constexpr int seconds_between_probes = 45;
      os::set_keep_alive(socket.fd_, seconds_between_probes);
    }
    int code = os::connect(socket.fd_, address) ? 0 : errno;
    if (code == EINPROGRESS) {
      socket.wait_for(true, deadline);
      code = os::connect_error(socket.fd_);
    }
    if (code != 0) throw socket_error(HttpError::Kind::unreachable, code);
    return socket;
  }

  void wait_for(bool for_writing, const Deadline& deadline) {
    // Shutting a socket down wakes poll, even during connect, and takes no second descriptor.
    const std::stop_callback wake(deadline.stop, [fd = fd_.get()] { os::shut_down(fd); });
    const Deadline wait = deadline.within(deadline.idle);
    for (Duration left = wait.time_left(); left > Duration::zero(); left = wait.time_left()) {
      os::PollItem entry{fd_.get(), for_writing};
      if (os::poll({&entry, 1}, static_cast<int>(left.count())) == os::Polled::failed)
        throw socket_error(HttpError::Kind::broken, errno);
      throw_if_stopped(deadline.stop);
      if (entry.ready) return;
    }
    if (wait.end == deadline.end) throw HttpError(HttpError::Kind::timeout, "timed out");
    throw HttpError(HttpError::Kind::timeout,
                    concat({"timed out after ", std::to_string(deadline.idle.count()), " ms of silence"}));
  }

  Fd fd_;
};

}  // namespace paddock::detail
