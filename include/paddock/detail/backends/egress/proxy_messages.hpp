#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include <paddock/core/config.hpp>
#include <paddock/core/error.hpp>
#include <paddock/sandbox/network.hpp>

// The HTTP that the egress proxy reads and rewrites. Nothing here does input or output.
namespace paddock::detail {

/// Its message says what is wrong, and quotes nothing of the request.
struct ProxyRequestError : Error {
  using Error::Error;
};

struct ProxyRequest {
  HostPort target{};
  /// The head to send to the server. Empty for CONNECT.
  std::string forwarded{};
  bool upgrades = false;  ///< Whether it asks for another protocol, whose bytes would follow it.
};

/// The length of the head that `bytes` begin with, its empty line included. The first `searched` hold no whole head.
PADDOCK_INLINE std::optional<std::size_t> http_head_size(std::string_view bytes, std::size_t searched = 0);

/// Reads a whole head: `CONNECT host:port`, or any method with an absolute `http://` URL. The forwarded head names the
/// URL's host whatever the client's Host header said, and asks the server to close. Throws ProxyRequestError.
PADDOCK_INLINE ProxyRequest parse_proxy_request(std::string_view head);

/// Passes a server's bytes on, with `Connection: close` in its response. A client would otherwise send its next request
/// down the same connection, even one for another host.
class ClosingResponse {
 public:
  /// What to send for the next piece. An empty piece is the end.
  PADDOCK_INLINE std::string pass(std::string_view piece);

 private:
  std::string held_;
  bool done_ = false;
};

}  // namespace paddock::detail

#ifndef PADDOCK_COMPILED
#include <paddock/detail/backends/egress/proxy_messages.ipp>
#endif
