#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <set>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

#include <paddock/backends/limits.hpp>
#include <paddock/core/error.hpp>
#include <paddock/core/text.hpp>
#include <paddock/detail/core/ascii.hpp>
#include <paddock/sandbox/network.hpp>

// The HTTP that the egress proxy reads and rewrites. Nothing here does input or output.
namespace paddock::detail {

inline std::string_view take_head_line(std::string_view& head) {
  std::string_view line = ascii::take_until(head, "\n");
  if (line.ends_with('\r')) line.remove_suffix(1);
  return line;
}

/// The headers of a message that are meant for one connection alone (RFC 9110, section 7.6.1).
class HopHeaders {
 public:
  HopHeaders() = default;

  explicit HopHeaders(std::string_view headers) {
    for (auto line = take_head_line(headers); !line.empty(); line = take_head_line(headers)) {
      const std::string_view name = ascii::take_until(line, ":");
      note(name, line);
    }
  }

  /// Takes one header of the message, which may name others.
  void note(std::string_view name, std::string_view value) {
    if (!ascii::same_ignoring_case(name, "connection")) return;
    while (!value.empty()) names_.insert(ascii::lower(ascii::trim(ascii::take_until(value, ","))));
    // These describe what follows the head, so they still hold.
    for (const char* kept : {"content-length", "transfer-encoding", "upgrade"}) names_.erase(kept);
  }

  [[nodiscard]] bool contains(std::string_view name) const {
    const std::string lowered = ascii::lower(name);
    return lowered.starts_with("proxy-") || names_.contains(lowered);
  }

 private:
  std::set<std::string> names_{"connection", "keep-alive"};
};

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

/// Returns the length of the HTTP head at the start of `bytes`, including its empty line, or nullopt if it is
/// incomplete. The first `searched` bytes are known not to contain its end.
inline std::optional<std::size_t> http_head_size(std::string_view bytes, std::size_t searched = 0) {
  for (auto at = bytes.find('\n', searched - std::min<std::size_t>(searched, 2)); at != std::string_view::npos;
       at = bytes.find('\n', at + 1)) {
    if (bytes.substr(at + 1, 1) == "\n") return at + 2;
    if (bytes.substr(at + 1, 2) == "\r\n") return at + 3;
  }
  return std::nullopt;
}

inline std::string_view take_request_line(std::string_view& head) {
  const std::string_view line = take_head_line(head);
  if (std::ranges::any_of(line, [](unsigned char c) { return (c < ' ' && c != '\t') || c == 0x7f; })) {
    throw ProxyRequestError("the request holds a control character");
  }
  return line;
}

inline std::string forwarded_headers(std::string_view head) {
  const HopHeaders dropped(head);
  std::string kept;
  bool upgrades = false;
  for (auto line = take_request_line(head); !line.empty(); line = take_request_line(head)) {
    const std::string_view name = line.substr(0, line.find(':'));
    if (name == line || !ascii::is_token(name)) throw ProxyRequestError("a header of the request is malformed");
    upgrades = upgrades || ascii::same_ignoring_case(name, "upgrade");
    if (!dropped.contains(name) && !ascii::same_ignoring_case(name, "host")) kept.append(line).append("\r\n");
  }
  return kept.append(upgrades ? "Connection: Upgrade\r\n\r\n" : "Connection: close\r\n\r\n");
}

/// Reads a whole head: `CONNECT host:port`, or any method with an absolute `http://` URL. The forwarded head names the
/// URL's host whatever the client's Host header said, and asks the server to close. Throws ProxyRequestError.
inline ProxyRequest parse_proxy_request(std::string_view head) {
  std::string_view line = take_request_line(head);
  const std::string_view method = ascii::take_until(line, " ");
  std::string_view target = ascii::take_until(line, " ");
  if (!ascii::is_token(method) || ascii::contains(target, "\t") || (line != "HTTP/1.1" && line != "HTTP/1.0")) {
    throw ProxyRequestError("the request is not HTTP/1.1 or HTTP/1.0");
  }
  const std::string headers = forwarded_headers(head);
  const auto host_in = [](std::string_view authority) {
    auto host = HostPort::parse(authority);
    if (!host) throw ProxyRequestError("the request names no valid host and port");
    return *std::move(host);
  };
  if (method == "CONNECT") return {.target = host_in(target)};

  constexpr std::string_view scheme = "http://";
  if (!ascii::same_ignoring_case(target.substr(0, scheme.size()), scheme)) {
    throw ProxyRequestError("the proxy takes a whole http:// URL, or CONNECT for anything else");
  }
  target = target.substr(0, target.find('#')).substr(scheme.size());
  const std::string_view authority = target.substr(0, target.find_first_of("/?"));
  const std::string_view path = target.substr(authority.size());
  const bool has_port = ascii::contains(authority, ":") && !authority.ends_with(']');
  const bool about_server = method == "OPTIONS" && path.empty();  // RFC 9112, section 3.2.4
  const std::string_view start = about_server ? " *" : path.starts_with('/') ? " " : " /";
  return {host_in(concat({authority, has_port ? "" : ":80"})),
          concat({method, start, path, " ", line, "\r\nHost: ", authority, "\r\n", headers}),
          headers.ends_with("Connection: Upgrade\r\n\r\n")};
}

/// Passes a server's bytes on, with `Connection: close` in its response. A client would otherwise send its next request
/// down the same connection, even one for another host.
class ClosingResponse {
 public:
  /// Returns the bytes to send for the next piece. An empty piece is the end.
  std::string pass(std::string_view piece) {
    if (done_) return std::string(piece);
    std::size_t searched = held_.size();
    held_ += piece;
    std::string passed;
    while (!done_) {
      const auto size = http_head_size(held_, std::exchange(searched, 0));
      if (!size) break;
      std::string_view head = std::string_view(held_).substr(0, *size);
      const std::string_view status = head.substr(std::min(head.find(' '), head.size()), 4);
      done_ = !status.starts_with(" 1") || status == " 101";
      if (status.starts_with(" 1")) {
        passed += head;
      } else {
        const HopHeaders dropped(head);
        for (auto line = take_head_line(head); !line.empty(); line = take_head_line(head)) {
          if (!dropped.contains(line.substr(0, line.find(':')))) passed.append(line).append("\r\n");
        }
        passed += "Connection: close\r\n\r\n";
      }
      held_.erase(0, *size);
    }
    done_ = done_ || piece.empty() || held_.size() > limits::proxy_head_bytes;
    return done_ ? passed + std::exchange(held_, {}) : passed;
  }

 private:
  std::string held_;
  bool done_ = false;
};

/// An error response from the proxy itself, which ends the connection. `what()` is the whole HTTP response.
struct ProxyErrorResponse : std::runtime_error {
  ProxyErrorResponse(std::string_view status, const std::string& text)
      : std::runtime_error(concat({"HTTP/1.1 ", status, "\r\nContent-Type: text/plain\r\nContent-Length: ",
                                   std::to_string(text.size() + 1), "\r\nConnection: close\r\n\r\n", text, "\n"})) {}

  ProxyErrorResponse(std::string_view status, Refusal cause) : ProxyErrorResponse(status, cause.message()) {
    refusal = std::move(cause);
  }

  static ProxyErrorResponse bad_request(std::string_view fault) {
    return {"400 Bad Request", concat({"The sandbox's proxy cannot handle this request: ", fault, "."})};
  }

  static ProxyErrorResponse unreachable(const HostPort& target, std::string_view fault) {
    return {"502 Bad Gateway", concat({"The sandbox's proxy cannot reach ", target.text(), ": ", fault})};
  }

  /// The refusal is also reported to the model, since programs often hide the body of an error.
  std::optional<Refusal> refusal;
};

}  // namespace paddock::detail
