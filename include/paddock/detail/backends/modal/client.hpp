#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <paddock/backends/modal_options.hpp>
#include <paddock/detail/backends/hosted/retry.hpp>
#include <paddock/detail/backends/modal/messages.hpp>
#include <paddock/detail/core/ascii.hpp>
#include <paddock/detail/io/error_text_sanitizer.hpp>
#include <paddock/detail/io/grpc/grpc.hpp>
#include <paddock/detail/platform/this_process.hpp>
#include <paddock/net/http.hpp>

// The gRPC clients for Modal's control plane and for a sandbox's command router.
namespace paddock::detail::modal {

using hosted::ErrorKind;

/// The `HostedError::status` of gRPC's NOT_FOUND.
inline constexpr int not_found = 404;

/// A random UUID, the form that Modal's own clients give their ids.
inline std::string random_uuid() {
  return concat({random_hex(8), "-", random_hex(4), "-4", random_hex(3), "-8", random_hex(3), "-", random_hex(12)});
}

/// The wait that a refusal asks for.
inline std::optional<Duration> retry_after(const GrpcError& error) {
  std::optional<Duration> wait;
  ignoring_errors([&] {
    for (const auto& detail : proto::decode<RpcStatus>(error.details()).details) {
      if (!detail.type_url.ends_with("/modal.client.RPCRetryPolicy")) continue;
      wait = wait_of_milliseconds(1000.0 * proto::decode<RetryPolicy>(detail.value).retry_after_secs);
    }
  });
  return wait;
}

/// One of Modal's gRPC servers. Every failure is a HostedError or CancelledError. Thread-safe.
class Server {
 public:
  struct Access {
    std::string_view service{};
    GrpcMetadata metadata{};
    std::vector<Secret> secrets{};  ///< The parts of `metadata` that error messages must not show.
    /// Whether a failure to connect may mean that the sandbox has ended.
    bool ends_with_sandbox = false;
  };

  /// `get_access` gives the access, before the first call and again when the server no longer accepts it.
  Server(const Url& url, const HostedOptions& options, std::function<Access(const std::stop_token&)> get_access)
      : options_(options),
        get_access_(std::move(get_access)),
        channel_(url, {.tls = {options.http.ca_file, options.http.certificate_file, options.http.key_file},
                       .proxy = options.http.proxy}) {}

  /// A request that is not `repeatable` cannot be cancelled once it is sent, so that its result is always known.
  template <class Request>
  typename Request::Response call(const Request& request, const std::stop_token& stop = {}, bool repeatable = true) {
    const std::string message = proto::encode(request);
    const std::string key = random_uuid();
    std::string response;
    hosted::requesting(options_, repeatable, stop, [&] {
      attempt(Request::method, stop, [&](GrpcRequest call) {
        call.message = message;
        call.metadata.emplace_back("x-idempotency-key", key);
        call.timeout = options_.http.idle_timeout;
        if (!repeatable) call.stop = {};
        response = channel_.call(call);
      });
    });
    return read<typename Request::Response>(response);
  }

  /// Gives each message to `take`, which advances `request` past it. A broken stream is requested again, and the count
  /// of attempts starts again after any progress.
  template <class Request>
  void follow(Request& request, const std::stop_token& stop, const auto& take) {
    const auto listen = [&] {
      bool made_progress = false;
      try {
        attempt(Request::method, stop, [&](GrpcRequest call) {
          const std::string message = proto::encode(request);
          call.message = message;
          call.timeout.reset();
          channel_.stream(call, [&](std::string_view bytes) {
            take(read<typename Request::Response>(bytes));
            made_progress = made_progress || proto::encode(request) != message;
            return true;
          });
        });
      } catch (const HostedError& error) {
        if (made_progress && error.kind() == ErrorKind::unknown_outcome) return false;
        throw;
      }
      return true;
    };
    while (!hosted::requesting(options_, true, stop, listen)) throw_if_stopped(stop);
  }

 private:
  template <class Message>
  static Message read(std::string_view bytes) {
    try {
      return proto::decode<Message>(bytes);
    } catch (const Error& error) {
      throw HostedError(ErrorKind::unknown_outcome, concat({"an answer from Modal is ", error.what()}));
    }
  }

  /// Makes one call, or two if the first shows that a token has expired.
  void attempt(std::string_view method, const std::stop_token& stop, const std::function<void(GrpcRequest)>& send) {
    for (bool renew = false;; renew = true) {
      const Access access = current_access(renew, stop);
      const std::string path = concat({"/", access.service, "/", method});
      try {
        return send({.method = path, .metadata = access.metadata, .stop = stop});
      } catch (const GrpcError& error) {
        if (renew || error.code() != GrpcError::Code::unauthenticated) throw to_hosted_error(error, access);
      }
    }
  }

  Access current_access(bool renew, const std::stop_token& stop) {
    if (const std::lock_guard lock(mutex_); access_ && !renew) return *access_;
    Access fresh = get_access_(stop);
    const std::lock_guard lock(mutex_);
    return access_.emplace(std::move(fresh));
  }

  static HostedError to_hosted_error(const GrpcError& error, const Access& access) {
    using Code = GrpcError::Code;
    ErrorTextSanitizer quote;
    for (const Secret& secret : access.secrets) quote.hide(secret.reveal());
    const std::string_view message = error.what();
    const auto describe = [&](std::string_view what) { return concat({"Modal ", what, ": ", quote(message)}); };
    if (error.code() == Code::unauthenticated || error.code() == Code::permission_denied) {
      return {ErrorKind::credentials, describe("did not accept the key")};
    }
    const bool mentions_rate_limit = ascii::contains(ascii::lower(message), "rate limit");
    const bool exhausted = error.code() == Code::resource_exhausted;
    const auto wait = exhausted ? retry_after(error) : std::nullopt;
    if (!error.transient() && (hosted::mentions_quota(message) || (exhausted && !wait && !mentions_rate_limit))) {
      return {ErrorKind::quota, describe("says that the account is over its quota")};
    }
    if (exhausted) return {ErrorKind::rate_limit, describe("limits the rate of requests"), 0, wait};
    if (!error.transient())
      return {ErrorKind::refused, describe("refused"), error.code() == Code::not_found ? not_found : 0};
    // gRPC has no code of its own for a call that never left.
    constexpr std::array unsent_phrases{"failed to connect to all addresses", "DNS resolution failed",
                                        "errors resolving"};
    const bool unsent =
        std::ranges::any_of(unsent_phrases, [&](auto phrase) { return ascii::contains(message, phrase); });
    if (unsent && !access.ends_with_sandbox) return {ErrorKind::unreachable, describe("cannot be reached")};
    return {ErrorKind::unknown_outcome, describe("gave no answer")};
  }

  const HostedOptions options_;
  const std::function<Access(const std::stop_token&)> get_access_;
  const GrpcChannel channel_;
  std::mutex mutex_;
  std::optional<Access> access_;
};

/// How long Modal is asked to hold a call that waits for something.
inline constexpr float long_poll_seconds = 20;

/// Modal's control plane, with the app and the image that all of a backend's sandboxes share. Thread-safe.
class Account {
 public:
  explicit Account(ModalOptions options) : options_(checked(std::move(options))) {}

  [[nodiscard]] const ModalOptions& options() const { return options_; }
  [[nodiscard]] const Url& url() const { return url_; }
  [[nodiscard]] Server& control() { return control_; }

  std::string app(const std::stop_token& stop) {
    return cached(app_, [&] { return control_.call(AppGetOrCreate{options_.app, options_.environment}, stop).app_id; });
  }

  std::string image(const std::stop_token& stop) {
    return options_.image.starts_with("im-") ? options_.image : cached(image_, [&] { return build_image(stop); });
  }

 private:
  static ModalOptions checked(ModalOptions options) {
    using std::chrono::seconds;
    options.token_id = hosted::required(options.token_id.reveal(), "token_id", "MODAL_TOKEN_ID");
    options.token_secret = hosted::required(options.token_secret.reveal(), "token_secret", "MODAL_TOKEN_SECRET");
    options.environment = hosted::setting(options.environment, "MODAL_ENVIRONMENT");
    options.api_url = hosted::setting(options.api_url, "MODAL_SERVER_URL", "https://api.modal.com");
    // Modal's own clients take a list of addresses.
    options.api_url.resize(std::min(options.api_url.find(','), options.api_url.size()));

    const auto need = [](bool holds, std::string_view what) {
      if (!holds) throw UserError(concat({"the backend modal needs ", what}));
    };
    // The name becomes a line of a Dockerfile.
    const auto plain = [](char c) { return c > ' ' && c < 0x7f && c != '\\' && c != '$'; };
    need(!options.image.empty() && std::ranges::all_of(options.image, plain), "an image's name, such as debian:12");
    need(!options.app.empty(), "an app's name");
    need(options.max_age >= seconds(1) && options.max_age <= limits::hosted_life_time,
         "a max_age from 1 second to 24 hours");
    need(options.retention_time >= seconds(1), "a retention_time of at least 1 second");
    need(options.cpus.value_or(1) > 0 && options.cpus.value_or(1) <= 4096, "a number of cpus above 0, up to 4096");
    need(options.memory_bytes.value_or(1) > 0 && options.memory_bytes.value_or(1) / limits::mib < UINT32_MAX,
         "a memory_bytes above 0, and below 4 PiB");
    return options;
  }

  [[nodiscard]] Server::Access access() const {
    return {.service = control_service,
            .metadata = {{"x-modal-client-type", "7"},  // a client in a language that Modal has no type for
                         {"x-modal-client-version", "1.0.0"},
                         {"x-modal-libmodal-version", concat({"paddock/", version})},
                         {"x-modal-host", url_.host},
                         {"x-modal-token-id", options_.token_id.reveal()},
                         {"x-modal-token-secret", options_.token_secret.reveal()}},
            .secrets = {options_.token_id, options_.token_secret}};
  }

  Server::Access access_with_token(const std::stop_token& stop) {
    Server::Access granted = access();
    const Secret& token = granted.secrets.emplace_back(token_server_.call(AuthTokenGet{}, stop).token);
    granted.metadata.emplace_back("x-modal-auth-token", token.reveal());
    return granted;
  }

  /// Concurrent callers may each ask, because waiting for another thread could not be cancelled.
  std::string cached(std::string& value, const auto& ask) {
    if (const std::lock_guard lock(mutex_); !value.empty()) return value;
    std::string answer = ask();
    const std::lock_guard lock(mutex_);
    return value = std::move(answer);
  }

  std::string build_image(const std::stop_token& stop) {
    std::string builder = ascii::variable("MODAL_IMAGE_BUILDER_VERSION");
    if (builder.empty()) {
      builder = control_.call(EnvironmentGet{options_.environment}, stop).metadata.settings.image_builder_version;
    }
    auto build = control_.call(ImageGetOrCreate{{{"FROM " + options_.image}}, app(stop), builder}, stop);
    ImageJoin join{build.image_id, long_poll_seconds};
    hosted::poll(options_.hosted, "Modal did not build the image", stop, [&] {
      if (build.result.status != Outcome::Status::pending) return true;
      control_.follow(join, stop, [&](const ImageJoin::Response& update) {
        if (!update.entry_id.empty()) join.last_entry_id = update.entry_id;
        if (update.result.status != Outcome::Status::pending) build.result = update.result;
      });
      return build.result.status != Outcome::Status::pending;
    });
    if (build.result.status == Outcome::Status::success) return build.image_id;
    throw HostedError(ErrorKind::refused, concat({"Modal could not build the image ", options_.image, ": ",
                                                  printable(abridge(build.result.exception, 400))}));
  }

  const ModalOptions options_;
  const Url url_ = Url::parse(options_.api_url, "the URL of Modal");
  // This one only fetches the token that `control_` needs.
  Server token_server_{url_, options_.hosted, [this](const std::stop_token&) { return access(); }};
  Server control_{url_, options_.hosted, [this](const std::stop_token& stop) { return access_with_token(stop); }};
  std::mutex mutex_;
  std::string app_;
  std::string image_;
};

/// Runs commands in one sandbox, through the command router of its task. Thread-safe.
class Router {
 public:
  /// `account` is kept alive, since a terminal's keyboard may outlive the backend.
  Router(std::shared_ptr<Account> account, std::string task, const GetRouterAccess::Response& first)
      : account_(std::move(account)),
        task_(std::move(task)),
        first_(first.jwt),
        server_(url_of(first.url), account_->options().hosted,
                [this](const std::stop_token& stop) { return access(stop); }) {}

  /// Returns the command's id.
  std::string start(ExecStart request, const std::stop_token& stop = {}) {
    request.exec_id = random_uuid();
    call(request, stop);
    return request.exec_id;
  }

  /// Returns at the end of the stream.
  void read(const std::string& exec, const ByteSink& sink, const std::stop_token& stop = {},
            ExecRead::Stream stream = ExecRead::Stream::out) {
    ExecRead request{.task_id = task_, .exec_id = exec, .file_descriptor = stream};
    const auto take = [&](const ExecRead::Response& piece) {
      request.offset += piece.data.size();
      sink(piece.data);
    };
    hosted::once_started([&] { server_.follow(request, stop, take); });
  }

  /// Gives a command the whole of its input.
  void write(const std::string& exec, std::string_view bytes, const std::stop_token& stop = {}) {
    constexpr std::size_t piece_bytes = 8 * limits::mib;
    for (ExecWrite piece{.exec_id = exec}; !piece.eof; piece.offset += piece.data.size()) {
      piece.data = bytes.substr(piece.offset, piece_bytes);
      piece.eof = piece.offset + piece.data.size() == bytes.size();
      call(piece, stop);
    }
  }

  template <class Request>
  typename Request::Response call(Request request, const std::stop_token& stop = {}) {
    request.task_id = task_;
    return server_.call(request, stop);
  }

 private:
  [[nodiscard]] Url url_of(const std::string& text) const {
    if (!text.starts_with("https://"))
      throw HostedError(ErrorKind::refused, "Modal named a command router without TLS");
    Url url = Url::parse(text, "the URL of Modal's command router");
    // As in Modal's own clients: a control plane without TLS is a local one, and so is its router.
    url.tls = account_->url().tls;
    return url;
  }

  Server::Access access(const std::stop_token& stop) {
    const Secret token =
        first_is_used_.exchange(true) ? Secret(account_->control().call(GetRouterAccess{task_}, stop).jwt) : first_;
    return {router_service, {{"authorization", "Bearer " + token.reveal()}}, {token}, true};
  }

  const std::shared_ptr<Account> account_;
  const std::string task_;
  const Secret first_;
  std::atomic<bool> first_is_used_{false};
  Server server_;
};

}  // namespace paddock::detail::modal
