#pragma once

#include <array>
#include <charconv>
#include <chrono>
#include <cstddef>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <paddock/core/text.hpp>
#include <paddock/detail/core/ascii.hpp>
#include <paddock/detail/io/http/connection.hpp>
#include <paddock/detail/io/http/message_parser.hpp>
#include <paddock/detail/io/http/messages.hpp>
#include <paddock/detail/io/http/url.hpp>
#include <paddock/net/options.hpp>

namespace paddock::detail {

/// One HTTP/1.1 request and its response on a NetConnection.
class HttpExchange {
 public:
  HttpExchange(NetConnection& connection, const HttpRequest& request, const HttpOptions& options, Deadline deadline)
      : connection_(connection),
        feed_(connection),
        request_(request),
        options_(options),
        deadline_(std::move(deadline)) {}

  /// `target` and `headers` are sent as they are.
  HttpResponse run(std::string_view target, const HttpHeaders& headers) {
    send_request(target, headers);
    try {
      for (std::size_t interim = 0; !read_response(); ++interim) {
        if (interim == limits::http_interim_responses) {
          throw HttpError(HttpError::Kind::malformed, "the server sent too many interim responses");
        }
      }
    } catch (const HttpError&) {
      if (!has_enough_) throw;
    }
    return std::move(response_);
  }

  [[nodiscard]] bool keeps_connection() const { return keeps_connection_; }
  [[nodiscard]] bool got_response_bytes() const { return feed_.got_bytes(); }
  [[nodiscard]] bool upgraded() const { return response_.status == 101; }

 private:
  void send_request(std::string_view target, const HttpHeaders& headers) {
    std::string head = concat({request_.method, " ", target, " HTTP/1.1\r\n"});
    for (const auto& [name, value] : headers) {
      head.append(name).append(": ").append(value).append("\r\n");
      may_upgrade_ = may_upgrade_ || ascii::same_ignoring_case(name, "upgrade");
    }
    std::vector<std::string_view> pieces{head.append("\r\n")};
    for (const std::string_view piece : request_.body) pieces.push_back(piece);
    try {
      connection_.send(pieces, deadline_);
      if (request_.body_source) send_chunks();
    } catch (const HttpError& error) {
      // A server may refuse a request and close without reading it all. Its reason is still there to be read.
      if (error.kind() != HttpError::Kind::broken) throw;
      send_failed_ = true;
    }
  }

  void send_chunks() {
    const auto send = [this](std::string_view bytes) {
      std::array<char, 2 * sizeof(std::size_t)> digits{};
      const std::string_view size(digits.data(), std::to_chars(digits.begin(), digits.end(), bytes.size(), 16).ptr);
      connection_.send(std::array<std::string_view, 4>{size, "\r\n", bytes, "\r\n"}, deadline_);
    };
    request_.body_source([&](std::string_view bytes) {
      if (!bytes.empty()) send(bytes);
    });
    send({});
  }

  /// Returns false for an interim response, such as `103 Early Hints`, which another follows.
  bool read_response() {
    response_ = {};
    HttpResponseParser parser(response_, request_.method == "HEAD" || request_.method == "CONNECT");
    while (!parser.is_header_done()) {
      if (!advance(parser)) throw closed_early();
    }
    if (response_.status == 101) {
      if (!may_upgrade_)
        throw HttpError(HttpError::Kind::malformed, "the server switched protocols without an upgrade request");
      return true;
    }
    if (response_.status < 200) return false;

    if (!parser.is_done()) check_size(parser.content_length().value_or(0));
    if (request_.on_head && response_.ok()) request_.on_head(response_);
    while (!parser.is_done()) {
      if (advance(parser)) continue;
      if (!parser.need_eof()) throw closed_early();
      break;
    }
    keeps_connection_ = parser.keep_alive() && !send_failed_;
    return true;
  }

  static HttpError closed_early() {
    return {HttpError::Kind::broken, "the connection closed before the response ended"};
  }

  bool advance(HttpResponseParser& parser) {
    return feed_.advance(parser, deadline_, [this](std::string_view body) { take_body(body); });
  }

  [[nodiscard]] bool streams() const { return request_.on_body && response_.ok(); }

  void check_size(std::size_t bytes) const {
    check_response_size(bytes, streams() ? options_.max_stream_bytes : options_.max_response_bytes);
  }

  void take_body(std::string_view bytes) {
    check_size(body_bytes_ += bytes.size());
    if (!streams()) {
      response_.body += bytes;
    } else if (!has_enough_ && !request_.on_body(response_, bytes)) {
      // The end of the response is usually just behind, and reading it saves the connection.
      has_enough_ = true;
      deadline_ = deadline_.within(std::chrono::milliseconds(50));
    }
  }

  NetConnection& connection_;
  HttpFeed feed_;
  const HttpRequest& request_;
  const HttpOptions& options_;
  Deadline deadline_;
  HttpResponse response_;
  std::size_t body_bytes_ = 0;
  bool send_failed_ = false;
  bool may_upgrade_ = false;
  bool has_enough_ = false;
  bool keeps_connection_ = false;
};

/// Asks `proxy`, which `connection` leads to, for a tunnel to `endpoint`. There is one if the response is `ok`.
inline HttpResponse request_tunnel(NetConnection& connection, const Url& proxy, const std::string& endpoint,
                                   const HttpOptions& options, const Deadline& deadline) {
  HttpHeaders headers{{"Host", endpoint}};
  if (!proxy.credentials.empty()) headers.emplace_back("Proxy-Authorization", basic_authorization(proxy.credentials));
  const HttpRequest request{.method = "CONNECT"};
  return HttpExchange(connection, request, options, deadline).run(endpoint, headers);
}

}  // namespace paddock::detail
