#pragma once

#include <algorithm>
#include <chrono>
#include <mutex>
#include <optional>
#include <string>
#include <utility>

#include <paddock/detail/io/http/sse.hpp>
#include <paddock/detail/io/timer.hpp>
#include <paddock/detail/mcp/link.hpp>

namespace paddock::detail::mcp {

/// Streamable HTTP: a POST for each message, answered by JSON or by a stream of events.
class StreamableChannel final : public Channel {
 public:
  StreamableChannel(Link& link, std::size_t limit, Mailbox& mailbox) : link_(link), limit_(limit), mailbox_(mailbox) {}
  StreamableChannel(const StreamableChannel&) = delete;
  StreamableChannel& operator=(const StreamableChannel&) = delete;
  ~StreamableChannel() override { end_session(); }

  [[nodiscard]] Transport transport() const override { return Transport::streamable_http; }

  [[nodiscard]] std::jthread start(Outgoing request) override {
    const RequestId id = request.id;
    return Link::in_background(
        mailbox_, id, [this, request = std::move(request)](const std::stop_token& stop) { exchange(request, stop); });
  }

  void post(const Json& message, Duration limit, const std::stop_token& stop) override {
    link_.post({}, message, session_headers(), limit, stop);
  }

  void settle(std::string_view revision) override {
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
    } catch (const Fault& fault) {
      // Where there has never been a stream, a 404 only says that the server has none.
      if (listened_ && has_forgotten_session(fault)) mailbox_.retire(session_ended());
      listened_ = listened_ || opened;
      // An event that is too large to read would be sent again and again.
      if (fault.kind == Kind::malformed && own_stream_.last_event == resumed_from) own_stream_.last_event.clear();
      // The server may no longer know the event to resume from.
      if (fault.kind == Kind::refused && !std::exchange(own_stream_.last_event, {}).empty()) return true;
      return fault.status != 400 && fault.status != 404 && fault.status != 405 && wait_to_reconnect(stop);
    }
    listened_ = listened_ || opened;
    return opened && wait_to_reconnect(stop);
  }

 private:
  /// What outlasts the connections of one stream.
  struct Stream {
    RequestId request = 0;
    std::optional<Json> response{};
    std::string last_event{};
    std::optional<Duration> retry{};
  };

  static Fault session_ended() { return {Kind::lost, {"has ended the session"}}; }

  bool wait_to_reconnect(const std::stop_token& stop) {
    mailbox_.set_listening(false);
    return sleep_for(own_stream_.retry.value_or(Duration(0)), stop);
  }

  [[nodiscard]] bool has_forgotten_session(const Fault& fault) const {
    const std::scoped_lock lock(mutex_);
    return !session_.empty() && fault.unknown_session;
  }

  [[nodiscard]] HttpHeaders session_headers() const {
    const std::scoped_lock lock(mutex_);
    HttpHeaders headers;
    if (!session_.empty()) headers.emplace_back("Mcp-Session-Id", session_);
    if (!revision_.empty()) headers.emplace_back("MCP-Protocol-Version", revision_);
    return headers;
  }

  void note_session(const HttpResponse& head) {
    const auto id = head.header("mcp-session-id");
    if (!id.empty() && !is_visible(id)) throw Fault(Kind::malformed, {"sent a session id that is not plain ASCII"});
    const std::scoped_lock lock(mutex_);
    session_ = id;
  }

  /// Returns whether the stream has more to give.
  bool read_events(Stream& stream, SseParser& parser, std::string_view bytes, const std::stop_token& stop) {
    const auto note_place = [&] {
      stream.last_event = parser.last_event_id();
      if (parser.retry()) stream.retry = parser.retry();
    };
    parser.feed(bytes, [&](const SseEvent& event) {
      note_place();  // first, or a bad event would be asked for again and again
      if (event.name != "message" || ascii::trim(event.data).empty()) return;
      Json message = parse_message(event.data);
      if (stream.request != 0 && !message.contains("method") && id_in(member(message, "id")) == stream.request) {
        // Held back until the connection is put away, since its taker hangs up.
        stream.response.emplace(std::move(message));
        return;
      }
      for (const Json& reply : mailbox_.deliver(std::move(message), stream.request)) try_post(reply, stop);
    });
    note_place();
    return !stream.response;
  }

  void get(Stream& stream, const std::stop_token& stop, std::function<void(const HttpResponse&)> on_head) {
    HttpHeaders headers = session_headers();
    headers.emplace_back("Accept", "text/event-stream");
    if (!stream.last_event.empty()) headers.emplace_back("Last-Event-ID", stream.last_event);
    SseParser parser(limit_, stream.last_event);
    link_.send({.method = "GET",
                .headers = std::move(headers),
                .on_body =
                    [&](const HttpResponse& head, std::string_view bytes) {
                      return is_event_stream(head) && read_events(stream, parser, bytes, stop);
                    },
                .stop = stop,
                .repeatable = true,
                .on_head = std::move(on_head)});
  }

  void exchange(const Outgoing& request, const std::stop_token& stop) {
    Stream stream{.request = request.id};
    const auto resumable = [&] { return !request.stateless && !stream.last_event.empty(); };
    try {
      send(request, stream, stop);
    } catch (const Fault& fault) {
      const bool other_era = fault.code == error_code::unsupported_revision ||
                             (request.stateless && fault.status == 400 && (fault.code == 0 || fault.code == -32000));
      if (has_forgotten_session(fault)) {
        mailbox_.retire(session_ended());
        throw unsent(session_ended());
      }
      if (other_era) mailbox_.retire(Fault(Kind::lost, {"has changed its revision"}));
      if (fault.kind != Kind::lost || !resumable()) throw;
    }
    if (!stream.response && resumable()) resume(stream, stop);
    if (stream.response) mailbox_.deliver(std::move(*stream.response), request.id);
    throw Fault(Kind::lost, {"ended its response without the answer"});  // which is void if the answer has come
  }

  void send(const Outgoing& request, Stream& stream, const std::stop_token& stop) {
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
    link_.send({.headers = std::move(headers),
                .body = {request.text},
                .on_body = on_body,
                .stop = stop,
                .repeatable = request.repeatable,
                .on_head = [&](const HttpResponse& head) {
                  if (request.opens_session) note_session(head);
                }});
    if (!body.empty()) stream.response.emplace(parse_message(body));
  }

  /// Picks up a stream where it broke off. That repeats nothing, but the request was sent whatever happens here.
  void resume(Stream& stream, const std::stop_token& stop) {
    bool is_stream = true;
    for (std::size_t failures = 0; !stream.response && is_stream && !stream.last_event.empty();) {
      sleep_for(std::max(stream.retry.value_or(std::chrono::seconds(1)), Duration(50)), stop);
      const std::string before = stream.last_event;
      try {
        get(stream, stop, [&](const HttpResponse& head) { is_stream = is_event_stream(head); });
      } catch (const Fault& fault) {
        if (stream.last_event != before) failures = 0;
        if (fault.kind == Kind::malformed) throw;
        if (fault.status / 100 == 4 || ++failures == limits::mcp_resume_failures) {
          throw Fault(Kind::lost, {"broke off its response, and then ", fault.what()});
        }
      }
    }
  }

  /// Returns whether the server agreed.
  bool end_session() noexcept try {
    if (session_.empty()) return true;
    const StopScope timer({}, courtesy_time);
    return link_.send({.method = "DELETE", .headers = session_headers(), .stop = timer.token(), .repeatable = true})
        .ok();
  } catch (const std::exception&) {
    return false;
  }

  Link& link_;
  std::size_t limit_;
  Mailbox& mailbox_;

  mutable std::mutex mutex_;
  std::string session_;
  std::string revision_;

  // The listener's own.
  Stream own_stream_;
  bool listened_ = false;
};

}  // namespace paddock::detail::mcp
