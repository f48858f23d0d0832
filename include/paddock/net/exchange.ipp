#pragma once

// One HTTP request and its response on a NetConnection. Only .ipp files include this.

#include <array>
#include <chrono>
#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include <paddock/net/ascii.hpp>
#include <paddock/net/connection.hpp>
#include <paddock/net/http.hpp>
#include <paddock/net/httplib.hpp>

namespace paddock::detail {

/// cpp-httplib speaks the protocol and a NetConnection carries the bytes. The library's own sockets cannot be stopped
/// while they connect, raise SIGPIPE, load the certificates once for each connection, and copy the body.
class HttpExchange final : private httplib::ClientImpl, private httplib::Stream {
 public:
  HttpExchange(NetConnection& connection, const HttpRequest& request, const HttpOptions& options, Patience patience)
      : ClientImpl({}, 0),
        connection_(connection),
        request_(request),
        options_(options),
        patience_(std::move(patience)) {
    set_path_encode(false);
    set_decompress(false);
  }

  HttpResponse run(std::string target, httplib::Headers headers) {
    httplib::Request request;
    request.method = request_.method;
    request.path = std::move(target);
    may_upgrade_ = headers.contains("Upgrade");
    request.headers = std::move(headers);
    // With a provider of nothing, the library writes the head alone, and adds neither a length nor `Expect`.
    request.content_provider_ = [](std::size_t, std::size_t, httplib::DataSink&) { return true; };
    request.response_handler = [this](const httplib::Response& head) { return take_head(head); };
    request.content_receiver = [this](const char* data, std::size_t size, std::size_t, std::size_t) {
      return take_body({data, size});
    };

    httplib::Response response;
    bool whole = false;
    try {
      auto error = httplib::Error::Success;
      whole = process_request(*this, request, response, false, error);
    } catch (const HttpError&) {
      if (!satisfied_) throw;
    }
    if (!whole && !satisfied_) {
      if (closed_) throw HttpError(HttpError::Kind::broken, "the connection closed before the response ended");
      throw HttpError(HttpError::Kind::malformed, "the response is not valid HTTP, or its headers are too large");
    }
    if (response_.status == 0) keep_head(response);
    keeps_connection_ = whole && !closed_ && !send_failed_ && response.version == "HTTP/1.1" &&
                        !ascii::same_ignoring_case(response_.header("connection"), "close");
    return std::move(response_);
  }

  [[nodiscard]] bool keeps_connection() const { return keeps_connection_; }
  [[nodiscard]] bool heard_server() const { return status_line_bytes_ > 0; }
  [[nodiscard]] bool upgraded() const { return may_upgrade_ && response_.status == 101; }

 private:
  void keep_head(const httplib::Response& head) {
    response_.status = head.status;
    response_.headers.assign(head.headers.begin(), head.headers.end());
  }

  [[nodiscard]] bool streams() const { return request_.on_body && response_.ok(); }

  void check_size(std::size_t bytes) const {
    check_response_size(bytes, streams() ? options_.max_stream_bytes : options_.max_response_bytes);
  }

  bool take_head(const httplib::Response& head) {
    keep_head(head);
    check_size(ascii::number<std::size_t>(response_.header("content-length")).value_or(0));
    if (request_.on_head && response_.ok()) request_.on_head(response_);
    satisfied_ = upgraded();
    return head.status >= 200;
  }

  bool take_body(std::string_view bytes) {
    check_size(body_bytes_ += bytes.size());
    if (!streams()) {
      response_.body += bytes;
    } else if (!satisfied_ && !request_.on_body(response_, bytes)) {
      // The end of the response is usually just behind, and reading it saves the connection.
      satisfied_ = true;
      patience_ = patience_.within(std::chrono::milliseconds(50));
    }
    return true;
  }

  void send_chunks() {
    const auto send = [this](std::string_view bytes) {
      const std::string size = httplib::detail::from_i_to_hex(bytes.size());
      connection_.send(std::array<std::string_view, 4>{size, "\r\n", bytes, "\r\n"}, patience_);
    };
    request_.body_source([&](std::string_view bytes) {
      if (!bytes.empty()) send(bytes);
    });
    send({});
  }

  void send_request() {
    std::vector<std::string_view> pieces{head_};
    pieces.insert(pieces.end(), request_.body.begin(), request_.body.end());
    try {
      connection_.send(pieces, patience_);
      if (request_.body_source) send_chunks();
    } catch (const HttpError& error) {
      // A server may refuse a request and close without reading it all. Its reason is still there to be read.
      if (error.kind() != HttpError::Kind::broken) throw;
      send_failed_ = true;
    }
    head_.clear();
  }

  ssize_t write(const char* data, std::size_t size) override {
    head_.append(data, size);
    return static_cast<ssize_t>(size);
  }

  ssize_t read(char* data, std::size_t size) override {
    if (!head_.empty()) send_request();
    const std::string_view bytes = connection_.read(size, patience_);
    closed_ = bytes.empty();
    if (in_status_line_) {
      // The library matches this line with std::regex, which takes stack in proportion to its length.
      in_status_line_ = !ascii::contains(bytes, "\n");
      status_line_bytes_ += bytes.size();
      if (status_line_bytes_ > limits::http_status_line_bytes) return -1;
    }
    return static_cast<ssize_t>(bytes.copy(data, size));
  }

  [[nodiscard]] bool is_readable() const override { return true; }
  [[nodiscard]] bool wait_readable() const override { return true; }
  [[nodiscard]] bool wait_writable() const override { return true; }
  void get_remote_ip_and_port(std::string& /*ip*/, int& /*port*/) const override {}
  void get_local_ip_and_port(std::string& /*ip*/, int& /*port*/) const override {}
  [[nodiscard]] socket_t socket() const override { return INVALID_SOCKET; }
  [[nodiscard]] time_t duration() const override { return 0; }

  NetConnection& connection_;
  const HttpRequest& request_;
  const HttpOptions& options_;
  Patience patience_;
  HttpResponse response_;
  std::string head_;
  std::size_t status_line_bytes_ = 0;
  std::size_t body_bytes_ = 0;
  bool in_status_line_ = true;
  bool send_failed_ = false;
  bool may_upgrade_ = false;
  bool closed_ = false;
  bool satisfied_ = false;
  bool keeps_connection_ = false;
};

}  // namespace paddock::detail
