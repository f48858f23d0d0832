#pragma once

#include <algorithm>
#include <chrono>
#include <mutex>
#include <optional>
#include <string>
#include <utility>

#include <paddock/detail/io/http/sse.hpp>
#include <paddock/detail/io/timer.hpp>
#include <paddock/detail/mcp/http_endpoint.hpp>

namespace paddock::detail::mcp {

/// The Streamable HTTP transport. Each message is a POST, and the response is JSON or an event stream.
class StreamableChannel final : public Channel {
 public:
  StreamableChannel(HttpEndpoint& http, std::size_t limit, Mailbox& mailbox)
      : http_(http), limit_(limit), mailbox_(mailbox) {}
  StreamableChannel(const StreamableChannel&) = delete;
  StreamableChannel& operator=(const StreamableChannel&) = delete;
  ~StreamableChannel() override {
    if (session_.empty()) return;
    ignoring_errors([this] {
      const StopScope timer({}, best_effort_timeout);
      http_.send({.method = "DELETE", .headers = session_headers(), .stop = timer.token(), .repeatable = true});
    });
  }

  [[nodiscard]] Transport transport() const override { return Transport::streamable_http; }

  [[nodiscard]] std::jthread start(OutgoingRequest request) override {
    const RequestId id = request.id;
    return HttpEndpoint::in_background(
        mailbox_, id, [this, request = std::move(request)](const std::stop_token& stop) { exchange(request, stop); });
  }

  void post(const Json& message, Duration limit, const std::stop_token& stop) override {
    http_.post({}, message, session_headers(), limit, stop);
  }

  void set_revision(std::string_view revision) override {
    const std::scoped_lock lock(mutex_);
    revision_ = revision;
  }

  bool listen(const std::stop_token& stop) override {
    bool opened = false;
    const std::string resumed_from = own_stream_.last_event;
    try {
      get(own_stream_, stop, [&](const HttpResponse& head) {
        opened = is_event_stream(head);
        if (opened) mailbox_.set_listening(true);
      });
    } catch (const RequestError& failure) {
      // If the stream has never opened, a 404 only means that the server does not offer one.
      if (listened_ && has_forgotten_session(failure)) mailbox_.stop_accepting(session_ended());
      listened_ = listened_ || opened;
      // An event that is too large to read would be sent again and again.
      if (failure.kind == Kind::malformed && own_stream_.last_event == resumed_from) own_stream_.last_event.clear();
      // The server may no longer know the event to resume from.
      if (failure.kind == Kind::refused && !std::exchange(own_stream_.last_event, {}).empty()) return true;
      return failure.status != 400 && failure.status != 404 && failure.status != 405 && wait_to_reconnect(stop);
    }
    listened_ = listened_ || opened;
    return opened && wait_to_reconnect(stop);
  }

 private:
  /// The state of an event stream that is kept across reconnections.
  struct Stream {
    RequestId request = 0;
    std::optional<Json> response{};
    std::string last_event{};
    std::optional<Duration> retry{};
  };

  bool wait_to_reconnect(const std::stop_token& stop) {
    mailbox_.set_listening(false);
    return sleep_for(own_stream_.retry.value_or(Duration(0)), stop);
  }

  [[nodiscard]] bool has_forgotten_session(const RequestError& failure) const {
    const std::scoped_lock lock(mutex_);
    return !session_.empty() && failure.unknown_session;
  }

  [[nodiscard]] HttpHeaders session_headers() const {
    const std::scoped_lock lock(mutex_);
    HttpHeaders headers;
    if (!session_.empty()) headers.emplace_back("Mcp-Session-Id", session_);
    if (!revision_.empty()) headers.emplace_back("MCP-Protocol-Version", revision_);
    return headers;
  }

  void save_session_id(const HttpResponse& head) {
    const auto id = head.header("mcp-session-id");
    if (!id.empty() && !is_visible(id))
      throw RequestError(Kind::malformed, {"sent a session id that is not plain ASCII"});
    const std::scoped_lock lock(mutex_);
    session_ = id;
  }

  /// Returns whether the stream has more to give.
  bool read_events(Stream& stream, SseParser& parser, std::string_view bytes, const std::stop_token& stop) {
    const auto save_position = [&] {
      stream.last_event = parser.last_event_id();
      if (parser.retry()) stream.retry = parser.retry();
    };
    parser.feed(bytes, [&](const SseEvent& event) {
      save_position();  // This comes first, so that a malformed event is not requested again.
      if (event.name != "message" || ascii::trim(event.data).empty()) return;
      Json message = parse_message(event.data);
      if (stream.request != 0 && !message.contains("method") &&
          json_rpc::read_id(member(message, "id")) == stream.request) {
        // Deliver it only after the connection is back in the pool, because the receiver cancels this thread.
        stream.response.emplace(std::move(message));
        return;
      }
      for (const Json& reply : mailbox_.deliver(std::move(message), stream.request)) try_post(reply, stop);
    });
    save_position();
    return !stream.response;
  }

  void get(Stream& stream, const std::stop_token& stop, std::function<void(const HttpResponse&)> on_head) {
    HttpHeaders headers = session_headers();
    headers.emplace_back("Accept", "text/event-stream");
    if (!stream.last_event.empty()) headers.emplace_back("Last-Event-ID", stream.last_event);
    SseParser parser(limit_, stream.last_event);
    http_.send({.method = "GET",
                .headers = std::move(headers),
                .on_body =
                    [&](const HttpResponse& head, std::string_view bytes) {
                      return is_event_stream(head) && read_events(stream, parser, bytes, stop);
                    },
                .stop = stop,
                .repeatable = true,
                .on_head = std::move(on_head)});
  }

  void exchange(const OutgoingRequest& request, const std::stop_token& stop) {
    Stream stream{.request = request.id};
    const auto resumable = [&] { return !request.stateless && !stream.last_event.empty(); };
    try {
      send(request, stream, stop);
    } catch (const RequestError& failure) {
      const bool other_revision =
          failure.code == error_code::unsupported_revision ||
          (request.stateless && failure.status == 400 && (failure.code == 0 || failure.code == -32000));
      if (has_forgotten_session(failure)) {
        mailbox_.stop_accepting(session_ended());
        throw unsent(session_ended());
      }
      if (other_revision) mailbox_.stop_accepting(RequestError(Kind::lost, {"has changed its revision"}));
      if (failure.kind != Kind::lost || !resumable()) throw;
    }
    if (!stream.response && resumable()) resume(stream, stop);
    if (stream.response) mailbox_.deliver(std::move(*stream.response), request.id);
    // The mailbox ignores this if the answer was delivered.
    throw RequestError(Kind::lost, {"ended its response without the answer"});
  }

  void send(const OutgoingRequest& request, Stream& stream, const std::stop_token& stop) {
    HttpHeaders headers = session_headers();
    headers.emplace_back("Content-Type", "application/json");
    headers.emplace_back("Accept", "application/json, text/event-stream");
    headers.insert(headers.end(), request.headers.begin(), request.headers.end());
    SseParser parser(limit_);
    std::string body;
    const auto on_body = [&](const HttpResponse& head, std::string_view bytes) {
      if (is_event_stream(head)) return read_events(stream, parser, bytes, stop);
      body += bytes;
      if (body.size() > limit_) throw oversized(limit_);
      return true;
    };
    http_.send({.headers = std::move(headers),
                .body = {request.text},
                .on_body = on_body,
                .stop = stop,
                .repeatable = request.repeatable,
                .on_head = [&](const HttpResponse& head) {
                  if (request.opens_session) save_session_id(head);
                }});
    if (!body.empty()) stream.response.emplace(parse_message(body));
  }

  /// Resumes a broken stream without repeating the request. The request was sent, so no error here is marked as unsent.
  void resume(Stream& stream, const std::stop_token& stop) {
    bool is_stream = true;
    for (std::size_t failures = 0; !stream.response && is_stream && !stream.last_event.empty();) {
      sleep_for(std::max(stream.retry.value_or(std::chrono::seconds(1)), Duration(50)), stop);
      const std::string before = stream.last_event;
      try {
        get(stream, stop, [&](const HttpResponse& head) { is_stream = is_event_stream(head); });
      } catch (const RequestError& failure) {
        if (stream.last_event != before) failures = 0;
        if (failure.kind == Kind::malformed) throw;
        if (failure.status / 100 == 4 || ++failures == limits::mcp_resume_failures) {
          throw RequestError(Kind::lost, {"broke off its response, and then ", failure.what()});
        }
      }
    }
  }

  HttpEndpoint& http_;
  std::size_t limit_;
  Mailbox& mailbox_;

  mutable std::mutex mutex_;
  std::string session_;
  std::string revision_;

  // Only the listener thread uses these.
  Stream own_stream_;
  bool listened_ = false;
};

}  // namespace paddock::detail::mcp
