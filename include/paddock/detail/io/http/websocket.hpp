#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>
#include <utility>

#include <paddock/core/config.hpp>
#include <paddock/core/stop.hpp>
#include <paddock/net/error.hpp>
#include <paddock/net/http.hpp>
#include <paddock/net/limits.hpp>

namespace paddock::detail {

struct WebSocketOptions {
  /// `timeout` bounds the handshake. `idle_timeout` bounds each silence of the server, and a pong ends one.
  HttpOptions http{};
  HttpHeaders headers{};
  std::size_t max_message_bytes = limits::websocket_message_bytes;  ///< In either direction.
  Duration ping_time = std::chrono::seconds(20);
  Duration close_timeout = std::chrono::seconds(2);
};

struct WebSocketMessage {
  std::string data{};
  bool binary = false;
};

struct WebSocketClose {
  static constexpr std::uint16_t normal = 1000;
  static constexpr std::uint16_t no_code = 1005;

  std::uint16_t code = normal;
  std::string reason{};
};

/// The server answered the handshake with an ordinary response.
class WebSocketRefusedError : public HttpError {
 public:
  WebSocketRefusedError(const std::string& message, HttpResponse response)
      : HttpError(Kind::untrusted, message), response_(std::make_shared<HttpResponse>(std::move(response))) {}

  [[nodiscard]] const HttpResponse& response() const { return *response_; }

 private:
  std::shared_ptr<const HttpResponse> response_;
};

/// A WebSocket client. Any threads may use it at once. A stop token ends only the call that it was given to.
class WebSocket {
 public:
  /// Connects to a ws, wss, http or https URL. Throws UserError, WebSocketRefusedError, HttpError or CancelledError.
  PADDOCK_INLINE explicit WebSocket(std::string_view url, WebSocketOptions options = {},
                                    const std::stop_token& stop = {});
  WebSocket(const WebSocket&) = delete;
  WebSocket& operator=(const WebSocket&) = delete;
  /// Closes the connection.
  PADDOCK_INLINE ~WebSocket();

  /// Both wait while the backlog is full. They throw HttpError once the socket has closed or failed, UserError for a
  /// message that is too large, or CancelledError, in which case the message goes whole or not at all.
  PADDOCK_INLINE void send_text(std::string_view text, const std::stop_token& stop = {});
  PADDOCK_INLINE void send_binary(std::string_view bytes, const std::stop_token& stop = {});

  /// The next message, or nothing once either side has closed. If the connection failed instead, it throws HttpError
  /// after the messages that did arrive.
  [[nodiscard]] PADDOCK_INLINE std::optional<WebSocketMessage> receive(const std::stop_token& stop = {});
  /// Waits up to `time` until `receive` would not block, and returns whether that is so.
  [[nodiscard]] PADDOCK_INLINE bool wait(Duration time, const std::stop_token& stop = {});

  /// Sends the backlog and the reason, waits up to `close_timeout` for the answer, and hangs up. Wakes blocked calls.
  PADDOCK_INLINE void close(const WebSocketClose& why = {});
  /// What the server said as it closed, if it has.
  [[nodiscard]] PADDOCK_INLINE std::optional<WebSocketClose> closure() const;

 private:
  class Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace paddock::detail

#ifndef PADDOCK_COMPILED
#include <paddock/detail/io/http/websocket.ipp>
#endif
