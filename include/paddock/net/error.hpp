#pragma once

#include <cstdint>
#include <string>

#include <paddock/core/error.hpp>

namespace paddock {

/// An HTTP request did not get a complete response. A response with an error status is not an HttpError.
class HttpError : public Error {
 public:
  enum class Kind : std::uint8_t {
    unreachable,  ///< No connection was made, so the server has seen nothing.
    untrusted,    ///< TLS failed, or the proxy refused the tunnel. Trying again will not help.
    broken,       ///< The connection ended before the response did.
    timeout,      ///< The server was connected, but too slow.
    malformed,    ///< The response is not HTTP, or is too large.
  };

  HttpError(Kind kind, const std::string& message) : Error(message), kind_(kind) {}

  [[nodiscard]] Kind kind() const noexcept { return kind_; }

 private:
  Kind kind_;
};

}  // namespace paddock
