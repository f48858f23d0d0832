#pragma once

#include <array>
#include <atomic>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <thread>
#include <utility>

#include <paddock/detail/backends/egress/authority.hpp>
#include <paddock/detail/backends/egress/route.hpp>
#include <paddock/detail/backends/egress/secret_rules.hpp>
#include <paddock/detail/platform/sockets.hpp>

namespace paddock::detail {

/// The additional state that the proxy needs for a sandbox with secrets.
struct SecretGateway {
  SecretGateway(std::span<const BoundSecret> secrets, const std::filesystem::path& ca_file, Duration authority_lifetime)
      : rules(secrets), trust(ca_file), authority(authority_lifetime) {}

  SecretRules rules;
  TlsTrust trust;  ///< For the real servers.
  CertificateAuthority authority;
};

/// One connection of a command to a host of a secret. Each request and response is parsed and written afresh, and
/// bodies pass a piece at a time.
class SecretConnection {
 public:
  SecretConnection(const SecretGateway& gateway, NetConnection& client, EgressRoute route, Deadline deadline,
                   Duration setup_time)
      : gateway_(gateway),
        client_(client),
        route_(std::move(route)),
        deadline_(std::move(deadline)),
        setup_time_(setup_time) {}

  /// Answers a CONNECT, and serves what comes through the tunnel, with or without TLS.
  /// Both calls throw ProxyErrorResponse while the client can still take one, and HttpError once it cannot.
  void serve_tunnel() {
    if (gateway_.authority.expired()) {
      refuse("503 Service Unavailable", Refusal::Reason::untrusted_proxy,
             "the sandbox has been open for so long that its certificate authority has expired. It gets a new one when "
             "the user closes it, or ends the program that holds it, and then resumes");
    }
    send(client_, "HTTP/1.1 200 Connection established\r\n\r\n");
    constexpr std::string_view handshake_record = "\x16";
    const std::string_view first = client_.read(1, deadline_);
    client_.put_back(first.size());
    tls_ = first == handshake_record;
    if (tls_) accept_tls();
    while (exchange(true)) continue;
  }

  /// Serves the one plain request that the client's connection begins with.
  void serve_request() { exchange(false); }

 private:
  /// The properties of a request that affect how its response is forwarded.
  struct RequestTraits {
    bool wants_head_only = false;
    bool takes_chunks = false;
    bool keeps_alive = false;
  };

  [[noreturn]] void refuse(std::string_view status, Refusal::Reason reason, std::string detail) const {
    throw ProxyErrorResponse(status, Refusal{route_.target, reason, std::move(detail)});
  }

  void send(NetConnection& to, std::string_view bytes) const {
    if (!bytes.empty()) to.send(std::array{bytes}, deadline_);
  }

  static void hang_up(const NetConnection& connection) { os::shut_down(connection.socket().descriptor()); }

  void accept_tls() try {
    client_.accept_tls(gateway_.authority.server_for(route_.target.host), deadline_.within(setup_time_));
  } catch (const HttpError& error) {
    refuse("400 Bad Request", Refusal::Reason::untrusted_proxy,
           concat({"the program gave up its TLS handshake with the proxy (", error.what(),
                   "). For a host with a secret, it must trust the file that $SSL_CERT_FILE names, pin no certificate "
                   "and speak HTTP/1.1"}));
  }

  void connect() {
    const Deadline deadline = deadline_.within(setup_time_);
    // Even a proxy on this machine may pass a request on to another.
    if (!tls_ && route_.is_loopback()) route_.upstream.reset();
    server_.emplace(route_.open(deadline));
    try {
      if (tls_) server_->start_tls(gateway_.trust, route_.target.host, deadline);
    } catch (const HttpError& error) {
      if (error.kind() != HttpError::Kind::untrusted)
        throw ProxyErrorResponse::unreachable(route_.target, error.what());
      refuse(
          "502 Bad Gateway", Refusal::Reason::untrusted_server,
          concat({"the server could not be verified, so it was sent nothing. Only the user can fix this, outside the "
                  "sandbox: ",
                  error.what()}));
    }
  }

  /// Returns whether another request may follow.
  bool exchange(bool may_keep_alive) {
    HttpRequestHead head;
    HttpRequestParser parser(head);
    HttpFeed feed(client_);
    try {
      while (!parser.is_header_done()) {
        if (!feed.advance(parser, deadline_, [](std::string_view) {})) return false;
      }
    } catch (const HttpError& error) {
      if (error.kind() != HttpError::Kind::malformed) throw;
      throw ProxyErrorResponse::bad_request(concat({"a host with a secret takes only HTTP/1.1, and ", error.what()}));
    }
    const BodyFraming framing = BodyFraming::of(parser);
    const RequestTraits request{head.method == "HEAD", head.version == 11,
                                may_keep_alive && head.version == 11 && parser.keep_alive()};
    // A server that ignores a body takes it for the start of another request, whose own body would be the next one's
    // headers, with the secret. So a request with a body is the last on its connection to the server.
    const std::string text = concat({gateway_.rules.request_head(head, {route_.target, tls_, route_.is_loopback()}),
                                     framing.header(), framing.has_body() ? "Connection: close\r\n\r\n" : "\r\n"});

    // The server may close a kept connection at any moment, so only a request that can be repeated uses one.
    const bool repeatable = !framing.has_body() && (head.method == "GET" || request.wants_head_only);
    if (repeatable && server_ && server_keeps_alive_ && server_->reusable()) {
      send_head(text);
      if (server_answers()) return pass_response(request);
    }
    connect();
    send_head(text);
    if (!framing.has_body()) return pass_response(request);

    const auto expects = [](const auto& header) { return ascii::same_ignoring_case(header.first, "expect"); };
    if (request.takes_chunks && std::ranges::any_of(head.headers, expects))
      send(client_, "HTTP/1.1 100 Continue\r\n\r\n");
    return pass_both_ways(request, [&] { pass_request_body(feed, parser, framing); });
  }

  /// If sending fails, reading the response reports the cause.
  void send_head(std::string_view text) {
    if (!ignoring_errors([&] { send(*server_, text); })) hang_up(*server_);
  }

  bool server_answers() try {
    const std::size_t count = server_->read(1, deadline_).size();
    server_->put_back(count);
    return count > 0;
  } catch (const HttpError& error) {
    if (error.kind() == HttpError::Kind::broken) return false;
    throw ProxyErrorResponse::unreachable(route_.target, error.what());
  }

  /// A server may answer before it has read the whole body, so the body is sent by a second thread.
  bool pass_both_ways(const RequestTraits& request, const auto& upload) {
    uploading_ = true;
    std::jthread uploader([&] {
      if (ignoring_errors(upload)) return;
      upload_failed_ = true;
      hang_up(*server_);
    });
    try {
      const bool keeps_alive = pass_response(request);
      uploader.join();
      uploading_ = false;
      server_.reset();
      return keeps_alive && !upload_failed_;
    } catch (const ProxyErrorResponse&) {
      hang_up(*server_);
      uploader.join();
      if (upload_failed_) throw ProxyErrorResponse::bad_request("the request's body is malformed or cut short");
      throw;
    } catch (...) {
      hang_up(*server_);
      hang_up(client_);
      throw;
    }
  }

  /// Once the server takes no more, the rest is read and dropped, so that the client goes on to read the response.
  void pass_request_body(HttpFeed& feed, HttpRequestParser& parser, const BodyFraming& framing) {
    bool server_reads = true;
    const auto pass = [&](std::string_view bytes) {
      server_reads = server_reads && ignoring_errors([&] { send(*server_, bytes); });
      if (server_reads) upload_moved_ = true;
    };
    while (!parser.is_done()) {
      if (!feed.advance(parser, deadline_, [&](std::string_view body) { pass(framing.piece(body)); })) {
        throw HttpError(HttpError::Kind::broken, "the request is cut short");
      }
    }
    pass(framing.end());
  }

  /// As `HttpFeed::advance`, but the server may be silent for as long as an upload moves.
  bool advance_response(HttpFeed& feed, HttpResponseParser& parser, std::string& body) {
    for (;;) {
      try {
        return feed.advance(parser, deadline_, [&](std::string_view bytes) { body = bytes; });
      } catch (const HttpError& error) {
        if (error.kind() != HttpError::Kind::timeout || !upload_moved_.exchange(false)) throw;
      }
    }
  }

  /// Returns whether the client's connection stays open.
  bool pass_response(const RequestTraits& request) {
    HttpFeed feed(*server_);
    HttpResponse head;
    std::optional<HttpResponseParser> parser;
    std::string body;
    try {
      for (std::size_t interim = 0; head.status < 200 && head.status != 101; ++interim) {
        if (interim > limits::http_interim_responses)
          throw HttpError(HttpError::Kind::malformed, "it sent only interim responses");
        head = {};
        parser.emplace(head, request.wants_head_only);
        while (!parser->is_header_done()) {
          if (!advance_response(feed, *parser, body))
            throw HttpError(HttpError::Kind::broken, "it closed the connection without a response");
        }
      }
    } catch (const HttpError& error) {
      throw ProxyErrorResponse::unreachable(route_.target, error.what());
    }
    BodyFraming framing = BodyFraming::of(*parser);
    framing.chunked = !framing.length && !parser->is_done() && request.takes_chunks;
    send(client_, concat({gateway_.rules.response_head(head, !parser->is_done(), route_.target), framing.header(),
                          request.keeps_alive ? "\r\n" : "Connection: close\r\n\r\n"}));

    // A response that is cut short loses what the masker holds back, which may be the start of a secret.
    LineBufferedMask masked = gateway_.rules.mask();
    for (; !parser->is_done(); body.clear()) {
      if (advance_response(feed, *parser, body)) {
        send(client_, framing.piece(masked.add(body)));
      } else if (parser->need_eof() && !upload_failed_) {
        break;
      } else {
        throw HttpError(HttpError::Kind::broken, "the response is cut short");
      }
    }
    send(client_, concat({framing.piece(masked.finish()), framing.end()}));
    server_keeps_alive_ = parser->keep_alive();
    // A server that has refused an upload may never read the rest of it.
    if (!head.ok() && uploading_) hang_up(*server_);
    return request.keeps_alive;
  }

  const SecretGateway& gateway_;
  NetConnection& client_;
  EgressRoute route_;
  const Deadline deadline_;
  const Duration setup_time_;
  bool tls_ = false;
  std::optional<NetConnection> server_;
  bool server_keeps_alive_ = false;
  bool uploading_ = false;
  std::atomic<bool> upload_moved_ = false;
  std::atomic<bool> upload_failed_ = false;
};

}  // namespace paddock::detail
