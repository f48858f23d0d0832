#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <list>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <thread>

#include <nlohmann/json.hpp>

namespace support {

struct ReceivedRequest {
  std::string method{};
  std::string target{};
  std::map<std::string, std::string> headers{};  ///< By lower-case name.
  std::string body{};

  [[nodiscard]] nlohmann::json json() const { return nlohmann::json::parse(body); }
};

/// The server's end of one connection. It deals in raw bytes, so that a test can break every rule of HTTP.
class Peer {
 public:
  explicit Peer(int fd) : fd_(fd) {}

  /// The next request, or nothing once the client has gone.
  std::optional<ReceivedRequest> read_request();
  /// Waits for more bytes and keeps them for `read_request`. Returns false once the client has gone.
  bool receive();
  [[nodiscard]] std::string_view unread() const { return unread_; }
  /// Returns false if the client has gone.
  bool send(std::string_view bytes) const;
  /// A whole response. Each line of `headers` ends in CRLF.
  void respond(int status, std::string_view body, std::string_view headers = {}) const;
  /// The head of a chunked response, and then its chunks. An empty one ends it.
  void begin_chunks(std::string_view headers = {}) const;
  bool send_chunk(std::string_view bytes) const;
  /// Makes the connection end with a TCP reset when the handler returns.
  void reset_on_close() const;
  /// Waits, without reading, until the client hangs up or the server stops.
  void stall() const;

 private:
  int fd_;
  std::string unread_;
};

/// Listens on a free port of 127.0.0.1, or on a Unix socket, and runs `handler` on a thread for each connection.
class LoopbackServer {
 public:
  explicit LoopbackServer(std::function<void(Peer&)> handler, const std::filesystem::path& unix_socket = {});
  ~LoopbackServer();
  LoopbackServer(const LoopbackServer&) = delete;
  LoopbackServer& operator=(const LoopbackServer&) = delete;

  [[nodiscard]] int port() const { return port_; }
  [[nodiscard]] std::string url() const { return "http://127.0.0.1:" + std::to_string(port_); }
  /// How many connections have been accepted, and how many of them are still open.
  [[nodiscard]] std::size_t connections() const;
  [[nodiscard]] std::size_t open_connections() const;

 private:
  struct Accepted {
    int fd;
    std::jthread thread{};
  };

  void accept_all();

  std::function<void(Peer&)> handler_;
  int listener_ = -1;
  int port_ = 0;
  mutable std::mutex mutex_;
  std::list<Accepted> accepted_;
  std::jthread acceptor_;
};

}  // namespace support
