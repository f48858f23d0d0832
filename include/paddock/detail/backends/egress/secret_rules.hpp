#pragma once

#include <algorithm>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include <boost/beast/http/status.hpp>

#include <paddock/detail/backends/egress/framing.hpp>
#include <paddock/detail/backends/egress/line_buffered_mask.hpp>
#include <paddock/detail/core/value_forms.hpp>
#include <paddock/detail/io/crypto.hpp>
#include <paddock/detail/sandbox/secret_checks.hpp>
#include <paddock/detail/sandbox/url_paths.hpp>
#include <paddock/sandbox/bound_secret.hpp>

namespace paddock::detail {

/// Where a request is going, and how.
struct SecretDestination {
  HostPort target{};
  bool tls = false;
  bool loopback = false;  ///< Whether the connection stays on this machine.
};

/// Rewrites the heads of what passes between a sandbox and the hosts of its secrets. It does no input or output.
/// Thread-safe.
class SecretRules {
 public:
  /// `secrets` are those of a checked manifest.
  explicit SecretRules(std::span<const BoundSecret> secrets) {
    Masker masker;
    for (const BoundSecret& bound : secrets) {
      bindings_.push_back({bound, bound.placeholder(), hosts_of({&bound, 1})});
      hide(bound.value.reveal(), masker);
    }
    masker_ = std::make_shared<const Masker>(std::move(masker));
  }

  [[nodiscard]] bool covers(const HostPort& target) const {
    return std::ranges::any_of(bindings_, [&](const Binding& binding) { return binding.covers(target); });
  }

  [[nodiscard]] LineBufferedMask mask() const { return LineBufferedMask(masker_); }

  /// Returns the request line and the headers to send, without the framing headers. Throws ProxyErrorResponse.
  [[nodiscard]] std::string request_head(const HttpRequestHead& head, const SecretDestination& to) const {
    check_request(head, to.target);
    const Url origin{.tls = to.tls, .host = to.target.host, .port = to.target.port};
    // A compressed response, or a part of one, would hide an echo from the masker.
    std::string text = concat({head.method, " ", head.target, " HTTP/1.1\r\nHost: ", origin.authority(),
                               "\r\nAccept-Encoding: identity\r\n"});
    for (const auto& [name, value] : end_to_end_headers(head.headers)) {
      if (!is_header_among(name, {"host", "x-forwarded-host", "expect", "http2-settings", "accept-encoding",
                                  "accept-charset", "range", "if-range", "request-range"})) {
        text += concat({name, ": ", filled_header(value, head, to), "\r\n"});
        check_size(text);
      }
    }
    return text;
  }

  /// Does the same for a response. The server's reason phrase is replaced by the standard one. Throws
  /// ProxyErrorResponse.
  [[nodiscard]] std::string response_head(const HttpResponse& head, bool has_body, const HostPort& target) const {
    if (head.status == 101) refuse_unmaskable(target, "502 Bad Gateway", "the server switched protocols");
    if (head.status == 206) refuse_unmaskable(target, "502 Bad Gateway", "the server sent only a range");
    const auto is_coded = [](const auto& header) {
      return ascii::same_ignoring_case(header.first, "content-encoding") && !header.second.empty() &&
             !ascii::same_ignoring_case(header.second, "identity");
    };
    if (has_body && (std::ranges::any_of(head.headers, is_coded) ||
                     has_header_unlike(head.headers, "transfer-encoding", "chunked"))) {
      refuse_unmaskable(target, "502 Bad Gateway", "the server compressed its response, though it was asked not to");
    }
    std::string headers;
    for (const auto& [name, value] : end_to_end_headers(head.headers)) {
      if (!is_header_among(name, {"accept-ranges", "alt-svc"})) headers += concat({name, ": ", value, "\r\n"});
    }
    LineBufferedMask stream = mask();
    headers = stream.add(headers);
    namespace http = boost::beast::http;
    const http::status known = http::int_to_status(static_cast<unsigned>(head.status));
    const std::string reason(known == http::status::unknown ? "Unknown" : http::obsolete_reason(known));
    return concat({"HTTP/1.1 ", std::to_string(head.status), " ", reason, "\r\n", headers, stream.finish()});
  }

 private:
  struct Binding {
    BoundSecret secret;
    std::string placeholder;
    std::vector<HostRule> hosts;

    [[nodiscard]] bool covers(const HostPort& target) const {
      return std::ranges::any_of(hosts, [&](const HostRule& rule) { return rule.matches(target); });
    }

    [[nodiscard]] bool admits(const HttpRequestHead& head, const HostPort& target) const {
      const auto& [methods, paths] = secret.scope;
      // With these, many servers act on another method or path than that of the first line.
      const auto has_any = [&](std::initializer_list<std::string_view> names) {
        return std::ranges::any_of(head.headers,
                                   [&](const auto& header) { return is_header_among(header.first, names); });
      };
      const std::string_view path = std::string_view(head.target).substr(0, head.target.find('?'));
      const auto holds_path = [&](const std::string& prefix) { return is_under_url_prefix(path, prefix); };
      const bool has_method = std::ranges::count(methods, head.method) != 0 &&
                              !has_any({"x-http-method-override", "x-http-method", "x-method-override"});
      const bool has_path = std::ranges::any_of(paths, holds_path) && !has_any({"x-original-url", "x-rewrite-url"});
      return covers(target) && (methods.empty() || has_method) && (paths.empty() || has_path);
    }
  };

  static void hide(const std::string& value, Masker& masker) {
    masker.hide(value);
    masker.hide_named({}, value);  // of "Bearer ...", a server may echo the token alone
    // A Basic header makes base64 of even a short value.
    if (!is_distinctive(value)) {
      for (const std::string& form : value_forms::encodings_of(value)) masker.hide(form);
    }
    // Servers change the case of some headers that they echo.
    masker.hide(ascii::upper(value));
    masker.hide(ascii::lower(value));
  }

  [[noreturn]] static void refuse_unmaskable(const HostPort& target, std::string_view status, std::string_view cause) {
    throw ProxyErrorResponse(status, Refusal{target, Refusal::Reason::unmaskable,
                                             concat({cause, ", so this host's secret could not be masked"})});
  }

  /// A value may be far longer than its placeholder.
  static void check_size(std::string_view text) {
    if (text.size() > 2 * limits::http_head_bytes)
      throw ProxyErrorResponse::bad_request("it repeats a secret too often");
  }

  static void check_request(const HttpRequestHead& head, const HostPort& target) {
    check_request_framing(head);
    const bool has_path = head.target.starts_with('/') || (head.target == "*" && head.method == "OPTIONS");
    if (!has_path || head.method == "CONNECT" || ascii::contains(head.target, "#")) {
      throw ProxyErrorResponse::bad_request("a request in a tunnel must name a path, with no fragment");
    }
    for (const auto& [name, value] : head.headers) {
      // A server that hosts several sites would give the secret to the one that this header names.
      if (ascii::same_ignoring_case(name, "host") && HostPort::parse(value) != target &&
          HostPort::parse(concat({value, ":", std::to_string(target.port)})) != target) {
        throw ProxyErrorResponse("421 Misdirected Request", Refusal{target, Refusal::Reason::secret_out_of_scope,
                                                                    "its Host header names another host"});
      }
    }
    // A client that offers HTTP/2 in this way goes on without it.
    if (has_header_unlike(head.headers, "upgrade", "h2c")) {
      refuse_unmaskable(target, "501 Not Implemented", "it asks for another protocol, such as WebSocket");
    }
  }

  [[nodiscard]] std::string filled_header(const std::string& value, const HttpRequestHead& head,
                                          const SecretDestination& to) const {
    std::string_view rest = value;
    if (ascii::same_ignoring_case(ascii::take_until(rest, " \t"), "basic")) {
      std::string digits(ascii::trim(rest));
      digits.append((4 - digits.size() % 4) % 4, '=');
      if (const auto pair = from_base64(digits)) {
        if (const std::string whole = filled(*pair, head, to); whole != *pair) return "Basic " + to_base64(whole);
      }
    }
    return filled(value, head, to);
  }

  [[nodiscard]] std::string filled(std::string_view text, const HttpRequestHead& head,
                                   const SecretDestination& to) const {
    std::string result;
    for (;;) {
      const Binding* next = nullptr;
      std::size_t at = std::string_view::npos;
      for (const Binding& binding : bindings_) {
        if (const auto found = text.find(binding.placeholder); found < at)
          std::tie(next, at) = std::pair(&binding, found);
      }
      if (next == nullptr) return result.append(text);
      check_may_send(next->secret.name, head, to);
      result.append(text.substr(0, at)).append(next->secret.value.reveal());
      text.remove_prefix(at + next->placeholder.size());
      check_size(result);
    }
  }

  void check_may_send(const std::string& name, const HttpRequestHead& head, const SecretDestination& to) const {
    if (!to.tls && !to.loopback) {
      throw ProxyErrorResponse("403 Forbidden",
                               Refusal{to.target, Refusal::Reason::secret_without_tls,
                                       concat({"$", name, " is never sent over plain HTTP; use https://"})});
    }
    std::string places;
    for (const Binding& binding : bindings_) {
      if (binding.secret.name != name) continue;
      if (binding.admits(head, to.target)) return;
      places += concat({places.empty() ? "" : " and ", describe_binding(binding.secret)});
    }
    throw ProxyErrorResponse("403 Forbidden", Refusal{to.target, Refusal::Reason::secret_out_of_scope,
                                                      concat({"$", name, " may be sent only to ", places})});
  }

  std::vector<Binding> bindings_;
  std::shared_ptr<const Masker> masker_;
};

}  // namespace paddock::detail
