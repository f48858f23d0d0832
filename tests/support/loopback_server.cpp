#include "support/loopback_server.hpp"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <sstream>
#include <system_error>

#include <paddock/core/text.hpp>
#include <paddock/detail/core/ascii.hpp>

namespace support {

namespace ascii = paddock::detail::ascii;
using paddock::detail::concat;

bool Peer::receive() {
  std::array<char, 16384> buffer{};
  const ssize_t count = ::recv(fd_, buffer.data(), buffer.size(), 0);
  if (count > 0) unread_.append(buffer.data(), static_cast<std::size_t>(count));
  return count > 0 || (count < 0 && errno == EINTR);
}

std::optional<ReceivedRequest> Peer::read_request() {
  constexpr std::string_view blank_line = "\r\n\r\n";
  while (!ascii::contains(unread_, blank_line)) {
    if (!receive()) return std::nullopt;
  }
  std::string_view head(unread_.data(), unread_.find(blank_line));
  const std::size_t body_start = head.size() + blank_line.size();
  ReceivedRequest request;
  request.method = ascii::take_until(head, " ");
  request.target = ascii::take_until(head, " ");
  ascii::take_until(head, "\n");
  while (!head.empty()) {
    const std::string name = ascii::lower(ascii::take_until(head, ":"));
    request.headers[name] = ascii::trim(ascii::take_until(head, "\n"));
  }
  const std::size_t length =
      request.headers.contains("content-length") ? std::stoul(request.headers["content-length"]) : 0;
  while (unread_.size() < body_start + length) {
    if (!receive()) return std::nullopt;
  }
  request.body = unread_.substr(body_start, length);
  unread_.erase(0, body_start + length);
  return request;
}

bool Peer::send(std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = ::send(fd_, bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (count < 0 && errno != EINTR) return false;
    if (count > 0) bytes.remove_prefix(static_cast<std::size_t>(count));
  }
  return true;
}

void Peer::respond(int status, std::string_view body, std::string_view headers) const {
  send(concat({"HTTP/1.1 ", std::to_string(status), " Scripted\r\nContent-Length: ", std::to_string(body.size()),
               "\r\n", headers, "\r\n", body}));
}

void Peer::begin_chunks(std::string_view headers) const {
  send(concat({"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n", headers, "\r\n"}));
}

bool Peer::send_chunk(std::string_view bytes) const {
  std::ostringstream chunk;
  chunk << std::hex << bytes.size() << "\r\n" << bytes << "\r\n";
  return send(chunk.str());
}

void Peer::reset_on_close() const {
  const linger at_once{.l_onoff = 1, .l_linger = 0};
  ::setsockopt(fd_, SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once);
}

void Peer::stall() const {
  pollfd entry{.fd = fd_, .events = POLLRDHUP, .revents = 0};
  while (::poll(&entry, 1, -1) < 0 && errno == EINTR) continue;
}

LoopbackServer::LoopbackServer(std::function<void(Peer&)> handler, const std::filesystem::path& unix_socket)
    : handler_(std::move(handler)),
      listener_(::socket(unix_socket.empty() ? AF_INET : AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
  const auto listen_on = [&](auto& address) {
    socklen_t size = sizeof address;
    auto* generic = reinterpret_cast<sockaddr*>(&address);
    if (::bind(listener_, generic, size) != 0 || ::listen(listener_, SOMAXCONN) != 0 ||
        ::getsockname(listener_, generic, &size) != 0) {
      throw std::system_error(errno, std::generic_category(), "cannot listen");
    }
  };
  if (unix_socket.empty()) {
    sockaddr_in address{};
    address.sin_family = AF_INET;
    address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
    listen_on(address);
    port_ = ntohs(address.sin_port);
  } else {
    sockaddr_un address{};
    address.sun_family = AF_UNIX;
    unix_socket.native().copy(address.sun_path, sizeof address.sun_path - 1);
    listen_on(address);
  }
  acceptor_ = std::jthread([this] { accept_all(); });
}

LoopbackServer::~LoopbackServer() {
  ::shutdown(listener_, SHUT_RDWR);
  acceptor_.join();
  ::close(listener_);
  const std::scoped_lock lock(mutex_);
  for (const Accepted& connection : accepted_) ::shutdown(connection.fd, SHUT_RDWR);
}

void LoopbackServer::accept_all() {
  while (true) {
    const int fd = ::accept4(listener_, nullptr, nullptr, SOCK_CLOEXEC);
    if (fd < 0 && (errno == EINTR || errno == ECONNABORTED)) continue;
    if (fd < 0) return;
    const int on = 1;
    ::setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    const std::scoped_lock lock(mutex_);
    Accepted& connection = accepted_.emplace_back(Accepted{.fd = fd});
    connection.thread = std::jthread([this, fd, &connection] {
      Peer peer(fd);
      handler_(peer);
      const std::scoped_lock closing(mutex_);
      ::close(std::exchange(connection.fd, -1));
    });
  }
}

std::size_t LoopbackServer::connections() const {
  const std::scoped_lock lock(mutex_);
  return accepted_.size();
}

std::size_t LoopbackServer::open_connections() const {
  const std::scoped_lock lock(mutex_);
  return static_cast<std::size_t>(std::ranges::count_if(accepted_, [](const Accepted& one) { return one.fd >= 0; }));
}

}  // namespace support
