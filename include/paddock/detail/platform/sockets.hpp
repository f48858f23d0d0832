#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <paddock/core/config.hpp>
#include <paddock/detail/platform/fd.hpp>

// Stream sockets and addresses. Sockets are closed on exec, and sending never raises SIGPIPE. Unless its comment says
// otherwise, a function fails with false or an empty result, and errno.
namespace paddock::detail::os {

enum class Family : std::uint8_t { ipv4, ipv6, local };

/// In network order. An IPv4 address fills the first four bytes.
using IpBytes = std::array<unsigned char, 16>;

PADDOCK_INLINE std::optional<IpBytes> parse_ip(Family family, const std::string& text);
/// Returns the address in its usual text form.
PADDOCK_INLINE std::string format_ip(Family family, const IpBytes& bytes);

struct SocketAddress {
  Family family = Family::ipv4;
  std::uint32_t size = 0;
  alignas(8) std::array<char, 128> bytes{};
};

/// Empty if the path is too long.
PADDOCK_INLINE std::optional<SocketAddress> local_address(std::string_view path);
PADDOCK_INLINE SocketAddress loopback_address(Family family, std::uint16_t port);
/// The IP address as text, with its zone if it has one. Empty if it has no such form.
PADDOCK_INLINE std::optional<std::string> numeric_host(const SocketAddress& address);

struct HostLookup {
  std::vector<SocketAddress> addresses{};
  const char* error = "";  ///< The reason, if no address was found.
};

/// It blocks, unless `numeric_only` keeps it from asking a name server.
PADDOCK_INLINE HostLookup look_up_host(const std::string& host, std::uint16_t port, bool numeric_only);

enum class Blocking : std::uint8_t { no, yes };

PADDOCK_INLINE Fd make_socket(Family family, Blocking blocking);
/// Throws std::system_error.
PADDOCK_INLINE std::pair<Fd, Fd> make_socket_pair();
/// Turns off Nagle's algorithm.
PADDOCK_INLINE void set_no_delay(const Fd& socket);
PADDOCK_INLINE void set_keep_alive(const Fd& socket, int idle_seconds);
/// It bounds `connect` too.
PADDOCK_INLINE void set_send_timeout(const Fd& socket, int seconds);
PADDOCK_INLINE bool connect(const Fd& socket, const SocketAddress& address);
/// The errno with which a `connect` that did not block has ended, or 0.
PADDOCK_INLINE int connect_error(const Fd& socket);

/// Listens with the largest backlog. It may be called for a socket that listens already.
PADDOCK_INLINE bool listen(int socket);
/// A TCP socket that listens on 127.0.0.1 of the caller's network namespace. Port 0 means any that is free. It throws
/// std::system_error, as does `port_of`.
PADDOCK_INLINE Fd listen_on_loopback(std::uint16_t port);
PADDOCK_INLINE std::uint16_t port_of(const Fd& socket);
PADDOCK_INLINE Fd accept(const Fd& listener);

/// These give the number of bytes moved.
PADDOCK_INLINE std::optional<std::size_t> send(int socket, std::string_view bytes);
PADDOCK_INLINE std::optional<std::size_t> send_without_waiting(int socket, std::string_view bytes);
/// Sends the pieces in one call, except for the first `skipped` bytes.
PADDOCK_INLINE std::optional<std::size_t> send(int socket, std::span<const std::string_view> pieces,
                                               std::size_t skipped);
PADDOCK_INLINE std::optional<std::size_t> receive(int socket, std::span<char> buffer);
/// Whether the peer of a socket that does not block has neither closed nor sent anything.
PADDOCK_INLINE bool is_quiet(int socket);

PADDOCK_INLINE void end_sending(int socket);
/// Ends both directions, which wakes the threads that wait for the socket.
PADDOCK_INLINE void shut_down(int socket);

}  // namespace paddock::detail::os

#ifndef PADDOCK_COMPILED
#include <paddock/detail/platform/sockets.ipp>
#endif
