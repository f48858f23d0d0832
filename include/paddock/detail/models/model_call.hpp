#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include <paddock/detail/io/error_text_sanitizer.hpp>
#include <paddock/detail/io/retry.hpp>
#include <paddock/detail/models/base_url_hint.hpp>
#include <paddock/detail/models/server_fault.hpp>
#include <paddock/detail/models/split_surrogates.hpp>
#include <paddock/detail/models/time_limits.hpp>
#include <paddock/detail/models/wire_format.hpp>

namespace paddock::detail {

/// A stored conversation may have taken the input of an attempt that broke, and must not take it twice. Nor may the
/// server make a hosted call twice on one approval.
inline bool is_repeatable(const ModelRequest& request) {
  const auto items = request.input.items();
  for (auto item = items.rbegin(); item != items.rend() && !is_model_output(*item); ++item) {
    if (const auto* result = item->as<ToolResult>(); result != nullptr && result->approved) return false;
  }
  return request.conversation_id.empty();
}

/// Gets one reply, in as many attempts as that takes. `wire.quirks` gains what the attempts reveal.
class ModelCall {
 public:
  /// An error for which `is_final` holds is not retried.
  ModelCall(const ModelEndpoint& endpoint, WireRequest& wire, std::function<bool(const ServerFault&)> is_final)
      : is_final_(std::move(is_final)),
        endpoint_(endpoint),
        wire_(wire),
        request_(wire.request),
        body_(endpoint.format.write(wire)),
        backoff_(limits_of(endpoint.options.retry), request_.stop),
        allowance_(endpoint.options.retry, request_) {}

  /// The server's error in the last attempt, if it gave one.
  [[nodiscard]] const std::optional<ServerFault>& fault() const { return fault_; }

  ModelResponse run() {
    while (true) {
      fault_.reset();
      headers_ = headers();
      try {
        if (auto response = attempt()) return std::move(*response);
      } catch (const ServerFault& fault) {
        recover_from(fault_.emplace(fault));
      } catch (const HttpError& error) {
        if (in_callback_) throw;
        recover_from(error);
      } catch (const JsonError& error) {
        if (in_callback_) throw;
        const bool cut = dynamic_cast<const TruncatedJsonError*>(&error) != nullptr;
        retry_or_throw(
            MalformedReplyError(concat({"the reply from ", server(), " is malformed: ", quote(error.what())})),
            cut && repeatable());
      }
    }
  }

 private:
  static RetryLimits limits_of(const RetryPolicy& policy) {
    return {.first_pause = policy.first_backoff_time,
            .longest_pause = policy.max_backoff_time,
            .longest_requested_wait = policy.max_requested_wait_time};
  }

  /// Returns nothing if the response shows that the request must be rewritten for this server.
  std::optional<ModelResponse> attempt() {
    const DeltaSink deltas = delta_sink();
    std::unique_ptr<ReplyReader> reader;
    std::optional<SseParser> events;
    std::string whole;
    bool ended = false;
    bool rewritten = false;
    SurrogateJoiner joiner([&](const SseEvent& event) { ended = ended || reader->read_event(event); });
    const SseParser::Handler on_event = std::ref(joiner);
    const auto on_body = [&](const HttpResponse& head, std::string_view bytes) {
      if (!reader) {
        rewritten = detect_llama_cpp(head);
        if (rewritten) return false;
        wire_.quirks.lists_windows |= wire_.quirks.may_drop_input && ascii::contains(bytes, R"("fp_ollama")");
        if (is_event_stream(head, bytes)) events.emplace();
        reader = endpoint_.format.make_reader(events ? deltas : nullptr);
        reader->note_request(body_);
      }
      if (events) {
        events->feed(bytes, on_event);
      } else {
        check_response_size(whole.size() + bytes.size(), endpoint_.options.http.max_response_bytes);
        whole += bytes;
      }
      return !ended;
    };
    const std::string path = endpoint_.format.path(wire_);
    const HttpResponse response = endpoint_.http.send({.path = path,
                                                       .headers = headers_,
                                                       .body = body_.pieces(),
                                                       .on_body = std::ref(on_body),
                                                       .stop = request_.stop,
                                                       .repeatable = repeatable()});
    if (rewritten || (!response.ok() && detect_llama_cpp(response))) return std::nullopt;
    if (!response.ok()) throw read_fault(response);
    if (!reader) throw unfinished_reply();
    if (events) {
      events->feed("\n\n", on_event);  // Not every server ends its last event.
      joiner.release();
      return reader->end_stream();
    }
    if (ascii::trim(whole).starts_with('<'))
      throw JsonError(concat({"not valid JSON: it is a web page (", path_hint(), ")"}));
    ModelResponse reply = reader->read_body(parse_json(whole));
    if (deltas) {
      for (const Item& item : reply.items) replay_deltas(item, deltas);
    }
    return reply;
  }

  /// Servers and gateways do not always stream when asked, or label a stream as one.
  [[nodiscard]] bool is_event_stream(const HttpResponse& head, std::string_view start) const {
    const std::string type = ascii::lower(head.header("content-type"));
    if (ascii::contains(type, "event-stream") || start.starts_with("data:") || start.starts_with("event:")) return true;
    return wire_.streams() && !start.starts_with('{') && !start.starts_with('[') && !ascii::contains(type, "json") &&
           !ascii::contains(type, "html");
  }

  DeltaSink delta_sink() {
    if (!request_.stream || !request_.on_event) return nullptr;
    return [this](ModelEvent event) {
      // Text that comes before the schema applies may be a draft, which nobody should see.
      if (wire_.defers_schema() && std::holds_alternative<TextDelta>(event)) return;
      in_callback_ = true;
      request_.on_event(std::move(event));
      in_callback_ = false;
    };
  }

  [[nodiscard]] HttpHeaders headers() const {
    HttpHeaders all{{"Content-Type", "application/json"},
                    {"Accept", wire_.streams() ? "text/event-stream" : "application/json"}};
    endpoint_.format.add_headers(all, endpoint_.options, current_key(endpoint_.options));
    all.insert(all.end(), request_.settings.extra_headers.begin(), request_.settings.extra_headers.end());
    return all;
  }

  /// llama.cpp silently ignores what it does not understand, so its Server header is the only warning.
  /// Returns whether the request had to be rewritten.
  bool detect_llama_cpp(const HttpResponse& head) {
    if (endpoint_.options.server != ServerKind::automatic || head.header("server") != "llama.cpp") return false;
    const Quirks quirks = endpoint_.quirks_for(ServerKind::llama_cpp, wire_.quirks);
    const bool changed = adapt_to(quirks);
    wire_.quirks = quirks;
    return changed;
  }

  /// Adopts `quirks` if they change the request, and returns whether they do.
  bool adapt_to(const Quirks& quirks) {
    if (quirks == wire_.quirks) return false;
    RequestBody body = endpoint_.format.write({request_, wire_.model, quirks});
    if (body.pieces() == body_.pieces()) return false;
    wire_.quirks = quirks;
    body_ = std::move(body);
    return true;
  }

  [[nodiscard]] bool repeatable() const { return is_repeatable(request_); }

  void recover_from(const HttpError& error) {
    const std::string message = quote(error.what());
    using enum HttpError::Kind;
    if (error.kind() == malformed) throw MalformedReplyError(message);
    if (error.kind() == timeout) {
      if (!wire_.streams() && !wire_.quirks.refuses_stream) {  // The model may have been busy with a long reply.
        Quirks streaming = wire_.quirks;
        streaming.needs_stream = true;
        adapt_to(streaming);
      }
      // Each attempt may take many minutes, so a stall gets one more chance and no others.
      return retry_or_throw(ModelTimeoutError(message), repeatable() && !std::exchange(stalled_, true));
    }
    retry_or_throw(ModelConnectionError(message),
                   error.kind() == unreachable || (error.kind() == broken && repeatable()));
  }

  void recover_from(const ServerFault& fault) {
    std::string message = concat({server(), " answered ", std::to_string(fault.status), ": ", quote(fault.message)});
    if (!fault.request_id.empty()) message += concat({" (request ", quote(fault.request_id), ")"});
    if (fault.is_context_length())
      throw ContextLengthError(message, fault.status, quote(fault.code), fault.token_limit());
    const bool size_tells = !fault.rate_omits_cached_tokens || allowance_.is_outlasted();
    if (const auto limit = fault.input_tokens_per_minute; limit && size_tells && seems_to_exceed(*limit)) {
      message += concat({" (this request alone seems to exceed the ", std::to_string(*limit), " tokens a minute)"});
      throw ContextLengthError(message, fault.status, quote(fault.code), limit);
    }
    if (is_unknown_path(fault, endpoint_.http.url(), endpoint_.format.path(wire_))) {
      message += concat({" (", quote(path_hint()), ")"});
    }
    if (fault.status / 100 == 3) message += " (redirects are not followed: give the final address as the base URL)";
    if (fault.wait > endpoint_.options.retry.max_requested_wait_time) {
      message += concat({" (it asks for a wait of ", std::to_string(fault.wait->count() / 1000), " s)"});
    }
    if (fault.after_acceptance && !repeatable()) throw LateServerError(message, fault.status, quote(fault.code));
    retry_or_throw(ModelServerError(message, fault.status, quote(fault.code)),
                   fault.is_transient() && !is_final_(fault), fault.wait, is_short_rate_limit(fault));
  }

  /// Whether the request is above a limit on tokens, going by the size of its text. Once waiting has not helped, it is
  /// enough that it could be.
  [[nodiscard]] bool seems_to_exceed(std::int64_t tokens) const {
    constexpr std::int64_t usual_bytes_per_token = 4;
    std::int64_t bytes = 0;
    for (const std::string_view piece : body_.pieces()) bytes += std::ssize(piece);
    std::int64_t attached = 0;
    for (const Item& item : request_.input) {
      const auto* message = item.as<Message>();
      const auto* result = item.as<ToolResult>();
      if (message == nullptr && result == nullptr) continue;
      for (const Attachment& one : message != nullptr ? message->attachments : result->attachments) {
        attached += std::ssize(one.url);
      }
    }
    return (allowance_.is_outlasted() ? bytes : (bytes - attached) / usual_bytes_per_token) > tokens;
  }

  template <std::derived_from<ModelError> E>
  void retry_or_throw(E error, bool may_retry, std::optional<Duration> requested_wait = {}, bool rate_limited = false) {
    const auto announce = [&](Duration delay) {
      if (!request_.on_event) return;
      request_.on_event(Retrying{.attempt = backoff_.failures(), .delay = delay, .reason = error.what()});
    };
    if (may_retry) throw_if_stopped(request_.stop);
    if (!may_retry || !allowance_.allows(rate_limited) || !backoff_.wait(requested_wait, announce)) {
      throw E(std::move(error));
    }
  }

  [[nodiscard]] std::string path_hint() const {
    return base_url_hint(endpoint_.http.url(), endpoint_.format.path(wire_), endpoint_.format.name);
  }

  [[nodiscard]] std::string server() const { return "the model server at " + endpoint_.http.url().endpoint(); }

  [[nodiscard]] std::string quote(std::string_view words) const {
    return ErrorTextSanitizer(endpoint_.http.url(), headers_)(words);
  }

  std::function<bool(const ServerFault&)> is_final_;
  const ModelEndpoint& endpoint_;
  WireRequest& wire_;
  const ModelRequest& request_;
  RequestBody body_;
  HttpHeaders headers_;
  Backoff backoff_;
  RetryAllowance allowance_;
  std::optional<ServerFault> fault_;
  bool stalled_ = false;
  bool in_callback_ = false;  // An exception from the caller's callback is not a server error.
};

}  // namespace paddock::detail
