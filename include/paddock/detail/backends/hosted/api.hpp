#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <limits>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include <paddock/core/json.hpp>
#include <paddock/detail/backends/hosted/backend.hpp>
#include <paddock/detail/backends/hosted/retry.hpp>
#include <paddock/detail/core/ascii.hpp>
#include <paddock/detail/io/http/websocket.hpp>
#include <paddock/detail/io/quoter.hpp>
#include <paddock/detail/io/timer.hpp>

namespace paddock::detail::hosted {

/// One request. It borrows `bytes`.
struct Call {
  std::string_view method = "POST";
  std::string path{};
  Json json{};  ///< The body, unless it is null.
  std::vector<std::string_view> bytes{};
  HttpHeaders headers{};
  /// Whether it may go again when its answer is lost. GET, PUT and DELETE always may, unless they stream.
  bool repeatable = false;
  /// Receives the body as it arrives, for as long as that takes.
  ByteSink stream{};
  std::stop_token stop{};
  /// Whether `stop` ends only the waits between attempts, so that what the request makes is never left unknown.
  bool finishes = false;
};

/// One of a provider's HTTP services. Every failure is a HostedError.
class Api {
 public:
  /// `headers` go with each request, and hold `key`.
  Api(std::string_view provider, std::string_view url, const HostedOptions& options, Secret key, HttpHeaders headers)
      : provider_(provider),
        url_(url.substr(0, url.find_last_not_of('/') + 1)),
        options_(options),
        key_(std::move(key)),
        headers_(std::move(headers)),
        calls_(Url::parse(url_, concat({"the URL of ", provider})), options.http),
        streams_(calls_.url(), for_streams(options.http)) {}

  Api(std::string_view provider, std::string_view url, const HostedOptions& options, const Secret& bearer)
      : Api(provider, url, options, bearer, {{"Authorization", "Bearer " + bearer.reveal()}}) {}

  std::string send(const Call& call) const {  // NOLINT(*-use-nodiscard)
    const std::string text = call.json.is_null() ? "" : dump_json(call.json);
    HttpRequest request{.method = call.method,
                        .path = call.path,
                        .headers = headers_,
                        .body = call.bytes,
                        .stop = call.finishes ? std::stop_token() : call.stop,
                        .repeatable = call.repeatable || (call.method != "POST" && !call.stream)};
    if (!text.empty()) request.body = {text};
    if (!request.body.empty())
      request.headers.emplace_back("Content-Type", text.empty() ? "application/octet-stream" : "application/json");
    request.headers.insert(request.headers.end(), call.headers.begin(), call.headers.end());
    if (call.stream) {
      request.on_body = [&](const HttpResponse&, std::string_view bytes) {
        call.stream(bytes);
        return true;
      };
    }
    return requesting(options_, request.repeatable, call.stop, [&] {
      HttpResponse response = translating([&] { return (call.stream ? streams_ : calls_).send(request); });
      if (!response.ok()) throw refusal(response);
      return std::move(response.body);
    });
  }

  [[nodiscard]] Json json(const Call& call) const { return parse(send(call)); }

  /// A sign of life, which must not stall for so long that the next comes too late.
  void beat(Call call) const {
    const StopScope patience({}, std::min<Duration>(options_.lifetime / 3, limits::hosted_urgent_time));
    call.stop = patience.token();
    call.repeatable = true;
    send(call);
  }

  /// Releases what a command has used. Whoever ends the command waits for this, so it gives up soon.
  void hang_up(Call call) const {
    const StopScope patience({}, limits::hosted_urgent_time);
    call.stop = patience.token();
    send(call);
  }

  /// Posts a form with the field `file`, after the field `path` unless that is empty.
  void send_file(std::string target, std::string_view path, std::string_view bytes) const {
    const std::string boundary = random_hex(32);
    const std::string field = concat({"--", boundary, "\r\nContent-Disposition: form-data; name="});
    std::string head = path.empty() ? "" : concat({field, "\"path\"\r\n\r\n", path, "\r\n"});
    head += field + "\"file\"; filename=\"file\"\r\nContent-Type: application/octet-stream\r\n\r\n";
    const std::string tail = concat({"\r\n--", boundary, "--\r\n"});
    send({.path = std::move(target),
          .bytes = {head, bytes, tail},
          .headers = {{"Content-Type", "multipart/form-data; boundary=" + boundary}},
          .repeatable = true});
  }

  /// Asks for a change of state. A second request is refused if the first worked, so a failure counts only if the
  /// sandbox is still `unchanged`.
  template <std::predicate Unchanged>
  void change(std::string path, const std::stop_token& stop, const Unchanged& unchanged) const {
    try {
      send({.path = std::move(path), .repeatable = true, .stop = stop});
    } catch (const HostedError&) {
      if (unchanged()) throw;
    }
  }

  /// Null if the provider has no such thing.
  Json find(const Call& call) const {  // NOLINT(*-use-nodiscard)
    try {
      const std::string body = send(call);
      return body.empty() ? Json::object() : parse(body);
    } catch (const HostedError& error) {
      if (error.status() == 404 || error.status() == 410) return {};
      throw;
    }
  }

  [[nodiscard]] Json parse(std::string_view text) const {
    try {
      return parse_json(text);
    } catch (const JsonError&) {
      throw malformed("is not JSON");
    }
  }

  /// A member that will be part of a URL.
  [[nodiscard]] std::string id_in(const Json& object, std::string_view key) const {
    if (!is_plain_id(string_member(object, key))) throw malformed(concat({"has no valid \"", key, "\""}));
    return std::string(string_member(object, key));
  }

  [[nodiscard]] HostedError malformed(std::string_view fault) const {
    return {Fault::unknown_outcome, concat({"an answer from ", provider_, " ", fault})};
  }

  /// A failure that the provider reported in its own words.
  [[nodiscard]] HostedError said(Fault kind, std::string_view what, std::string_view words, int status = 0,
                                 std::optional<Duration> wait = {}) const {
    Quoter quote;
    quote.hide(key_.reveal());
    const std::string shown = quote(ascii::trim(words));
    return {kind, concat({provider_, " ", what, shown.empty() ? "" : ": ", shown}), status, wait};
  }

  /// Opens a WebSocket. Nothing has started before its first message, so that can be tried again.
  [[nodiscard]] std::shared_ptr<WebSocket> socket(std::string_view path, const std::stop_token& stop) const {
    return requesting(options_, true, stop, [&] {
      return translating([&] {
        return std::make_shared<WebSocket>(
            concat({url_, path}), WebSocketOptions{.http = for_sockets(options_.http), .headers = headers_}, stop);
      });
    });
  }

  template <std::invocable<const WebSocketMessage&> Handler>
  void receive_all(WebSocket& socket, const std::stop_token& stop, const Handler& handle) const {
    while (const auto message = translating([&] { return socket.receive(stop); })) handle(*message);
  }

 private:
  static HttpOptions for_sockets(HttpOptions options) {
    options.idle_timeout = std::min<Duration>(options.idle_timeout, limits::hosted_socket_silence_time);
    return options;
  }

  static HttpOptions for_streams(HttpOptions options) {
    options.timeout = longest_wait;
    options.max_stream_bytes = std::numeric_limits<std::size_t>::max();
    return options;
  }

  template <std::invocable Action>
  std::invoke_result_t<Action> translating(const Action& action) const {
    try {
      return action();
    } catch (const WebSocketRefusedError& error) {
      throw refusal(error.response());
    } catch (const HttpError& error) {
      if (error.kind() == HttpError::Kind::unreachable)
        throw said(Fault::unreachable, "cannot be reached", error.what());
      if (error.kind() == HttpError::Kind::untrusted) throw said(Fault::refused, "cannot be trusted", error.what());
      throw said(Fault::unknown_outcome, "gave no whole answer", error.what());
    }
  }

  static std::string words_in(const std::string& body) {
    Json json;
    ignoring_errors([&] { json = parse_json(body); });
    for (const auto words : {string_member(json, "message"), string_member(member(json, "error"), "message"),
                             string_member(json, "error")}) {
      if (!words.empty()) return std::string(words);
    }
    return body;
  }

  /// No two providers give a quota the same status.
  [[nodiscard]] HostedError refusal(const HttpResponse& response) const {
    const int status = response.status;
    const std::string words = words_in(response.body);
    const auto error = [&](Fault kind, std::string_view what) {
      return said(kind, concat({what, " (HTTP ", std::to_string(status), ")"}), words, status, response.retry_after());
    };
    if (status == 507) throw SandboxError("the sandbox's disk is full");
    const bool may_be_quota = status == 400 || status == 403 || status == 429 || status == 503;
    if (status == 402 || (may_be_quota && speaks_of_quota(words)))
      return error(Fault::quota, "says that the account is over its quota");
    if (status == 401 || status == 403) return error(Fault::credentials, "did not accept the key");
    if (status == 429) return error(Fault::rate_limit, "limits the rate of requests");
    if (status == 408 || status >= 500) return error(Fault::unknown_outcome, "failed");
    return error(Fault::refused, "refused the request");
  }

  std::string_view provider_;
  std::string url_;
  HostedOptions options_;
  Secret key_;
  HttpHeaders headers_;
  HttpClient calls_;
  HttpClient streams_;
};

/// For a provider that keeps a command's output. `read` is told how many bytes are known, gives its sink the rest, and
/// is called again when the connection is cut.
template <std::invocable<std::uint64_t, const ByteSink&> Read>
void following(const HostedOptions& options, const ByteSink& sink, const std::stop_token& stop, const Read& read) {
  std::uint64_t delivered = 0;
  const auto reaches_end = [&] {
    const std::uint64_t before = delivered;
    try {
      read(before, [&](std::string_view text) {
        delivered += text.size();
        sink(text);
      });
      return true;
    } catch (const HostedError& error) {
      if (error.kind() != Fault::unknown_outcome || delivered == before) throw;
      return false;  // progress earns a fresh set of attempts
    }
  };
  once_started([&] {
    while (!retrying(options, {Fault::unknown_outcome}, stop, reaches_end)) throw_if_stopped(stop);
  });
}

/// Drops the first `count` bytes, for a provider that can give output only from its start.
inline ByteSink skipping(std::uint64_t count, ByteSink sink) {
  return [count, sink = std::move(sink)](std::string_view text) mutable {
    const auto known = std::min<std::uint64_t>(count, text.size());
    count -= known;
    if (known < text.size()) sink(text.substr(known));
  };
}

/// Runs an action at the end of a scope, whose own failure is the one to report.
template <std::invocable Action>
class Finally {
 public:
  explicit Finally(Action action) : action_(std::move(action)) {}
  Finally(const Finally&) = delete;
  Finally& operator=(const Finally&) = delete;
  ~Finally() { ignoring_errors(action_); }

 private:
  Action action_;
};

inline Keyboard keyboard_of(std::shared_ptr<WebSocket> socket) {
  return [socket = std::move(socket)](std::string_view keys, const std::stop_token& stop) {
    socket->send_binary(keys, stop);
  };
}

/// For a terminal that starts a shell and carries its bytes in binary messages. The command is typed once a text
/// message has `ready` in its member `key`, or at once if there is no key.
inline void converse(const Api& api, const std::shared_ptr<WebSocket>& socket, std::string_view command,
                     const std::function<void(Keyboard)>& opened, const ByteSink& sink, const std::stop_token& stop,
                     std::string_view key = {}, std::string_view ready = {}) {
  const Finally hang_up([&] { socket->close(); });
  opened(keyboard_of(socket));
  bool typed = command.empty();
  const auto type = [&] {
    // If it cannot be sent, receiving says why.
    if (!std::exchange(typed, true))
      ignoring_errors([&] { socket->send_binary(concat({" exec ", command, "\n"}), stop); });
  };
  if (key.empty()) type();
  api.receive_all(*socket, stop, [&](const WebSocketMessage& message) {
    if (message.binary) return sink(message.data);
    Json control;
    ignoring_errors([&] { control = parse_json(message.data); });
    if (!key.empty() && string_member(control, key) == ready) type();
    if (string_member(control, "type") == "error" || string_member(control, "status") == "error")
      throw api.said(Fault::refused, "closed the terminal", message.data);
  });
}

inline PortAddress address_of(std::string_view text, std::map<std::string, std::string> headers = {}) {
  const Url url = Url::parse(text, "the address that the provider gave");
  return {.host = url.host,
          .port = url.port,
          .tls = url.tls,
          .path = concat({url.path.empty() ? "/" : url.path, url.query.empty() ? "" : "?", url.query}),
          .headers = std::move(headers)};
}

/// Rounded up.
template <class Unit>
std::int64_t whole(Duration time) {
  return std::chrono::ceil<Unit>(time).count();
}

inline void set_if_given(Json& object, const char* key, const std::string& value) {
  if (!value.empty()) object[key] = value;
}

inline void set_if_given(Json& object, const char* key, std::optional<int> value) {
  if (value) object[key] = *value;
}

}  // namespace paddock::detail::hosted
