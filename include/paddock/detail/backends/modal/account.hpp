#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <memory>
#include <mutex>
#include <stop_token>
#include <string>
#include <utility>

#include <paddock/backends/modal.hpp>
#include <paddock/detail/backends/modal/server.hpp>

namespace paddock::detail::modal {

/// How long Modal is asked to hold a call that waits for something.
inline constexpr float long_poll_seconds = 20;

/// The control plane, and what all of a backend's sandboxes share there. Thread-safe.
class Account {
 public:
  explicit Account(ModalOptions options)
      : options_(checked(std::move(options))),
        url_(Url::parse(options_.api_url, "the URL of Modal")),
        token_server_(url_, options_.hosted, [this](const std::stop_token&) { return access(); }),
        control_(url_, options_.hosted, [this](const std::stop_token& stop) { return access_with_token(stop); }) {}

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

  /// Threads that come at once may each ask, since waiting for another could not be stopped.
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
  const Url url_;
  Server token_server_;  // gives the token that `control_` needs
  Server control_;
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
