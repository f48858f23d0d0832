#pragma once

#include <chrono>
#include <cstdint>
#include <stop_token>
#include <string>
#include <string_view>
#include <thread>

#include <paddock/detail/mcp/mailbox.hpp>
#include <paddock/net/http.hpp>
#include <paddock/sandbox/error.hpp>

namespace paddock::detail::mcp {

enum class Transport : std::uint8_t { stdio, streamable_http, legacy_sse };

/// The time limit for sending a message that nothing depends on, such as a cancellation.
inline constexpr std::chrono::seconds best_effort_timeout{2};

struct OutgoingRequest {
  RequestId id = 0;
  std::string text{};
  HttpHeaders headers{};
  bool stateless = false;  ///< Whether it uses a revision that has no sessions.
  bool opens_session = false;
  bool repeatable = false;
};

/// A transport. It sends messages to a server, and delivers the server's messages to a Mailbox, which must outlive it.
class Channel {
 public:
  virtual ~Channel() = default;
  [[nodiscard]] virtual Transport transport() const = 0;

  /// Sends a request without waiting, and reports any failure to the mailbox. Destroying the returned thread closes the
  /// request's HTTP connection.
  [[nodiscard]] virtual std::jthread start(OutgoingRequest request) = 0;

  /// Sends a notification or a response. Throws RequestError or CancelledError.
  virtual void post(const Json& message, Duration limit, const std::stop_token& stop) = 0;

  /// Records the protocol revision that the handshake agreed on.
  virtual void set_revision(std::string_view /*revision*/) {}

  /// Reads the session's notification stream until it ends, and returns whether to open it again.
  virtual bool listen(const std::stop_token& /*stop*/) { return false; }

  /// Returns text to append to an error message, which may explain why the server did not answer.
  [[nodiscard]] virtual std::string diagnostics() const { return {}; }

  /// Sends a message that nothing depends on, and ignores a failure.
  void try_post(const Json& message, const std::stop_token& stop = {}) {
    ignoring_errors([&] { post(message, best_effort_timeout, stop); });
  }
};

}  // namespace paddock::detail::mcp
