#pragma once

#include <algorithm>
#include <chrono>
#include <concepts>
#include <cstdint>
#include <functional>
#include <limits>
#include <map>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include <paddock/core/json.hpp>
#include <paddock/detail/backends/hosted/backend.hpp>
#include <paddock/detail/backends/hosted/retry.hpp>
#include <paddock/detail/core/ascii.hpp>
#include <paddock/detail/io/crypto.hpp>
#include <paddock/detail/io/error_text_sanitizer.hpp>
#include <paddock/detail/io/http/sse.hpp>
#include <paddock/detail/io/http/websocket.hpp>
#include <paddock/detail/io/timer.hpp>
#include <paddock/detail/platform/this_process.hpp>

namespace paddock::detail::hosted {

/// One request. It does not own the text that `bytes` refers to.
struct Call {
  std::string_view method = "POST";
  std::string path{};
  Json json{};  ///< The body, unless it is null.
  std::vector<std::string_view> bytes{};
  HttpHeaders headers{};
  /// Whether it may be sent again if its answer is lost. GET, PUT and DELETE always may, unless they stream.
  bool repeatable = false;
  /// Receives the body as it arrives, for as long as that takes.
  ByteSink stream{};
  std::stop_token stop{};
  /// Whether `stop` ends only the waits between attempts, so that what the request makes is never left unknown.
  bool runs_to_end = false;
};

/// One of a provider's HTTP services. Every failure is a HostedError.
class Api {
 public:
  /// `headers` are sent with each request. `key` is the secret in them, which error messages must not show.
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
                        .stop = call.runs_to_end ? std::stop_token() : call.stop,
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
      HttpResponse response = translating_errors([&] { return (call.stream ? streams_ : calls_).send(request); });
      if (!response.ok()) throw error_for(response);
      return std::move(response.body);
    });
  }

  [[nodiscard]] Json json(const Call& call) const { return parse(send(call)); }

  [[nodiscard]] Json get(std::string path, const std::stop_token& stop = {}) const {
    return json({.method = "GET", .path = std::move(path), .stop = stop});
  }

  /// Returns null if the resource does not exist.
  [[nodiscard]] Json find(std::string path, const std::stop_token& stop = {}) const {
    return send_if_exists({.method = "GET", .path = std::move(path), .stop = stop});
  }

  /// Does nothing if the resource does not exist.
  void remove(std::string path) const { send_if_exists({.method = "DELETE", .path = std::move(path)}); }

  /// Reads a stream of server-sent events, and gives the data of those with this name to `sink`.
  void read_events(Call call, std::string_view name, const ByteSink& sink) const {
    SseParser events;
    const auto on_event = [&](const SseEvent& event) {
      if (event.name == "error") throw stream_error(event.data);
      if (event.name == name) sink(event.data);
    };
    call.stream = [&](std::string_view bytes) { events.feed(bytes, on_event); };
    send(call);
  }

  /// Gives up early. Use it to release what a command has used, since the caller that ends the command waits for that.
  void send_urgently(Call call, Duration limit = limits::hosted_urgent_time) const {
    const StopScope deadline({}, std::min<Duration>(limit, limits::hosted_urgent_time));
    call.stop = deadline.token();
    send(call);
  }

  /// Sends a keep-alive request. It gives up early, so that the next one is not late.
  void send_keep_alive(Call call) const {
    call.repeatable = true;
    send_urgently(std::move(call), options_.lifetime / 3);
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

  /// Returns null if the resource does not exist.
  Json send_if_exists(const Call& call) const {  // NOLINT(*-use-nodiscard)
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

  [[nodiscard]] std::string decode_base64(std::string_view text) const {
    auto bytes = from_base64(text);
    if (!bytes) throw malformed("is not base64");
    return *std::move(bytes);
  }

  [[nodiscard]] HostedError stream_error(std::string_view message) const {
    return provider_error(ErrorKind::unknown_outcome, "ended the stream", message);
  }

  /// Returns a member that will be part of a URL, after checking its characters.
  [[nodiscard]] std::string id_in(const Json& object, std::string_view key) const {
    if (!is_plain_id(string_member(object, key))) throw malformed(concat({"has no valid \"", key, "\""}));
    return std::string(string_member(object, key));
  }

  [[nodiscard]] HostedError malformed(std::string_view fault) const {
    return {ErrorKind::unknown_outcome, concat({"an answer from ", provider_, " ", fault})};
  }

  /// An error that quotes the provider's message, with the key redacted.
  [[nodiscard]] HostedError provider_error(ErrorKind kind, std::string_view what, std::string_view message,
                                           int status = 0, std::optional<Duration> wait = {}) const {
    ErrorTextSanitizer quote;
    quote.hide(key_.reveal());
    const std::string shown = quote(ascii::trim(message));
    return {kind, concat({provider_, " ", what, shown.empty() ? "" : ": ", shown}), status, wait};
  }

  /// Opens a WebSocket. This is safe to retry, because nothing starts before the first message.
  [[nodiscard]] std::shared_ptr<WebSocket> socket(std::string_view path, const std::stop_token& stop) const {
    WebSocketOptions options{.http = options_.http, .headers = headers_};
    options.http.idle_timeout = std::min<Duration>(options.http.idle_timeout, limits::hosted_socket_silence_time);
    const auto open = [&] { return std::make_shared<WebSocket>(concat({url_, path}), options, stop); };
    return requesting(options_, true, stop, [&] { return translating_errors(open); });
  }

  template <std::invocable<const WebSocketMessage&> Handler>
  void receive_all(WebSocket& socket, const std::stop_token& stop, const Handler& handle) const {
    while (const auto message = translating_errors([&] { return socket.receive(stop); })) handle(*message);
  }

 private:
  static HttpOptions for_streams(HttpOptions options) {
    options.timeout = longest_wait;
    options.max_stream_bytes = std::numeric_limits<std::size_t>::max();
    return options;
  }

  template <std::invocable Action>
  std::invoke_result_t<Action> translating_errors(const Action& action) const {
    try {
      return action();
    } catch (const WebSocketRefusedError& error) {
      throw error_for(error.response());
    } catch (const HttpError& error) {
      if (error.kind() == HttpError::Kind::unreachable)
        throw provider_error(ErrorKind::unreachable, "cannot be reached", error.what());
      if (error.kind() == HttpError::Kind::untrusted)
        throw provider_error(ErrorKind::refused, "cannot be trusted", error.what());
      throw provider_error(ErrorKind::unknown_outcome, "gave no complete answer", error.what());
    }
  }

  static std::string error_message_in(const std::string& body) {
    Json json;
    ignoring_errors([&] { json = parse_json(body); });
    for (const auto message : {string_member(json, "message"), string_member(member(json, "error"), "message"),
                               string_member(json, "error")}) {
      if (!message.empty()) return std::string(message);
    }
    return body;
  }

  /// Providers use different statuses for an exhausted quota, and share them with other errors.
  [[nodiscard]] HostedError error_for(const HttpResponse& response) const {
    const int status = response.status;
    const std::string message = error_message_in(response.body);
    const auto error = [&](ErrorKind kind, std::string_view what) {
      return provider_error(kind, concat({what, " (HTTP ", std::to_string(status), ")"}), message, status,
                            response.retry_after());
    };
    if (status == 507) throw SandboxError("the sandbox's disk is full");
    const bool may_be_quota = status == 400 || status == 403 || status == 429 || status == 503;
    if (status == 402 || (may_be_quota && mentions_quota(message)))
      return error(ErrorKind::quota, "says that the account is over its quota");
    if (status == 401 || status == 403) return error(ErrorKind::credentials, "did not accept the key");
    if (status == 429) return error(ErrorKind::rate_limit, "limits the rate of requests");
    if (status == 408 || status >= 500) return error(ErrorKind::unknown_outcome, "failed");
    return error(ErrorKind::refused, "refused the request");
  }

  std::string_view provider_;
  std::string url_;
  HostedOptions options_;
  Secret key_;
  HttpHeaders headers_;
  HttpClient calls_;
  HttpClient streams_;
};

/// The members that the machines of the REST providers have in common.
template <class Options>
class RestMachine : public Machine {
 public:
  RestMachine(Options options, Api api, Order order)
      : options_(std::move(options)), api_(std::move(api)), order_(std::move(order)) {}

  [[nodiscard]] std::string id() const override { return id_; }

 protected:
  Options options_;
  const Api api_;
  const Order order_;
  std::string id_;
};

/// Reads the output of a command from a provider that stores it. `read` is told how many bytes have been delivered, and
/// gives the rest to its sink. It is called again if the connection breaks.
template <std::invocable<std::uint64_t, const ByteSink&> Read>
void follow_output(const HostedOptions& options, const ByteSink& sink, const std::stop_token& stop, const Read& read) {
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
      if (error.kind() != ErrorKind::unknown_outcome || delivered == before) throw;
      return false;  // After progress, the count of attempts starts again.
    }
  };
  once_started([&] {
    while (!retrying(options, {ErrorKind::unknown_outcome}, stop, reaches_end)) throw_if_stopped(stop);
  });
}

/// Drops the first `count` bytes, for a provider that can give output only from its start.
inline ByteSink skip_bytes(std::uint64_t count, ByteSink sink) {
  return [count, sink = std::move(sink)](std::string_view text) mutable {
    const auto known = std::min<std::uint64_t>(count, text.size());
    count -= known;
    if (known < text.size()) sink(text.substr(known));
  };
}

/// Runs an action at the end of a scope, and ignores the action's errors.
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

/// For a terminal that starts a shell and carries its bytes in binary messages. The command is typed once a text
/// message has `ready` in its member `key`, or at once if there is no key.
inline void run_terminal(const Api& api, const std::shared_ptr<WebSocket>& socket, std::string_view command,
                         const std::function<void(Keyboard)>& opened, const ByteSink& sink, const std::stop_token& stop,
                         std::string_view key = {}, std::string_view ready = {}) {
  const Finally close_socket([&] { socket->close(); });
  opened([socket](std::string_view keys, const std::stop_token& token) { socket->send_binary(keys, token); });
  bool typed = command.empty();
  const auto type = [&] {
    // If sending fails, the next receive reports the cause.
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
      throw api.provider_error(ErrorKind::refused, "closed the terminal", message.data);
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

/// The number of units in `time`, rounded up.
template <class Unit>
std::int64_t ceil_count(Duration time) {
  return std::chrono::ceil<Unit>(time).count();
}

inline void set_if_given(Json& object, const char* key, const std::string& value) {
  if (!value.empty()) object[key] = value;
}

inline void set_if_given(Json& object, const char* key, std::optional<int> value) {
  if (value) object[key] = *value;
}

}  // namespace paddock::detail::hosted
