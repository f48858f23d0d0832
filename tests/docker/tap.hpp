#pragma once

#include <sys/socket.h>
#include <sys/un.h>

#include <array>
#include <atomic>
#include <functional>
#include <list>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include <paddock/detail/core/ascii.hpp>
#include <paddock/detail/platform/fd.hpp>

#include "support/docker_engine.hpp"
#include "support/loopback_server.hpp"

namespace harness {

/// Passes connections on to the engine, and keeps what the client sends.
class Tap {
  using Fd = pd::detail::Fd;

 public:
  Tap() : listener_(unix_socket(folder_ / "s", ::bind)) {
    ::listen(listener_.get(), SOMAXCONN);
    acceptor_ = std::jthread([this] {
      while (Fd client{::accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC)}) {
        Link& link = links_.emplace_back(std::move(client), unix_socket(support::docker_engine().socket(), ::connect));
        link.up = std::jthread([this, &link] { link.sent = forward(link.client, link.engine); });
        link.down = std::jthread([this, &link] { forward(link.engine, link.client); });
      }
    });
  }
  Tap(const Tap&) = delete;
  Tap& operator=(const Tap&) = delete;
  ~Tap() { finish(); }

  [[nodiscard]] pd::DockerOptions options() const {
    auto options = support::docker_engine().options();
    options.host = "unix://" + (folder_ / "s").native();
    return options;
  }

  /// Accepts the next request to start a process, and refuses it in the output, as an engine may. The process is never
  /// started.
  void refuse_next_start() { refuses_ = true; }
  [[nodiscard]] bool has_refused() const { return !refuses_; }

  /// Calls `action` before the engine hears the next request to create a container. Set it only once.
  void before_next_container(std::function<void()> action) {
    before_container_ = std::move(action);
    awaits_container_ = true;
  }

  /// All requests so far. A chunked body is left out. It ends the tap.
  std::vector<support::ReceivedRequest> requests() {
    finish();
    std::vector<support::ReceivedRequest> all;
    for (const Link& link : links_) {
      for (std::string_view rest = link.sent; !rest.empty();) {
        if (all.emplace_back(take_request(rest)).headers.contains("upgrade")) break;
      }
    }
    return all;
  }

 private:
  struct Link {
    Link(Fd from, Fd to) : client(std::move(from)), engine(std::move(to)) {}
    Fd client;
    Fd engine;
    std::string sent;
    std::jthread up;
    std::jthread down;
  };

  static Fd unix_socket(const std::string& path, int (*join)(int, const sockaddr*, socklen_t)) {
    Fd socket(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
    sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
    path.copy(address.sun_path, sizeof address.sun_path - 1);
    pd::detail::os_check(join(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address), path);
    return socket;
  }

  static void send(const Fd& to, std::string_view bytes) { ::send(to.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL); }

  std::string forward(const Fd& from, const Fd& to) {
    std::string all;
    std::array<char, 65536> buffer{};
    for (ssize_t count = 0; (count = ::read(from.get(), buffer.data(), buffer.size())) > 0;) {
      const std::string_view bytes(buffer.data(), static_cast<std::size_t>(count));
      all += bytes;
      if (bytes.starts_with("POST /v1.41/exec/") && refuses_.exchange(false)) {
        const std::string reason = "Container 0a is paused, unpause the container before exec\r\n";
        send(from, "HTTP/1.1 101 UPGRADED\r\nConnection: Upgrade\r\nUpgrade: tcp\r\n\r\n" +
                       std::string("\1\0\0\0\0\0\0", 7) + static_cast<char>(reason.size()) + reason);
        break;
      }
      if (bytes.starts_with("POST /v1.41/containers/create") && awaits_container_.exchange(false)) before_container_();
      send(to, bytes);
    }
    ::shutdown(to.get(), SHUT_WR);
    return all;
  }

  static support::ReceivedRequest take_request(std::string_view& rest) {
    namespace ascii = pd::detail::ascii;
    const auto line = [&] { return ascii::trim(ascii::take_until(rest, "\n")); };
    support::ReceivedRequest request;
    std::string_view first = line();
    request.method = ascii::take_until(first, " ");
    request.target = ascii::take_until(first, " ");
    for (auto header = line(); !header.empty(); header = line()) {
      const std::string name = ascii::lower(ascii::take_until(header, ":"));
      request.headers[name] = ascii::trim(header);
    }
    if (!request.headers.contains("transfer-encoding")) {
      request.body = rest.substr(0, ascii::number<std::size_t>(request.headers["content-length"]).value_or(0));
      rest.remove_prefix(request.body.size());
      return request;
    }
    for (std::size_t size = 1; size > 0; rest.remove_prefix(size + 2))
      size = std::stoul(std::string(line()), nullptr, 16);
    return request;
  }

  void finish() {
    ::shutdown(listener_.get(), SHUT_RDWR);
    acceptor_ = {};
    for (Link& link : links_) {
      for (const Fd* socket : {&link.client, &link.engine}) ::shutdown(socket->get(), SHUT_RDWR);
      link.up = {};
      link.down = {};
    }
  }

  support::TempDir folder_;
  Fd listener_;
  std::atomic<bool> refuses_ = false;
  std::function<void()> before_container_;
  std::atomic<bool> awaits_container_ = false;
  std::list<Link> links_;
  std::jthread acceptor_;
};

}  // namespace harness
