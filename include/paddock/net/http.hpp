#pragma once

#include <memory>
#include <string_view>
#include <utility>

#include <paddock/core/config.hpp>
#include <paddock/detail/io/http/messages.hpp>
#include <paddock/detail/io/http/url.hpp>
#include <paddock/net/error.hpp>
#include <paddock/net/options.hpp>

namespace paddock::detail {

/// Sends requests to one server, from any number of threads, over connections that it keeps alive. Copies share them.
/// It follows no redirect, and sends a request twice only if that is `repeatable`.
class HttpClient {
 public:
  /// Throws UserError for a bad URL or proxy. Nothing is opened or loaded before the first request.
  PADDOCK_INLINE explicit HttpClient(Url base, HttpOptions options = {});
  explicit HttpClient(std::string_view base_url, HttpOptions options = {})
      : HttpClient(Url::parse(base_url), std::move(options)) {}

  /// Returns the response, whatever its status. Throws HttpError, CancelledError, whatever `on_body` throws, or
  /// UserError for a path or header that could not be sent as it is.
  PADDOCK_INLINE HttpResponse send(const HttpRequest& request) const;

  [[nodiscard]] PADDOCK_INLINE const Url& url() const;

 private:
  class Pool;
  std::shared_ptr<Pool> pool_;
};

}  // namespace paddock::detail

#ifndef PADDOCK_COMPILED
#include <paddock/detail/io/http/http.ipp>
#endif
