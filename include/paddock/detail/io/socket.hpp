#pragma once

#include <chrono>
#include <cstddef>
#include <filesystem>
#include <span>
#include <stop_token>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <paddock/core/config.hpp>
#include <paddock/core/stop.hpp>
#include <paddock/detail/io/http/url.hpp>
#include <paddock/detail/platform/fd.hpp>
#include <paddock/detail/platform/sockets.hpp>

namespace paddock::detail {

/// How long network calls may block. Past it they throw HttpError, or CancelledError.
struct Deadline {
  using Clock = std::chrono::steady_clock;

  Clock::time_point end = Clock::time_point::max();
  Duration idle = Duration::max();  ///< The longest single wait.
  std::stop_token stop{};

  /// A copy that ends at most `time` from now.
  [[nodiscard]] PADDOCK_INLINE Deadline within(Duration time) const;
  [[nodiscard]] PADDOCK_INLINE Duration time_left() const;
};

/// A connected stream socket. It is closed on exec, and never raises SIGPIPE. One thread may send while another
/// receives.
class StreamSocket {
 public:
  [[nodiscard]] static PADDOCK_INLINE StreamSocket connect(const Url& url, const Deadline& deadline);
  [[nodiscard]] static PADDOCK_INLINE StreamSocket connect(const std::filesystem::path& path, const Deadline& deadline);
  /// Another handle on a connected socket, which stops blocking.
  [[nodiscard]] static PADDOCK_INLINE StreamSocket duplicate(int descriptor);

  /// The addresses that `connect` would try, in their usual spelling. There is at least one.
  [[nodiscard]] static PADDOCK_INLINE std::vector<std::string> addresses_of(const std::string& host,
                                                                            const Deadline& deadline);

  /// Sends all the pieces, in one system call where the kernel has room.
  PADDOCK_INLINE void send(std::span<const std::string_view> pieces, const Deadline& deadline);
  /// Tells the peer that no more will be sent.
  PADDOCK_INLINE void end_sending() const;
  /// Waits for bytes and returns their number, which is 0 once the peer has closed.
  [[nodiscard]] PADDOCK_INLINE std::size_t receive(std::span<char> buffer, const Deadline& deadline);
  /// Whether the peer has neither closed nor sent anything.
  [[nodiscard]] PADDOCK_INLINE bool quiet() const;

  [[nodiscard]] int descriptor() const { return fd_.get(); }

 private:
  explicit StreamSocket(Fd fd) : fd_(std::move(fd)) {}
  static PADDOCK_INLINE StreamSocket connect_to(const os::SocketAddress& address, const Deadline& deadline);
  PADDOCK_INLINE void wait_for(bool for_writing, const Deadline& deadline);

  Fd fd_;
};

}  // namespace paddock::detail

#ifndef PADDOCK_COMPILED
#include <paddock/detail/io/socket.ipp>
#endif
