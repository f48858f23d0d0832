#pragma once

#include <paddock/net/http.hpp>

#include <algorithm>
#include <cstdint>
#include <mutex>

#include <paddock/core/text.hpp>
#include <paddock/detail/core/ascii.hpp>
#include <paddock/detail/io/http/connection.hpp>
#include <paddock/detail/io/http/exchange.hpp>
#include <paddock/detail/io/http/proxy.hpp>
#include <paddock/detail/platform/this_process.hpp>

namespace paddock::detail {

inline void check_request_line(const HttpRequest& request) {
  const auto breaks_line = [](unsigned char c) { return c <= ' ' || c == 0x7f; };
  if (std::ranges::any_of(request.method, breaks_line) || std::ranges::any_of(request.path, breaks_line)) {
    throw UserError("an HTTP method or path holds a space or a control character");
  }
}

inline void check_http_header(const std::string& name, const std::string& value) {
  if (!ascii::is_token(name)) throw UserError("an HTTP header has a name that is not one word");
  if (std::ranges::any_of(value, [](unsigned char c) { return (c < ' ' && c != '\t') || c == 0x7f; })) {
    throw UserError(concat({"the HTTP header ", name, " holds a line break or a control character"}));
  }
  if (ascii::same_ignoring_case(name, "transfer-encoding") || ascii::same_ignoring_case(name, "expect")) {
    throw UserError(concat({"the HTTP header ", name, " cannot be set"}));
  }
}

class HttpClient::Pool {
 public:
  Pool(Url base, HttpOptions options) : url_(std::move(base)), options_(std::move(options)) {
    if (options_.unix_socket.empty()) proxy_ = choose_proxy(url_, options_.proxy);
  }

  [[nodiscard]] const Url& url() const { return url_; }

  HttpResponse send(const HttpRequest& request) {
    throw_if_stopped(request.stop);
    check_request_line(request);
    const ConnectionMode mode = mode_for(request);
    const bool pooled = url_.tls || mode != ConnectionMode::tunnel;
    const HttpHeaders headers = headers_for(request, mode);
    const Deadline deadline = Deadline{.idle = options_.idle_timeout, .stop = request.stop}.within(options_.timeout);
    for (std::unique_ptr<NetConnection> connection = pooled ? take_idle() : nullptr;; connection.reset()) {
      const bool reused = connection != nullptr;
      if (!reused) connection = open(mode, deadline.within(options_.connect_timeout));
      HttpExchange exchange(*connection, request, options_, deadline);
      try {
        HttpResponse response = exchange.run(target_for(request.path, mode), headers);
        if (pooled && exchange.keeps_connection()) keep(std::move(connection));
        if (exchange.upgraded()) response.upgraded = std::move(connection);
        return response;
      } catch (const HttpError& error) {
        throw_if_stopped(request.stop);
        const bool stale = reused && error.kind() == HttpError::Kind::broken && !exchange.got_response_bytes();
        if (!stale || !request.repeatable) {
          throw HttpError(error.kind(), concat({"the request to ", route(), " failed: ", error.what()}));
        }
      }
    }
  }

 private:
  struct Idle {
    std::unique_ptr<NetConnection> connection;
    Deadline::Clock::time_point expiry;
  };

  enum class ConnectionMode : std::uint8_t { direct, proxy, tunnel };

  /// A plain request goes to the proxy itself. One over TLS, or one that changes protocol, goes through a tunnel, and
  /// must not carry the proxy's password.
  [[nodiscard]] ConnectionMode mode_for(const HttpRequest& request) const {
    if (!proxy_) return ConnectionMode::direct;
    const auto upgrades = [](const auto& header) { return ascii::same_ignoring_case(header.first, "upgrade"); };
    return url_.tls || std::ranges::any_of(request.headers, upgrades) ? ConnectionMode::tunnel : ConnectionMode::proxy;
  }

  [[nodiscard]] std::string route() const {
    if (!options_.unix_socket.empty()) return options_.unix_socket.native();
    return proxy_ ? concat({url_.endpoint(), " through the proxy ", proxy_->endpoint()}) : url_.endpoint();
  }

  [[nodiscard]] std::string target_for(std::string_view path, ConnectionMode mode) const {
    std::string target = mode == ConnectionMode::proxy ? "http://" + url_.authority() : "";
    std::string_view base = url_.path;
    if (base.ends_with('/') && path.starts_with('/')) base.remove_suffix(1);
    target.append(base.empty() && !path.starts_with('/') ? "/" : base).append(path);
    if (!url_.query.empty()) target.append(ascii::contains(path, "?") ? "&" : "?").append(url_.query);
    return target;
  }

  [[nodiscard]] HttpHeaders headers_for(const HttpRequest& request, ConnectionMode mode) const {
    HttpHeaders headers;
    const auto set = [&](std::string_view name, std::string_view value) {
      const auto is_same = [&](const auto& header) { return ascii::same_ignoring_case(header.first, name); };
      const auto earlier = std::ranges::find_if(headers, is_same);
      (earlier != headers.end() ? *earlier : headers.emplace_back(name, "")).second = value;
    };
    set("Accept", "*/*");
    set("Host", url_.authority());
    set("User-Agent", concat({"paddock/", version}));
    set("Accept-Encoding", "identity");
    if (!url_.credentials.empty()) set("Authorization", basic_authorization(url_.credentials));
    if (mode == ConnectionMode::proxy && !proxy_->credentials.empty()) {
      set("Proxy-Authorization", basic_authorization(proxy_->credentials));
    }
    for (const auto& [name, value] : request.headers) {
      check_http_header(name, value);
      set(name, ascii::trim(value));
    }
    std::size_t length = 0;
    for (const std::string_view piece : request.body) length += piece.size();
    request.body_source ? set("Transfer-Encoding", "chunked") : set("Content-Length", std::to_string(length));
    return headers;
  }

  std::unique_ptr<NetConnection> open(ConnectionMode mode, const Deadline& deadline) {
    const TlsTrust* const trusted = url_.tls ? &trust() : nullptr;
    try {
      auto connection = std::make_unique<NetConnection>(options_.unix_socket.empty()
                                                            ? StreamSocket::connect(proxy_ ? *proxy_ : url_, deadline)
                                                            : StreamSocket::connect(options_.unix_socket, deadline));
      if (mode == ConnectionMode::tunnel) open_tunnel(*connection, deadline);
      if (trusted != nullptr) connection->start_tls(*trusted, url_.host, deadline);
      return connection;
    } catch (const HttpError& error) {
      throw_if_stopped(deadline.stop);
      throw HttpError(error.kind() == HttpError::Kind::untrusted ? error.kind() : HttpError::Kind::unreachable,
                      concat({"cannot connect to ", route(), ": ", error.what()}));
    }
  }

  void open_tunnel(NetConnection& connection, const Deadline& deadline) const {
    const HttpResponse response = request_tunnel(connection, *proxy_, url_.endpoint(), options_, deadline);
    if (response.ok()) return;
    throw HttpError(response.status / 100 == 4 ? HttpError::Kind::untrusted : HttpError::Kind::unreachable,
                    "the proxy refused the tunnel with status " + std::to_string(response.status));
  }

  const TlsTrust& trust() {
    const std::scoped_lock lock(trust_mutex_);
    if (!trust_) {
      TlsTrust loaded(options_.ca_file);
      if (!options_.certificate_file.empty()) loaded.present(options_.certificate_file, options_.key_file);
      trust_ = std::move(loaded);
    }
    return *trust_;
  }

  std::unique_ptr<NetConnection> take_idle() {
    while (true) {
      std::unique_lock lock(idle_mutex_);
      const auto now = Deadline::Clock::now();
      while (!idle_.empty() && idle_.front().expiry < now) idle_.erase(idle_.begin());
      if (idle_.empty()) return nullptr;
      std::unique_ptr<NetConnection> connection = std::move(idle_.back().connection);
      idle_.pop_back();
      lock.unlock();
      if (connection->reusable()) return connection;
    }
  }

  void keep(std::unique_ptr<NetConnection> connection) {
    const std::scoped_lock lock(idle_mutex_);
    if (idle_.size() < limits::http_idle_connections) {
      idle_.push_back({std::move(connection), Deadline::Clock::now() + limits::http_idle_time});
    }
  }

  const Url url_;
  const HttpOptions options_;
  std::optional<Url> proxy_;
  std::mutex trust_mutex_;
  std::optional<TlsTrust> trust_;
  std::mutex idle_mutex_;
  std::vector<Idle> idle_;  // the most recently used last
};

PADDOCK_INLINE HttpClient::HttpClient(Url base, HttpOptions options)
    : pool_(std::make_shared<Pool>(std::move(base), std::move(options))) {}

PADDOCK_INLINE HttpResponse HttpClient::send(const HttpRequest& request) const { return pool_->send(request); }

PADDOCK_INLINE const Url& HttpClient::url() const { return pool_->url(); }

}  // namespace paddock::detail
