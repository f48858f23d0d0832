#pragma once

#include <algorithm>
#include <cstdint>
#include <mutex>
#include <optional>
#include <string>
#include <utility>

#include <paddock/detail/core/ascii.hpp>
#include <paddock/detail/io/timer.hpp>
#include <paddock/detail/mcp/authorizer.hpp>
#include <paddock/detail/mcp/channel.hpp>

namespace paddock::detail::mcp {

inline bool is_event_stream(const HttpResponse& head) {
  return ascii::lower(head.header("content-type")).starts_with("text/event-stream");
}

/// Sends HTTP requests to an MCP server with its credentials, and never follows a redirect to another origin.
class HttpEndpoint {
 public:
  HttpEndpoint(McpHttp address, const McpOptions& options)
      : address_(std::move(address)),
        url_(Url::parse(address_.url, "the MCP server's URL")),
        client_(Url{url_.tls, url_.credentials, url_.host, url_.port}, http_options(address_.http, options)) {
    if (address_.oauth) authorizer_.emplace(address_, options.connect_timeout);
  }

  [[nodiscard]] const McpHttp& address() const { return address_; }
  [[nodiscard]] Authorizer* authorizer() { return authorizer_ ? &*authorizer_ : nullptr; }
  [[nodiscard]] Secret token() const { return authorizer_ ? authorizer_->token() : address_.bearer_token; }

  [[nodiscard]] Url url() const {
    const std::scoped_lock lock(mutex_);
    return url_;
  }

  /// Sends to the request's path, or else to the server's URL. Throws RequestError unless the status is 2xx. While the
  /// response arrives, `reached` holds its URL after redirects.
  HttpResponse send(HttpRequest request, Url* reached = nullptr) {
    const Secret bearer = token();
    HttpHeaders headers;
    for (const auto& [name, value] : address_.headers) headers.emplace_back(name, value.reveal());
    if (!bearer.empty()) headers.emplace_back("Authorization", concat({"Bearer ", ascii::trim(bearer.reveal())}));
    request.headers.insert(request.headers.begin(), headers.begin(), headers.end());

    // Only a permanent redirect of a POST to the main URL changes the stored URL.
    bool moves = request.path.empty() && request.method == "POST";
    Url at = request.path.empty() ? url() : with_target(url(), request.path);
    for (std::size_t redirects = 0;; ++redirects) {
      const std::string target = target_of(at);
      request.path = target;
      if (reached != nullptr) *reached = at;
      HttpResponse response = send_once(request);
      if (response.ok()) {
        const std::scoped_lock lock(mutex_);
        if (moves && redirects > 0) url_ = at;
        return response;
      }
      if (response.status != 307 && response.status != 308) throw status_error(response, bearer);
      const auto next = target_within(at, response.header("location"));
      if (!next || redirects == limits::mcp_redirects) {
        throw unsent(
            RequestError(Kind::unreachable, {"redirects to another origin, or too often. Give its final URL"}));
      }
      at = with_target(std::move(at), *next);
      moves = moves && response.status == 308;
    }
  }

  /// Runs `work` on a new thread, and fails the request `id` if it throws.
  template <class Work>
  static std::jthread in_background(Mailbox& mailbox, RequestId id, Work work) {
    return std::jthread([&mailbox, id, work = std::move(work)](const std::stop_token& stop) {
      try {
        work(stop);
      } catch (const std::exception& error) {
        mailbox.fail(id, as_request_error(error));
      }
    });
  }

  /// Sends a message that has no answer.
  void post(std::string_view path, const Json& message, HttpHeaders headers, Duration limit,
            const std::stop_token& stop) {
    const std::string text = dump_json(message);
    headers.emplace_back("Content-Type", "application/json");
    headers.emplace_back("Accept", "application/json, text/event-stream");
    const StopScope timer(stop, limit);
    try {
      send({.path = path,
            .headers = std::move(headers),
            .body = {text},
            .on_body = [](const HttpResponse&, std::string_view) { return false; },
            .stop = timer.token(),
            .repeatable = true});
    } catch (const CancelledError&) {
      throw_if_stopped(stop);
      throw RequestError(Kind::timeout, {"did not take a message within ", std::to_string(limit.count()), " ms"});
    }
  }

 private:
  /// Requests have deadlines of their own, and a stream may last as long as its session.
  static HttpOptions http_options(HttpOptions http, const McpOptions& options) {
    http.timeout = longest_wait;
    http.idle_timeout = std::max({http.idle_timeout, options.timeout, options.max_time});
    http.max_response_bytes = options.max_message_bytes;
    http.max_stream_bytes = SIZE_MAX;
    return http;
  }

  static Url with_target(Url url, std::string_view target) {
    url.path = ascii::take_until(target, "?");
    url.query = target;
    return url;
  }

  [[nodiscard]] HttpResponse send_once(const HttpRequest& request) const try {
    return client_.send(request);
  } catch (const HttpError& error) {
    if (error.kind() == HttpError::Kind::malformed)
      throw RequestError(Kind::malformed, {"is unusable: ", error.what()});
    if (error.kind() == HttpError::Kind::broken || error.kind() == HttpError::Kind::timeout) {
      throw RequestError(Kind::lost, {"was lost: ", error.what()});
    }
    throw unsent(RequestError(Kind::unreachable, {"cannot be reached: ", error.what()}));
  } catch (const UserError& error) {
    throw unsent(RequestError(Kind::unreachable, {"cannot be sent this request: ", error.what()}));
  }

  static RequestError status_error(const HttpResponse& response, const Secret& bearer) {
    const Json error = member(parse_if_json(response.body), "error");
    RequestError failure = error.is_object()
                               ? rpc_error(error)
                               : RequestError(Kind::refused, {"answered with status ", std::to_string(response.status),
                                                              response.body.empty() ? "" : ": ", quote(response.body)});
    failure.status = response.status;
    // The protocol requires 404, but many servers answer 400, and then only the body shows the cause.
    failure.unknown_session =
        failure.status == 404 || (failure.status == 400 && ascii::contains(ascii::lower(response.body), "session id"));
    if (failure.status != 401 && failure.status != 403) return failure;
    failure.kind = Kind::unauthorized;
    failure.token = bearer;
    for (const auto& [name, value] : response.headers) {
      if (ascii::same_ignoring_case(name, "www-authenticate")) failure.challenge += value + ", ";
    }
    return unsent(std::move(failure));
  }

  const McpHttp address_;
  mutable std::mutex mutex_;
  Url url_;  // Permanent redirects update it.
  HttpClient client_;
  std::optional<Authorizer> authorizer_;
};

}  // namespace paddock::detail::mcp
