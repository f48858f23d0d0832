#pragma once

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include <paddock/detail/backends/egress/proxy_messages.hpp>
#include <paddock/detail/io/http/message_parser.hpp>
#include <paddock/net/http.hpp>

// The proxy writes the framing of each message that it parses afresh. So the next hop finds the message's end where the
// proxy did, and no request can hide in another.
namespace paddock::detail {

/// How the end of a message's body is marked.
struct BodyFraming {
  std::optional<std::uint64_t> length{};
  bool chunked = false;

  /// The head of the message must have been parsed.
  template <class Head>
  static BodyFraming of(const HttpMessageParser<Head>& parser) {
    if (const auto given = parser.content_length()) return {.length = *given};
    return {.chunked = parser.chunked()};
  }

  [[nodiscard]] bool has_body() const { return chunked || length.value_or(0) > 0; }

  [[nodiscard]] std::string header() const {
    if (length) return concat({"Content-Length: ", std::to_string(*length), "\r\n"});
    return chunked ? "Transfer-Encoding: chunked\r\n" : "";
  }

  /// Returns the bytes to send for a piece of the body.
  [[nodiscard]] std::string piece(std::string_view bytes) const {
    if (!chunked || bytes.empty()) return std::string(bytes);
    std::array<char, 2 * sizeof(std::size_t)> digits{};
    const std::string_view size(digits.data(), std::to_chars(digits.begin(), digits.end(), bytes.size(), 16).ptr);
    return concat({size, "\r\n", bytes, "\r\n"});
  }

  [[nodiscard]] std::string_view end() const { return chunked ? "0\r\n\r\n" : ""; }
};

/// Whether a header has one of these names, which are in lower case. Many servers take '_' for '-'.
inline bool is_header_among(std::string_view name, std::initializer_list<std::string_view> names) {
  std::string usual = ascii::lower(name);
  std::ranges::replace(usual, '_', '-');
  return std::ranges::find(names, usual) != names.end();
}

/// Whether any header of this name has a value other than `expected`.
inline bool has_header_unlike(const HttpHeaders& headers, std::string_view name, std::string_view expected) {
  return std::ranges::any_of(headers, [&](const auto& header) {
    return ascii::same_ignoring_case(header.first, name) && !ascii::same_ignoring_case(header.second, expected);
  });
}

/// Returns the headers to forward to the next hop, without the framing headers.
inline HttpHeaders end_to_end_headers(HttpHeaders headers) {
  HopHeaders hop;
  for (const auto& [name, value] : headers) hop.note(name, value);
  std::erase_if(headers, [&](const auto& header) {
    return hop.contains(header.first) ||
           is_header_among(header.first, {"content-length", "transfer-encoding", "te", "trailer", "upgrade"});
  });
  return headers;
}

/// Throws ProxyErrorResponse if servers could disagree on where the request ends.
inline void check_request_framing(const HttpRequestHead& head) {
  if (has_header_unlike(head.headers, "transfer-encoding", "chunked")) {
    throw ProxyErrorResponse::bad_request("the request has a transfer coding other than chunked");
  }
}

/// Passes on the first request of a stream, and drops what follows. An upstream proxy would serve a second one
/// whatever its host.
class SingleRequest {
 public:
  /// `origin` goes before the request's path, and `more_headers` are whole lines.
  SingleRequest(std::string origin, std::string more_headers)
      : origin_(std::move(origin)), more_headers_(std::move(more_headers)) {}

  /// Returns the bytes to send for the next piece. Throws ProxyErrorResponse.
  std::string pass(std::string_view piece) try {
    if (parser_.is_done()) return {};
    std::string passed;
    std::string_view rest = held_.append(piece);
    while (!rest.empty() && !parser_.is_done()) {
      const auto [used, body] = parser_.step(rest);
      if (!framing_ && parser_.is_header_done()) passed = forwarded_head();
      if (framing_) passed += framing_->piece(body);
      if (used == 0) break;
      rest.remove_prefix(used);
    }
    held_.erase(0, held_.size() - rest.size());
    if (parser_.is_done()) passed += framing_->end();
    return passed;
  } catch (const HttpError& error) {
    throw ProxyErrorResponse::bad_request(error.what());
  }

 private:
  std::string forwarded_head() {
    check_request_framing(head_);
    framing_ = BodyFraming::of(parser_);
    std::string text = concat({head_.method, " ", origin_, head_.target == "*" ? "" : std::string_view(head_.target),
                               head_.version == 10 ? " HTTP/1.0\r\n" : " HTTP/1.1\r\n"});
    for (const auto& [name, value] : end_to_end_headers(head_.headers)) text += concat({name, ": ", value, "\r\n"});
    return concat({text, more_headers_, framing_->header(), "Connection: close\r\n\r\n"});
  }

  const std::string origin_;
  const std::string more_headers_;
  HttpRequestHead head_;
  HttpRequestParser parser_{head_};
  std::optional<BodyFraming> framing_;  // once the head has come
  std::string held_;
};

}  // namespace paddock::detail
