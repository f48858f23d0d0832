#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <filesystem>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>

#include <paddock/backends/docker/options.hpp>
#include <paddock/core/json.hpp>
#include <paddock/core/text.hpp>
#include <paddock/detail/backends/docker/frames.hpp>
#include <paddock/detail/backends/remote/script_text.hpp>
#include <paddock/detail/core/ascii.hpp>
#include <paddock/detail/io/http/connection.hpp>
#include <paddock/net/error.hpp>
#include <paddock/net/http.hpp>
#include <paddock/sandbox/error.hpp>

// The client of the Docker Engine API, and the streams of the processes that it attaches to.
namespace paddock::detail::docker {

/// The standard streams of one process. One thread may send while another reads.
class Channel {
 public:
  Channel(std::shared_ptr<NetConnection> connection, bool terminal)
      : connection_(std::move(connection)), frames_(terminal) {}

  /// The piece is valid until the next call. Returns nothing at the end of the output, whatever ended it. Throws
  /// SandboxUnavailableError if nothing arrives for `idle`.
  std::optional<Piece> read(Duration idle = Duration::max()) {
    if (peeked_) return std::exchange(peeked_, std::nullopt);
    const Deadline deadline{.idle = idle, .stop = hung_up_.get_token()};
    try {
      for (;;) {
        if (const auto piece = frames_.take(unread_)) return piece;
        unread_ = connection_->read(SIZE_MAX, deadline);
        if (unread_.empty()) return std::nullopt;
      }
    } catch (const HttpError& error) {
      if (error.kind() != HttpError::Kind::timeout) return std::nullopt;
      throw SandboxUnavailableError(concat({"the Docker engine does not answer: ", error.what()}));
    } catch (const CancelledError&) {
      return std::nullopt;
    }
  }

  /// Like `read`, but the next `read` returns the same piece.
  std::optional<Piece> peek(Duration idle) { return peeked_ = read(idle); }

  /// Returns false if the other end has gone.
  bool send(std::string_view bytes, Duration idle = Duration::max()) {
    return ignoring_errors([&] { connection_->send(std::array{bytes}, {.idle = idle, .stop = hung_up_.get_token()}); });
  }

  void end_sending() {
    ignoring_errors([&] { connection_->end_sending({.stop = hung_up_.get_token()}); });
  }

  /// Ends every wait, now and later. Any thread may call it.
  void hang_up() { hung_up_.request_stop(); }

 private:
  std::shared_ptr<NetConnection> connection_;
  std::stop_source hung_up_;
  FrameReader frames_;
  std::optional<Piece> peeked_;
  std::string_view unread_;  // This and `peeked_` point into the connection's buffer.
};

using remote::NoteScanner;
using remote::word;

/// The range of Engine API versions, as 1.N, in which the requests that paddock makes are the same.
inline constexpr int oldest_api = 41;
inline constexpr int newest_api = 56;

inline constexpr int not_found = 404;
inline constexpr int conflict = 409;

/// Where an engine is, and how to reach it.
struct Address {
  std::string shown{};
  std::string url = "http://docker";
  HttpOptions http{};

  /// Reads variables and looks for certificates, but connects to nothing. Throws UserError.
  static Address of(const DockerOptions& options) {
    std::string host(ascii::trim(options.host));
    std::filesystem::path certificates = options.certificates;
    if (host.empty()) {
      host = ascii::variable("DOCKER_HOST");
      if (certificates.empty()) certificates = certificates_from_environment();
    }
    if (host.empty()) host = "unix:///var/run/docker.sock";

    Address address{.shown = host,
                    .http = {.idle_timeout = options.idle_timeout, .timeout = Duration::max(), .proxy = ""}};
    if (constexpr std::string_view scheme = "unix://"; host.starts_with(scheme) && host != scheme) {
      address.http.unix_socket = std::filesystem::absolute(host.substr(scheme.size()));
      address.shown = concat({scheme, address.http.unix_socket.native()});
    } else if (host.starts_with("tcp://")) {
      address.use_tcp(std::string_view(host).substr(3), certificates);
    } else {
      throw UserError(
          "the Docker engine's address (DOCKER_HOST, or the `host` option) must be unix://PATH or tcp://HOST:PORT. For "
          "an engine behind SSH, forward its socket with `ssh -L`");
    }
    return address;
  }

 private:
  static std::filesystem::path certificates_from_environment() {
    if (ascii::variable("DOCKER_TLS_VERIFY").empty() && ascii::variable("DOCKER_TLS").empty()) return {};
    for (const char* name : {"DOCKER_CERT_PATH", "DOCKER_CONFIG"}) {
      if (std::string folder = ascii::variable(name); !folder.empty()) return folder;
    }
    return ascii::variable("HOME") + "/.docker";
  }

  void use_tcp(std::string_view after_scheme, const std::filesystem::path& certificates) {
    const bool tls = !certificates.empty();
    Url parsed = Url::parse(concat({tls ? "https" : "http", after_scheme}), "the Docker engine's address");
    const std::string_view after_ipv6 = after_scheme.substr(after_scheme.find(']') + 1);
    if (!ascii::contains(after_ipv6, ":" + std::to_string(parsed.port))) parsed.port = tls ? 2376 : 2375;
    shown = "tcp://" + parsed.endpoint();
    url = concat({tls ? "https://" : "http://", parsed.endpoint(), parsed.path});
    if (!tls) return;
    http.ca_file = certificates / "ca.pem";
    if (std::error_code ignored; !std::filesystem::exists(certificates / "cert.pem", ignored)) return;
    http.certificate_file = certificates / "cert.pem";
    http.key_file = certificates / "key.pem";
  }
};

/// Returns the member `key`, or 0 if it is absent or not an integer.
inline std::int64_t number_member(const Json& object, std::string_view key) {
  const Json& value = member(object, key);
  return value.is_number_integer() ? value.get<std::int64_t>() : 0;
}

/// The engine refused a request because of whether the container is paused.
struct PauseStateError : SandboxUnavailableError {
  using SandboxUnavailableError::SandboxUnavailableError;
};

struct NotPausedError : PauseStateError {
  using PauseStateError::PauseStateError;
};

/// A client of the Engine API. Thread-safe. Failures are SandboxUnavailableErrors.
class Engine {
 public:
  explicit Engine(Address address) : address_(std::move(address)), http_(address_.url, address_.http) {}

  [[nodiscard]] const std::string& shown() const { return address_.shown; }
  [[nodiscard]] Duration idle_timeout() const { return address_.http.idle_timeout; }

  [[nodiscard]] const std::filesystem::path& socket() const { return address_.http.unix_socket; }

  /// Whether paths on this machine can mean anything to the engine.
  [[nodiscard]] bool is_local() const { return !address_.http.unix_socket.empty(); }

  /// Settles on the oldest version that both sides speak. It must come before any other request.
  void negotiate(const std::stop_token& stop) {
    const Json about = expect(send_as_is({.method = "GET", .path = "/version", .stop = stop}), "tell its version");
    const auto minor_version = [](std::string_view text) {
      return text.starts_with("1.") ? ascii::number<int>(text.substr(2)).value_or(0) : 0;
    };
    const std::string_view newest = string_member(about, "ApiVersion");
    const std::string_view oldest = string_member(about, "MinAPIVersion");
    const int chosen = std::max(oldest_api, minor_version(oldest));
    if (chosen > std::min(newest_api, minor_version(newest))) {
      fail(concat({"speaks the API versions '", oldest, "' to '", newest, "', and paddock needs one of 1.",
                   std::to_string(oldest_api), " to 1.", std::to_string(newest_api)}));
    }
    if (string_member(about, "Os") != "linux") fail("does not run Linux containers");
    version_ = chosen;
    const Json& parts = member(about, "Components");
    is_podman_ = std::any_of(parts.begin(), parts.end(),
                             [](const Json& part) { return string_member(part, "Name") == "Podman Engine"; });
  }

  [[nodiscard]] bool is_podman() const { return is_podman_; }

  /// Returns the response, whatever its status.
  HttpResponse send(HttpRequest request) const {  // NOLINT(*-use-nodiscard)
    const std::string path = concat({"/v1.", std::to_string(version_), request.path});
    request.path = path;
    return send_as_is(request);
  }

  // NOLINTNEXTLINE(*-use-nodiscard)
  HttpResponse send(std::string_view method, std::string_view path, const Json& body = {},
                    HttpHeaders headers = {}) const {
    const std::string text = body.is_null() ? "" : dump_json(body);
    if (!text.empty()) headers.emplace_back("Content-Type", "application/json");
    return send({.method = method, .path = path, .headers = std::move(headers), .body = {text}});
  }

  /// The body of a response that must be a success. `action` completes "the engine cannot".
  Json expect(const HttpResponse& response, std::string_view action) const {  // NOLINT(*-use-nodiscard)
    if (!response.ok()) refuse(action, reason(response));
    try {
      return response.body.empty() ? Json() : parse_json(response.body);
    } catch (const JsonError&) {
      fail(concat({"cannot ", action, ": its answer is not JSON"}));
    }
  }

  /// Takes over the connection of a request that attaches to a process.
  [[nodiscard]] Channel attach(std::string_view path, const Json& body, bool terminal) const {
    HttpResponse response = send("POST", path, body, {{"Connection", "Upgrade"}, {"Upgrade", "tcp"}});
    if (!response.upgraded) refuse("attach to a process", reason(response));
    return {std::move(response.upgraded), terminal};
  }

  [[noreturn]] void fail(std::string_view fault) const { throw SandboxUnavailableError(describe(fault)); }

  /// Throws the engine's refusal. Those about pausing have no status of their own, so only its `words` tell.
  [[noreturn]] void refuse(std::string_view action, std::string_view words) const {
    const std::string message = describe(concat({"cannot ", action, ": ", words}));
    const auto says = [&](std::string_view phrase) { return ascii::contains(words, phrase); };
    if (says("not paused")) throw NotPausedError(message);
    // The last is the runtime's, when processes fork faster than it can stop them.
    if (says("is paused") || says("already paused") || says("unable to freeze")) throw PauseStateError(message);
    throw SandboxUnavailableError(message);
  }

  static std::string reason(const HttpResponse& response) {
    std::string message;
    ignoring_errors([&] { message = string_member(parse_json(response.body), "message"); });
    if (message.empty()) message = concat({"status ", std::to_string(response.status), " ", response.body});
    return abridge(ascii::trim(message), 1000);
  }

 private:
  [[nodiscard]] std::string describe(std::string_view fault) const {
    return printable(concat({"the Docker engine at ", shown(), " ", fault}));
  }

  [[nodiscard]] HttpResponse send_as_is(const HttpRequest& request) const {
    try {
      return http_.send(request);
    } catch (const HttpError& error) {
      const bool absent = error.kind() == HttpError::Kind::unreachable;
      fail(concat({"does not answer: ", error.what(),
                   absent ? ". Start it, get access to its socket, or name another in DOCKER_HOST" : ""}));
    }
  }

  Address address_;
  HttpClient http_;
  std::atomic<int> version_ = oldest_api;
  std::atomic<bool> is_podman_ = false;
};

}  // namespace paddock::detail::docker
