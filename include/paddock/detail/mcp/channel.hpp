#pragma once

#include <chrono>
#include <cstdint>
#include <stop_token>
#include <string>
#include <string_view>
#include <thread>

#include <paddock/detail/mcp/mailbox.hpp>
#include <paddock/net/http.hpp>

namespace paddock::detail::mcp {

enum class Transport : std::uint8_t { stdio, streamable_http, legacy_sse };

/// How long a message may take that nothing depends on, such as a cancellation.
inline constexpr std::chrono::seconds courtesy_time{2};

struct Outgoing {
  RequestId id = 0;
  std::string text{};
  HttpHeaders headers{};
  bool stateless = false;  ///< Whether it is of a revision without sessions.
  bool opens_session = false;
  bool repeatable = false;
};

/// Carries messages to a server, and delivers the server's to a Mailbox, which outlives it.
class Channel {
 public:
  virtual ~Channel() = default;
  [[nodiscard]] virtual Transport transport() const = 0;

  /// Sends a request without waiting; what goes wrong goes to the mailbox. To destroy the result is to hang up.
  [[nodiscard]] virtual std::jthread start(Outgoing request) = 0;

  /// Sends a notification or a response. Throws Fault or CancelledError.
  virtual void post(const Json& message, Duration limit, const std::stop_token& stop) = 0;

  /// Notes the revision of the session that has begun.
  virtual void settle(std::string_view /*revision*/) {}

  /// Reads a session's own stream of messages until that ends. Returns whether to open it again.
  virtual bool listen(const std::stop_token& /*stop*/) { return false; }

  /// What may explain a silence, as the end of a sentence.
  [[nodiscard]] virtual std::string remark() const { return {}; }

  /// Returns whether it was sent.
  bool try_post(const Json& message, const std::stop_token& stop = {}) {
    try {
      post(message, courtesy_time, stop);
      return true;
    } catch (const Error&) {
      return false;
    }
  }
};

}  // namespace paddock::detail::mcp
