#pragma once

#include <paddock/detail/backends/egress/proxy_messages.hpp>

#include <algorithm>
#include <utility>

#include <paddock/backends/limits.hpp>
#include <paddock/core/text.hpp>
#include <paddock/detail/backends/egress/hop_headers.hpp>
#include <paddock/detail/core/ascii.hpp>

namespace paddock::detail {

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

PADDOCK_INLINE std::optional<std::size_t> http_head_size(std::string_view bytes, std::size_t searched) {
  for (auto at = bytes.find('\n', searched - std::min<std::size_t>(searched, 2)); at != std::string_view::npos;
       at = bytes.find('\n', at + 1)) {
    if (bytes.substr(at + 1, 1) == "\n") return at + 2;
    if (bytes.substr(at + 1, 2) == "\r\n") return at + 3;
  }
  return std::nullopt;
}

PADDOCK_INLINE ProxyRequest parse_proxy_request(std::string_view head) {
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

PADDOCK_INLINE std::string ClosingResponse::pass(std::string_view piece) {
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

}  // namespace paddock::detail
