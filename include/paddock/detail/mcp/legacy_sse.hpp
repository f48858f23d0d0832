#pragma once

#include <string>
#include <thread>
#include <utility>

#include <paddock/detail/io/http/sse.hpp>
#include <paddock/detail/mcp/http_endpoint.hpp>

namespace paddock::detail::mcp {

/// The HTTP+SSE transport of revision 2024-11-05. One stream carries all of the server's messages, and its first event
/// names the endpoint to POST to.
class LegacySseChannel final : public Channel {
 public:
  /// Blocks until the server has named the endpoint.
  LegacySseChannel(HttpEndpoint& http, const McpOptions& options, Mailbox& mailbox, const std::stop_token& stop)
      : http_(http), mailbox_(mailbox) {
    Mailbox::PendingRequest pending(mailbox, true);
    reader_ = std::jthread([this, id = pending.id(), limit = options.max_message_bytes](const std::stop_token& ended) {
      read(id, limit, ended);
    });
    const auto incoming = pending.take(after(options.connect_timeout), stop);
    if (!incoming) throw RequestError(Kind::timeout, {"did not name its endpoint in time"});
    if (const auto* failure = std::get_if<RequestError>(&*incoming)) throw RequestError(*failure);
  }

  [[nodiscard]] Transport transport() const override { return Transport::legacy_sse; }

  [[nodiscard]] std::jthread start(OutgoingRequest request) override {
    return HttpEndpoint::in_background(
        mailbox_, request.id, [this, text = std::move(request.text)](const std::stop_token& stop) {
          try {
            http_.send(
                {.path = endpoint_, .headers = {{"Content-Type", "application/json"}}, .body = {text}, .stop = stop});
          } catch (const RequestError& failure) {
            if (failure.status != 404) throw;
            mailbox_.stop_accepting(session_ended());
            throw unsent(session_ended());
          }
        });
  }

  void post(const Json& message, Duration limit, const std::stop_token& stop) override {
    http_.post(endpoint_, message, {}, limit, stop);
  }

 private:
  void read(RequestId opening, std::size_t limit, const std::stop_token& stop) {
    SseParser parser(limit);
    const auto on_body = [&](const HttpResponse& head, std::string_view bytes) {
      if (!is_event_stream(head)) throw RequestError(Kind::malformed, {"sent no stream of events"});
      parser.feed(bytes, [&](const SseEvent& event) { take(event, opening, stop); });
      return true;
    };
    try {
      http_.send({.method = "GET",
                  .headers = {{"Accept", "text/event-stream"}},
                  .on_body = on_body,
                  .stop = stop,
                  .repeatable = true},
                 &stream_url_);
      mailbox_.close(RequestError(Kind::lost, {"closed its stream"}));
    } catch (const std::exception& error) {
      mailbox_.close(as_request_error(error));
    }
  }

  void take(const SseEvent& event, RequestId opening, const std::stop_token& stop) {
    if (endpoint_.empty()) {
      if (event.name != "endpoint") return;
      auto target = target_within(stream_url_, ascii::trim(event.data));
      if (!target) throw RequestError(Kind::malformed, {"named an endpoint that is not on its own origin"});
      endpoint_ = std::move(*target);
      mailbox_.deliver(json_rpc::result_reply(opening, Json::object()));
    } else if (event.name == "message" && !ascii::trim(event.data).empty()) {
      for (const Json& reply : mailbox_.deliver(parse_message(event.data))) try_post(reply, stop);
    }
  }

  HttpEndpoint& http_;
  Mailbox& mailbox_;
  Url stream_url_;        // Only the reader thread uses it.
  std::string endpoint_;  // It is set once, before the constructor returns.
  std::jthread reader_;
};

}  // namespace paddock::detail::mcp
