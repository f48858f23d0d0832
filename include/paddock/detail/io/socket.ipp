#pragma once

#include <paddock/detail/io/socket.hpp>

#include <fcntl.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <system_error>
#include <thread>
#include <vector>

#include <paddock/core/text.hpp>
#include <paddock/net/error.hpp>

namespace paddock::detail {

inline HttpError socket_error(HttpError::Kind kind, int code) { return {kind, std::generic_category().message(code)}; }

struct ResolvedHost {
  int status = 0;
  std::shared_ptr<addrinfo> addresses{};
};

inline ResolvedHost look_up_host(const std::string& host, std::uint16_t port, int flags) {
  addrinfo hints{};
  hints.ai_flags = flags | AI_NUMERICSERV;
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* list = nullptr;
  const int status = ::getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &list);
  if (status != 0) return {.status = status};
  return {.addresses = {list, ::freeaddrinfo}};
}

/// Looking up a name cannot be interrupted, so it runs on a thread that the caller may abandon.
inline std::shared_ptr<addrinfo> resolve_host(const Url& url, const Patience& patience) {
  if (auto numeric = look_up_host(url.host, url.port, AI_NUMERICHOST); numeric.addresses) return numeric.addresses;
  struct Shared {
    std::mutex mutex;
    std::condition_variable_any finished;
    std::optional<ResolvedHost> result;
  };
  const auto shared = std::make_shared<Shared>();
  std::thread([shared, host = url.host, port = url.port] {
    ResolvedHost result = look_up_host(host, port, 0);
    const std::scoped_lock lock(shared->mutex);
    shared->result = std::move(result);
    shared->finished.notify_one();
  }).detach();

  std::unique_lock lock(shared->mutex);
  shared->finished.wait_for(lock, patience.stop, patience.time_left(), [&] { return shared->result.has_value(); });
  throw_if_stopped(patience.stop);
  if (!shared->result) throw HttpError(HttpError::Kind::unreachable, "looking up the name timed out");
  if (!shared->result->addresses) throw HttpError(HttpError::Kind::unreachable, ::gai_strerror(shared->result->status));
  return shared->result->addresses;
}

// Times are cut to what poll accepts, about 24 days, which also keeps sums of them from overflowing.
inline constexpr Duration longest_socket_wait{INT_MAX};

PADDOCK_INLINE Patience Patience::within(Duration time) const {
  return {std::min(deadline, Clock::now() + std::min(time, longest_socket_wait)), idle, stop};
}

PADDOCK_INLINE Duration Patience::time_left() const {
  return std::clamp(std::chrono::ceil<Duration>(deadline - Clock::now()), Duration::zero(), longest_socket_wait);
}

PADDOCK_INLINE StreamSocket::StreamSocket(int family)
    : fd_(::socket(family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)) {
  if (fd_ < 0) throw socket_error(HttpError::Kind::unreachable, errno);
  if (family == AF_UNIX) return;
  const auto set = [&](int level, int option, int value) { ::setsockopt(fd_, level, option, &value, sizeof value); };
  set(IPPROTO_TCP, TCP_NODELAY, 1);
  // A model may think for minutes, and routers forget a connection that stays silent for so long.
  constexpr int seconds_between_probes = 45;
  set(SOL_SOCKET, SO_KEEPALIVE, 1);
  set(IPPROTO_TCP, TCP_KEEPIDLE, seconds_between_probes);
}

PADDOCK_INLINE StreamSocket::~StreamSocket() {
  if (fd_ >= 0) ::close(fd_);
}

PADDOCK_INLINE StreamSocket StreamSocket::connect(const Url& url, const Patience& patience) {
  const auto addresses = resolve_host(url, patience);
  for (const addrinfo* address = addresses.get();; address = address->ai_next) {
    const bool last = address->ai_next == nullptr;
    try {
      // An address that swallows packets must leave time for the others.
      StreamSocket socket(address->ai_family);
      socket.connect_to(address->ai_addr, address->ai_addrlen,
                        last ? patience : patience.within(patience.time_left() / 2));
      return socket;
    } catch (const HttpError&) {
      if (last) throw;
    }
  }
}

PADDOCK_INLINE StreamSocket StreamSocket::connect(const std::filesystem::path& path, const Patience& patience) {
  sockaddr_un address{};
  address.sun_family = AF_UNIX;
  if (path.native().size() >= sizeof address.sun_path) throw socket_error(HttpError::Kind::unreachable, ENAMETOOLONG);
  path.native().copy(address.sun_path, path.native().size());
  StreamSocket socket(AF_UNIX);
  socket.connect_to(&address, sizeof address, patience);
  return socket;
}

PADDOCK_INLINE StreamSocket StreamSocket::duplicate(int descriptor) {
  StreamSocket socket;
  socket.fd_ = ::fcntl(descriptor, F_DUPFD_CLOEXEC, 0);
  if (socket.fd_ < 0 || ::fcntl(socket.fd_, F_SETFL, O_NONBLOCK) != 0)
    throw socket_error(HttpError::Kind::broken, errno);
  return socket;
}

PADDOCK_INLINE std::vector<std::string> StreamSocket::addresses_of(const std::string& host, const Patience& patience) {
  const auto found = resolve_host({.host = host}, patience);
  std::vector<std::string> addresses;
  for (const addrinfo* address = found.get(); address != nullptr; address = address->ai_next) {
    std::array<char, NI_MAXHOST> text{};
    const int status =
        ::getnameinfo(address->ai_addr, address->ai_addrlen, text.data(), text.size(), nullptr, 0, NI_NUMERICHOST);
    if (status != 0) throw HttpError(HttpError::Kind::unreachable, ::gai_strerror(status));
    addresses.emplace_back(text.data());
  }
  return addresses;
}

PADDOCK_INLINE void StreamSocket::connect_to(const void* address, std::size_t size, const Patience& patience) {
  if (::connect(fd_, static_cast<const sockaddr*>(address), static_cast<socklen_t>(size)) == 0) return;
  int code = errno;
  if (code == EINPROGRESS) {
    wait_for(POLLOUT, patience);
    socklen_t length = sizeof code;
    ::getsockopt(fd_, SOL_SOCKET, SO_ERROR, &code, &length);
  }
  if (code != 0) throw socket_error(HttpError::Kind::unreachable, code);
}

PADDOCK_INLINE void StreamSocket::wait_for(short events, const Patience& patience) {
  // Shutting a socket down wakes poll, even during connect, and takes no second descriptor.
  const std::stop_callback wake(patience.stop, [fd = fd_] { ::shutdown(fd, SHUT_RDWR); });
  const Patience wait = patience.within(patience.idle);
  for (Duration left = wait.time_left(); left > Duration::zero(); left = wait.time_left()) {
    pollfd entry{.fd = fd_, .events = events, .revents = 0};
    const int ready = ::poll(&entry, 1, static_cast<int>(left.count()));
    if (ready < 0 && errno != EINTR) throw socket_error(HttpError::Kind::broken, errno);
    throw_if_stopped(patience.stop);
    if (ready > 0) return;
  }
  if (wait.deadline == patience.deadline) throw HttpError(HttpError::Kind::timeout, "timed out");
  throw HttpError(HttpError::Kind::timeout,
                  concat({"timed out after ", std::to_string(patience.idle.count()), " ms of silence"}));
}

PADDOCK_INLINE void StreamSocket::send(std::span<const std::string_view> pieces, const Patience& patience) {
  std::vector<iovec> vectors;
  vectors.reserve(pieces.size());
  for (const std::string_view piece : pieces) {
    if (!piece.empty()) vectors.push_back({const_cast<char*>(piece.data()), piece.size()});
  }
  for (std::span<iovec> rest = vectors; !rest.empty();) {
    throw_if_stopped(patience.stop);
    msghdr message{};
    message.msg_iov = rest.data();
    message.msg_iovlen = std::min<std::size_t>(rest.size(), IOV_MAX);
    const ssize_t count = ::sendmsg(fd_, &message, MSG_NOSIGNAL);
    if (count < 0 && errno != EAGAIN) throw socket_error(HttpError::Kind::broken, errno);
    auto sent = static_cast<std::size_t>(std::max<ssize_t>(count, 0));
    for (; !rest.empty() && sent >= rest.front().iov_len; rest = rest.subspan(1)) sent -= rest.front().iov_len;
    if (rest.empty()) break;
    rest.front() = {static_cast<char*>(rest.front().iov_base) + sent, rest.front().iov_len - sent};
    wait_for(POLLOUT, patience);
  }
}

PADDOCK_INLINE void StreamSocket::end_sending() const { ::shutdown(fd_, SHUT_WR); }

PADDOCK_INLINE std::size_t StreamSocket::receive(std::span<char> buffer, const Patience& patience) {
  while (true) {
    wait_for(POLLIN, patience);
    const ssize_t count = ::recv(fd_, buffer.data(), buffer.size(), 0);
    if (count >= 0) return static_cast<std::size_t>(count);
    if (errno != EAGAIN) throw socket_error(HttpError::Kind::broken, errno);
  }
}

PADDOCK_INLINE bool StreamSocket::quiet() const {
  char byte = 0;
  return ::recv(fd_, &byte, 1, MSG_PEEK) < 0 && errno == EAGAIN;
}

}  // namespace paddock::detail
