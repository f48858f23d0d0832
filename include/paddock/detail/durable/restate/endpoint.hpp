#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <mutex>
#include <semaphore>
#include <stop_token>
#include <string>
#include <string_view>
#include <thread>

#include <paddock/detail/durable/restate/httplib.hpp>
#include <paddock/detail/durable/restate/identity.hpp>
#include <paddock/detail/durable/restate/workflow.hpp>
#include <paddock/detail/platform/sockets.hpp>
#include <paddock/durable/restate_options.hpp>

namespace paddock::detail::restate {

/// Returns the description of the workflow that the server fetches when the workers' address is registered.
inline Json manifest(const durable::RestateOptions& options) {
  constexpr int first_retry_ms = 200;
  constexpr int longest_retry_ms = 5000;
  const auto retention = options.retention_time.count();
  const Json handlers = Json::array({{{"name", "run"}, {"ty", "WORKFLOW"}, {"workflowCompletionRetention", retention}},
                                     {{"name", "steps"}, {"ty", "SHARED"}, {"ingressPrivate", true}},
                                     {{"name", "decide"}, {"ty", "SHARED"}},
                                     {{"name", "cancel"}, {"ty", "SHARED"}}});
  const Json service{{"name", options.service},
                     {"ty", "WORKFLOW"},
                     {"handlers", handlers},
                     {"inactivityTimeout", options.inactivity_timeout.count()},
                     {"abortTimeout", options.inactivity_timeout.count()},
                     {"journalRetention", retention},
                     {"retryPolicyInitialInterval", first_retry_ms},
                     {"retryPolicyMaxInterval", longest_retry_ms},
                     {"retryPolicyMaxAttempts", INT32_MAX}};
  return {{"protocolMode", "REQUEST_RESPONSE"},
          {"minProtocolVersion", protocol_version},
          {"maxProtocolVersion", protocol_version},
          {"services", Json::array({service})}};
}

/// Removes the registered address's path, which the server puts before each request's path but does not sign.
inline std::string without_prefix(std::string_view path) {
  const std::size_t last = path.rfind('/');
  if (last == std::string_view::npos) return std::string(path);
  if (path.ends_with("/discover") || path.ends_with("/health")) return std::string(path.substr(last));
  // In /invoke/SERVICE/HANDLER, the service may be named `invoke` too.
  const std::size_t start = path.substr(0, last).rfind("/invoke/");
  return std::string(path.substr(start == std::string_view::npos ? 0 : start));
}

/// A worker's HTTP server. It listens from its construction, and its destructor drains the worker.
class Endpoint {
 public:
  Endpoint(const durable::RestateOptions& options, durable::Worker& worker, std::atomic<std::uint64_t>& replayed_bytes)
      : options_(options),
        worker_(worker),
        replayed_bytes_(replayed_bytes),
        identity_(options.identity_keys),
        free_slots_(static_cast<std::ptrdiff_t>(worker.options().concurrency)) {
    // Requests that take no step are short, and need a free thread even while all steps are running.
    constexpr std::size_t spare_threads = 16;
    const std::size_t threads = worker.options().concurrency + spare_threads;
    server_.new_task_queue = [threads] { return new httplib::ThreadPool(threads); };
    server_.set_keep_alive_max_count(1);  // Each request is load-balanced again, and no thread waits idle.
    server_.set_tcp_nodelay(true);
    server_.set_payload_max_length(limits::restate_request_bytes);
    add_routes();

    int listener = -1;
    server_.set_socket_options([&listener](int socket) { httplib::default_socket_options(listener = socket); });
    if (!server_.bind_to_port(options.host, options.port)) {
      throw UserError(concat({"cannot listen on ", printable(options.host), ", port ", std::to_string(options.port)}));
    }
    os::listen(listener);  // cpp-httplib's own backlog is only 5.
    thread_ = std::jthread([this] { server_.listen_after_bind(); });
    server_.wait_until_ready();
  }

  Endpoint(const Endpoint&) = delete;
  Endpoint& operator=(const Endpoint&) = delete;

  ~Endpoint() {
    draining_ = true;
    server_.stop();
    worker_.drain();
  }

 private:
  using Handler = OutputCommand (*)(const Attempt&);

  void add_routes() {
    server_.set_pre_routing_handler([this](const httplib::Request& request, httplib::Response& response) {
      // The request is not really const, and the server routes it by this member next.
      const_cast<httplib::Request&>(request).path = without_prefix(request.path);
      const auto reason = identity_.rejection_reason(request.get_header_value("x-restate-signature-scheme"),
                                                     request.get_header_value("x-restate-jwt-v1"), request.path,
                                                     std::chrono::system_clock::now());
      if (request.path == "/health" || reason.empty()) return httplib::Server::HandlerResponse::Unhandled;
      response.status = httplib::Unauthorized_401;
      response.set_content(concat({"the request is refused, since ", reason, "\n"}), "text/plain");
      return httplib::Server::HandlerResponse::Handled;
    });
    server_.Get("/health", [](const httplib::Request&, httplib::Response&) {});
    server_.Get("/discover", [this](const httplib::Request&, httplib::Response& response) {
      response.set_content(dump_json(manifest(options_)), manifest_type);
    });
    add_handler("run", handle_run);
    add_handler("steps", handle_steps);
    add_handler("decide", handle_decide);
    add_handler("cancel", handle_cancel);
  }

  void add_handler(std::string_view name, Handler handler) {
    const auto begin = [this, handler](const httplib::Request& request, httplib::Response& response) {
      if (request.get_header_value("Content-Type") != invocation_type) {
        response.status = httplib::UnsupportedMediaType_415;
        return;
      }
      replayed_bytes_ += request.body.size();
      const auto provider = [this, handler, &request](std::size_t, httplib::DataSink& sink) {
        respond(handler, request.body, sink);
        sink.done();
        return true;
      };
      response.set_chunked_content_provider(invocation_type, provider);
    };
    server_.Post(concat({"/invoke/", options_.service, "/", name}), begin);
  }

  void respond(Handler handler, std::string_view request, httplib::DataSink& sink) {
    std::stop_source abandoned;
    std::mutex sink_mutex;
    const auto send = [&](std::string_view frames) {
      const std::scoped_lock lock(sink_mutex);
      if (!sink.write(frames.data(), frames.size())) abandoned.request_stop();
    };
    bool admitted = false;
    const auto admit = [&] {
      if (!admitted && !free_slots_.try_acquire()) throw durable::StepError("the worker has no room for another run");
      admitted = true;
    };
    try {
      Invocation invocation(request, send);
      const auto output = [&] {
        // The sink's test for a closed connection only reads, so it needs no lock.
        const std::jthread keep_alive_thread(
            [&](const std::stop_token& finished) { keep_alive(invocation, sink, abandoned, finished); });
        return handler({invocation, worker_, options_.service, abandoned.get_token(), admit});
      };
      invocation.end(invocation.has_output() ? OutputCommand() : output());
    } catch (const Invocation::Suspended&) {  // NOLINT(bugprone-empty-catch): the server has been told
    } catch (const std::exception& error) {
      const std::string why = redact_secrets(to_utf8(error.what()));
      if (dynamic_cast<const durable::StepError*>(&error) == nullptr && !abandoned.stop_requested())
        worker_.report(why);
      send(Frame::of(Retry{httplib::InternalServerError_500, why, draining_ ? std::optional(1U) : std::nullopt}));
    }
    if (admitted) free_slots_.release();
  }

  /// Keeps the server from timing out a long step. If the server disconnects, it stops the step, which the server will
  /// request again.
  void keep_alive(const Invocation& invocation, const httplib::DataSink& sink, std::stop_source& abandoned,
                  const std::stop_token& finished) const {
    constexpr Duration tick{100};
    for (Duration silent{0}; sleep_for(tick, finished);) {
      if (!sink.is_writable()) abandoned.request_stop();
      silent += tick;
      if (silent < options_.inactivity_timeout / 5) continue;
      invocation.send_keep_alive();
      silent = {};
    }
  }

  const durable::RestateOptions& options_;
  durable::Worker& worker_;
  std::atomic<std::uint64_t>& replayed_bytes_;
  Identity identity_;
  std::counting_semaphore<> free_slots_;
  std::atomic<bool> draining_ = false;
  httplib::Server server_;
  std::jthread thread_;  // It comes last, so that it is joined first.
};

}  // namespace paddock::detail::restate
