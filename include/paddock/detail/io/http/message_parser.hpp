#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <boost/beast/http/basic_parser.hpp>
#include <boost/version.hpp>

#include <paddock/core/text.hpp>
#include <paddock/detail/io/http/connection.hpp>
#include <paddock/detail/io/http/messages.hpp>
#include <paddock/net/error.hpp>
#include <paddock/net/limits.hpp>

namespace paddock::detail {

/// The head of a request that has been received.
struct HttpRequestHead {
  std::string method{};
  std::string target{};
  int version = 0;  ///< 10 or 11.
  std::vector<std::pair<std::string, std::string>> headers{};
};

struct HttpParseStep {
  std::size_t used = 0;     ///< If 0, pass the same bytes again once more have arrived.
  std::string_view body{};  ///< The part of the used bytes that is body.
};

/// Boost.Beast's parser for one request or response. It is the only part of an HTTP library that paddock takes: their
/// sockets cannot be stopped while they connect, and their headers take several times as long to compile.
template <class Head>
class HttpMessageParser final : public boost::beast::http::basic_parser<std::same_as<Head, HttpRequestHead>> {
 public:
  /// Puts the first line and the headers into `head`. Trailers are dropped.
  explicit HttpMessageParser(Head& head, bool has_no_body = false) : head_(head) {
    this->header_limit(limits::http_head_bytes);
    this->body_limit(boost::none);
    this->skip(has_no_body);
  }

  /// Reads the next part of the message from the start of `bytes`. Throws HttpError if it is not HTTP.
  HttpParseStep step(std::string_view bytes) {
    if constexpr (!is_request) {
      // Some servers end the status line at the code, where the standard and Beast want a space.
      constexpr std::size_t code_end = std::string_view("HTTP/1.1 200").size();
      if (head_.status == 0 && bytes.size() < code_end + 2) return {};
      if (head_.status == 0 && bytes.substr(code_end, 2) == "\r\n") {
        parse(std::string(bytes.substr(0, code_end)).append(" \r\n"));
        return {.used = code_end + 2};
      }
    }
    return parse(bytes);
  }

 private:
  using Fault = boost::beast::error_code;
  using Field = boost::beast::http::field;
  using Text = boost::beast::string_view;

  static constexpr bool is_request = std::same_as<Head, HttpRequestHead>;

  HttpParseStep parse(std::string_view bytes) {
    constexpr std::string_view what = is_request ? "the request" : "the response";
    Fault fault;
    const std::size_t used = this->put(boost::asio::const_buffer(bytes.data(), bytes.size()), fault);
    if (fault == boost::beast::http::error::header_limit || (used == 0 && bytes.size() > limits::http_head_bytes)) {
      throw HttpError(HttpError::Kind::malformed, concat({what, "'s headers are too large"}));
    }
    if (fault && fault != boost::beast::http::error::need_more) {
      throw HttpError(HttpError::Kind::malformed, concat({what, " is not valid HTTP: ", fault.message()}));
    }
    return {used, std::exchange(body_, {})};
  }

  void on_request_impl(boost::beast::http::verb /*known*/, [[maybe_unused]] Text method, [[maybe_unused]] Text target,
                       [[maybe_unused]] int number, Fault& /*fault*/) override {
    if constexpr (is_request) head_ = {std::string(method), std::string(target), number};
  }
  void on_response_impl([[maybe_unused]] int status, Text /*reason*/, int /*version*/, Fault& /*fault*/) override {
    if constexpr (!is_request) head_.status = status;
  }
  void on_field_impl(Field /*known*/, Text name, Text value, Fault& /*fault*/) override {
    if (!this->is_header_done()) head_.headers.emplace_back(name, value);
  }
  std::size_t on_body_impl(Text body, Fault& /*fault*/) override {
    body_ = body;
    return body.size();
  }
  std::size_t on_chunk_body_impl(std::uint64_t /*left*/, Text body, Fault& fault) override {
    return on_body_impl(body, fault);
  }

  // NOLINTBEGIN(readability-named-parameter): the base class demands these
  void on_header_impl(Fault&) override {}
  void on_body_init_impl(const boost::optional<std::uint64_t>&, Fault&) override {}
  void on_chunk_header_impl(std::uint64_t, Text, Fault&) override {}
  void on_finish_impl(Fault&) override {}
#if BOOST_VERSION >= 109000
  void on_trailer_field_impl(Field, Text, Text, Fault&) override {}
#endif
  // NOLINTEND(readability-named-parameter)

  Head& head_;
  std::string_view body_;
};

using HttpRequestParser = HttpMessageParser<HttpRequestHead>;
using HttpResponseParser = HttpMessageParser<HttpResponse>;

/// Gives parsers the bytes of a connection.
class HttpFeed {
 public:
  explicit HttpFeed(NetConnection& connection) : connection_(connection) {}

  /// Gives the parser what the connection has, and puts back what it leaves. Returns false once the peer has closed.
  template <class Head, std::invocable<std::string_view> TakeBody>
  bool advance(HttpMessageParser<Head>& parser, const Deadline& deadline, const TakeBody& take_body) {
    const std::string_view bytes = connection_.read(SIZE_MAX, deadline);
    if (bytes.empty()) return false;
    got_bytes_ = true;
    const std::string_view input = partial_.empty() ? bytes : partial_.append(bytes);
    const auto [used, body] = parser.step(input);
    if (!body.empty()) take_body(body);

    const std::string_view rest = input.substr(used);
    if (used > 0 && rest.size() <= bytes.size()) {
      connection_.put_back(rest.size());
      partial_.clear();
    } else if (partial_.empty()) {
      partial_ = rest;
    } else {
      partial_.erase(0, used);
    }
    return true;
  }

  [[nodiscard]] bool got_bytes() const { return got_bytes_; }

 private:
  NetConnection& connection_;
  std::string partial_;  // the start of a line whose end has not come
  bool got_bytes_ = false;
};

}  // namespace paddock::detail
