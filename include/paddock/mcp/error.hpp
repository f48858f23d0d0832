#pragma once

#include <cstdint>
#include <string>

#include <paddock/core/error.hpp>

namespace paddock {

/// A request to an MCP server failed. The server can still be used: the next request reconnects if necessary.
class McpError : public Error {
 public:
  enum class Kind : std::uint8_t {
    unreachable,   ///< The server never got the request.
    lost,          ///< The server or the connection ended before the answer came.
    timeout,       ///< The server was too slow, and was told to stop.
    malformed,     ///< Its message violates the protocol or exceeds a limit.
    refused,       ///< It answered with an error.
    unauthorized,  ///< It wants other credentials, or OAuth failed.
    unsupported,   ///< It needs a revision or a feature that this client lacks.
  };

  McpError(Kind kind, const std::string& message, int code = 0) : Error(message), kind_(kind), code_(code) {}

  [[nodiscard]] Kind kind() const noexcept { return kind_; }
  /// The server's JSON-RPC error code; 0 if it gave none.
  [[nodiscard]] int code() const noexcept { return code_; }

 private:
  Kind kind_;
  int code_;
};

}  // namespace paddock
