#pragma once

#include <paddock/detail/platform/sockets.hpp>

#include <arpa/inet.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <cstring>
#include <memory>

namespace paddock::detail::os {

static_assert(sizeof(sockaddr_storage) <= sizeof(SocketAddress::bytes));

inline int system_family(Family family) {
  constexpr std::array families{AF_INET, AF_INET6, AF_UNIX};
  return families[static_cast<std::size_t>(family)];
}

inline SocketAddress copy_address(Family family, const void* bytes, std::uint32_t size) {
  SocketAddress address{family, size};
  std::memcpy(address.bytes.data(), bytes, size);
  return address;
}

inline const sockaddr* system_address(const SocketAddress& address) {
  return reinterpret_cast<const sockaddr*>(address.bytes.data());
}

template <class Value>
void set_option(const Fd& socket, int level, int option, const Value& value) {
  ::setsockopt(socket.get(), level, option, &value, sizeof value);
}

PADDOCK_INLINE std::optional<IpBytes> parse_ip(Family family, const std::string& text) {
  IpBytes bytes{};
  return ::inet_pton(system_family(family), text.c_str(), bytes.data()) == 1 ? std::optional(bytes) : std::nullopt;
}

PADDOCK_INLINE std::string format_ip(Family family, const IpBytes& bytes) {
  std::array<char, INET6_ADDRSTRLEN> text{};
  ::inet_ntop(system_family(family), bytes.data(), text.data(), text.size());
  return text.data();
}

PADDOCK_INLINE std::optional<SocketAddress> local_address(std::string_view path) {
  sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
  if (path.size() >= sizeof address.sun_path) return std::nullopt;
  path.copy(static_cast<char*>(address.sun_path), path.size());
  return copy_address(Family::local, &address, sizeof address);
}

PADDOCK_INLINE SocketAddress loopback_address(Family family, std::uint16_t port) {
  const sockaddr_in four{AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {}};
  const sockaddr_in6 six{AF_INET6, htons(port), 0, in6addr_loopback, 0};
  return family == Family::ipv4 ? copy_address(family, &four, sizeof four) : copy_address(family, &six, sizeof six);
}

PADDOCK_INLINE std::optional<std::string> numeric_host(const SocketAddress& address) {
  std::array<char, NI_MAXHOST> text{};
  if (::getnameinfo(system_address(address), address.size, text.data(), text.size(), nullptr, 0, NI_NUMERICHOST) != 0) {
    return std::nullopt;
  }
  return text.data();
}

PADDOCK_INLINE HostLookup look_up_host(const std::string& host, std::uint16_t port, bool numeric_only) {
  addrinfo hints{};
  hints.ai_flags = AI_NUMERICSERV | (numeric_only ? AI_NUMERICHOST : 0);
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* list = nullptr;
  const int status = ::getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &list);
  if (status != 0) return {.error = ::gai_strerror(status)};
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(list, ::freeaddrinfo);
  HostLookup found;
  for (; list != nullptr; list = list->ai_next) {
    const Family family = list->ai_family == AF_INET ? Family::ipv4 : Family::ipv6;
    found.addresses.push_back(copy_address(family, list->ai_addr, list->ai_addrlen));
  }
  return found;
}

PADDOCK_INLINE Fd make_socket(Family family, Blocking blocking) {
  const int type = SOCK_STREAM | SOCK_CLOEXEC | (blocking == Blocking::no ? int{SOCK_NONBLOCK} : 0);
  return Fd(::socket(system_family(family), type, 0));
}

PADDOCK_INLINE std::pair<Fd, Fd> make_socket_pair() {
  std::array<int, 2> ends{};
  os_check(::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()), "cannot make a pair of sockets");
  return {Fd(ends[0]), Fd(ends[1])};
}

PADDOCK_INLINE void set_no_delay(const Fd& socket) { set_option(socket, IPPROTO_TCP, TCP_NODELAY, 1); }

PADDOCK_INLINE void set_keep_alive(const Fd& socket, int idle_seconds) {
  set_option(socket, SOL_SOCKET, SO_KEEPALIVE, 1);
  set_option(socket, IPPROTO_TCP, TCP_KEEPIDLE, idle_seconds);
}

PADDOCK_INLINE void set_send_timeout(const Fd& socket, int seconds) {
  set_option(socket, SOL_SOCKET, SO_SNDTIMEO, timeval{seconds, 0});
}

PADDOCK_INLINE bool connect(const Fd& socket, const SocketAddress& address) {
  return ::connect(socket.get(), system_address(address), address.size) == 0;
}

PADDOCK_INLINE int connect_error(const Fd& socket) {
  int code = EINPROGRESS;
  socklen_t size = sizeof code;
  ::getsockopt(socket.get(), SOL_SOCKET, SO_ERROR, &code, &size);
  return code;
}

PADDOCK_INLINE bool listen(int socket) { return ::listen(socket, SOMAXCONN) == 0; }

PADDOCK_INLINE Fd listen_on_loopback(std::uint16_t port) {
  constexpr std::string_view what = "cannot listen on the loopback address";
  Fd listener = os_check(make_socket(Family::ipv4, Blocking::yes), what);
  set_no_delay(listener);  // its connections inherit this
  const SocketAddress address = loopback_address(Family::ipv4, port);
  os_require(::bind(listener.get(), system_address(address), address.size) == 0 && listen(listener.get()), what);
  return listener;
}

PADDOCK_INLINE std::uint16_t port_of(const Fd& socket) {
  sockaddr_in address{};
  socklen_t size = sizeof address;
  os_check(::getsockname(socket.get(), reinterpret_cast<sockaddr*>(&address), &size), "cannot examine a socket");
  return ntohs(address.sin_port);
}

PADDOCK_INLINE Fd accept(const Fd& listener) { return Fd(::accept4(listener.get(), nullptr, nullptr, SOCK_CLOEXEC)); }

PADDOCK_INLINE std::optional<std::size_t> send(int socket, std::string_view bytes) {
  return count_or_failure(::send(socket, bytes.data(), bytes.size(), MSG_NOSIGNAL));
}

PADDOCK_INLINE std::optional<std::size_t> send_without_waiting(int socket, std::string_view bytes) {
  return count_or_failure(::send(socket, bytes.data(), bytes.size(), MSG_NOSIGNAL | MSG_DONTWAIT));
}

PADDOCK_INLINE std::optional<std::size_t> send(int socket, std::span<const std::string_view> pieces,
                                               std::size_t skipped) {
  std::vector<iovec> vectors;
  vectors.reserve(pieces.size());
  for (const std::string_view piece : pieces) {
    if (piece.size() > skipped) vectors.push_back({const_cast<char*>(piece.data()) + skipped, piece.size() - skipped});
    skipped -= std::min(skipped, piece.size());
  }
  msghdr message{};
  message.msg_iov = vectors.data();
  message.msg_iovlen = std::min<std::size_t>(vectors.size(), IOV_MAX);
  return count_or_failure(::sendmsg(socket, &message, MSG_NOSIGNAL));
}

PADDOCK_INLINE std::optional<std::size_t> receive(int socket, std::span<char> buffer) {
  return count_or_failure(::recv(socket, buffer.data(), buffer.size(), 0));
}

PADDOCK_INLINE bool is_quiet(int socket) {
  char byte = 0;
  return ::recv(socket, &byte, 1, MSG_PEEK) < 0 && errno == EAGAIN;
}

PADDOCK_INLINE void end_sending(int socket) { ::shutdown(socket, SHUT_WR); }

PADDOCK_INLINE void shut_down(int socket) { ::shutdown(socket, SHUT_RDWR); }

}  // namespace paddock::detail::os
