#pragma once

#include <string>
#include <thread>
#include <utility>

#include <paddock/detail/io/http/sse.hpp>
#include <paddock/detail/mcp/link.hpp>

namespace paddock::detail::mcp {

/// HTTP+SSE, of 2024-11-05: one stream brings all that the server says, and first names where to POST.
class LegacySseChannel final : public Channel {
 public:
  /// Returns once that address is known.
  LegacySseChannel(Link& link, const McpOptions& options, Mailbox& mailbox, const std::stop_token& stop)
      : link_(link), mailbox_(mailbox) {
    Mailbox::Ticket ticket(mailbox, true);
    reader_ = std::jthread([this, id = ticket.id(), limit = options.max_message_bytes](const std::stop_token& ended) {
      read(id, limit, ended);
    });
    const auto letter = ticket.take(after(options.connect_timeout), stop);
    if (!letter) throw Fault(Kind::timeout, {"did not name its endpoint in time"});
    if (const auto* fault = std::get_if<Fault>(&*letter)) throw Fault(*fault);
  }

  [[nodiscard]] Transport transport() const override { return Transport::legacy_sse; }

  [[nodiscard]] std::jthread start(Outgoing request) override {
    return Link::in_background(
        mailbox_, request.id, [this, text = std::move(request.text)](const std::stop_token& stop) {
          try {
            link_.send(
                {.path = endpoint_, .headers = {{"Content-Type", "application/json"}}, .body = {text}, .stop = stop});
          } catch (const Fault& fault) {
            if (fault.status != 404) throw;
            const Fault ended(Kind::lost, {"has ended the session"});
            mailbox_.retire(ended);
            throw unsent(ended);
          }
        });
  }

  void post(const Json& message, Duration limit, const std::stop_token& stop) override {
    link_.post(endpoint_, message, {}, limit, stop);
  }

 private:
  void read(RequestId opening, std::size_t limit, const std::stop_token& stop) {
    SseParser parser(limit);
    const auto on_body = [&](const HttpResponse& head, std::string_view bytes) {
      if (!is_event_stream(head)) throw Fault(Kind::malformed, {"sent no stream of events"});
      parser.feed(bytes, [&](const SseEvent& event) { take(event, opening, stop); });
      return true;
    };
    try {
      link_.send({.method = "GET",
                  .headers = {{"Accept", "text/event-stream"}},
                  .on_body = on_body,
                  .stop = stop,
                  .repeatable = true},
                 &stream_url_);
      mailbox_.close(Fault(Kind::lost, {"closed its stream"}));
    } catch (const Fault& fault) {
      mailbox_.close(fault);
    } catch (const std::exception& error) {
      mailbox_.close(Fault(Kind::lost, {"was lost: ", error.what()}));
    }
  }

  void take(const SseEvent& event, RequestId opening, const std::stop_token& stop) {
    if (endpoint_.empty()) {
      if (event.name != "endpoint") return;
      auto target = target_within(stream_url_, ascii::trim(event.data));
      if (!target) throw Fault(Kind::malformed, {"named an endpoint that is not on its own origin"});
      endpoint_ = std::move(*target);
      mailbox_.deliver(result_reply(opening, Json::object()));
    } else if (event.name == "message" && !ascii::trim(event.data).empty()) {
      for (const Json& reply : mailbox_.deliver(parse_message(event.data))) try_post(reply, stop);
    }
  }

  Link& link_;
  Mailbox& mailbox_;
  Url stream_url_;        // the reader's own
  std::string endpoint_;  // set once, before the constructor returns
  std::jthread reader_;
};

}  // namespace paddock::detail::mcp
