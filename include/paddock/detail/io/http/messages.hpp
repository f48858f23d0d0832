#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <paddock/core/config.hpp>
#include <paddock/core/secret.hpp>
#include <paddock/core/stop.hpp>

namespace paddock::detail {

class NetConnection;

using HttpHeaders = std::vector<std::pair<std::string, std::string>>;

/// Converts a wait that a server asked for to a Duration, rounded up and capped at a year.
PADDOCK_INLINE Duration wait_of_milliseconds(double milliseconds);

/// Throws HttpError if `bytes` is past `limit`.
PADDOCK_INLINE void check_response_size(std::size_t bytes, std::size_t limit);

/// The value of an Authorization header, from `USER:PASSWORD`.
PADDOCK_INLINE std::string basic_authorization(const Secret& credentials);

struct HttpResponse {
  int status = 0;
  HttpHeaders headers{};
  std::string body{};
  /// The connection itself, if the request had an `Upgrade` header and the status is 101.
  std::shared_ptr<NetConnection> upgraded{};

  [[nodiscard]] bool ok() const { return status / 100 == 2; }
  /// The value of a header, whatever the case of its name. Empty if it is absent.
  [[nodiscard]] PADDOCK_INLINE std::string_view header(std::string_view name) const;
  /// The wait that `retry-after-ms` or `Retry-After` asks for.
  [[nodiscard]] PADDOCK_INLINE std::optional<Duration> retry_after() const;
};

/// A request. Its views must stay valid until `send` returns.
struct HttpRequest {
  std::string_view method = "POST";
  std::string_view path{};  ///< Follows the base URL's path. Percent-encoded already; it may end in a query.
  HttpHeaders headers{};    ///< A later one replaces an earlier one of the same name.
  std::vector<std::string_view> body{};  ///< Sent one after another, without being joined.
  /// An alternative to `body`, for a body of any length. It passes the body to its argument, piece by piece.
  std::function<void(const std::function<void(std::string_view)>&)> body_source{};
  /// If set, it receives the body of a 2xx response as that arrives, and returns false once it has had enough.
  std::function<bool(const HttpResponse& head, std::string_view bytes)> on_body{};
  std::stop_token stop{};
  /// A server may close an idle connection just as it is reused. If this is set and no byte of a response has arrived,
  /// the request is then sent once more, on a new connection.
  bool repeatable = false;
  /// If set, it receives the head of a 2xx response, which may come long before any of the body.
  std::function<void(const HttpResponse& head)> on_head{};
};

}  // namespace paddock::detail

#ifndef PADDOCK_COMPILED
#include <paddock/detail/io/http/messages.ipp>
#endif
