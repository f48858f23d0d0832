#pragma once

#include <atomic>
#include <concepts>
#include <cstdint>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>
#include <utility>

#include <paddock/core/text.hpp>
#include <paddock/detail/core/ascii.hpp>
#include <paddock/detail/durable/temporal/requests.hpp>
#include <paddock/detail/io/grpc/grpc.hpp>
#include <paddock/detail/platform/this_process.hpp>
#include <paddock/durable/error.hpp>
#include <paddock/durable/temporal/options.hpp>

namespace paddock::detail::temporal {

/// The workflow or the task is unknown, or has finished.
struct GoneError : durable::EngineError {
  using EngineError::EngineError;
};

/// A signal or a cancellation came while the workflow was closing.
struct UnhandledCommandError : durable::EngineError {
  using EngineError::EngineError;
};

struct DuplicateError : durable::EngineError {
  using EngineError::EngineError;
};

/// A gRPC client for one namespace of one Temporal server.
class Service {
 public:
  explicit Service(durable::TemporalOptions options)
      : options_(checked(std::move(options))),
        channel_(url(),
                 {.tls = {options_.ca_file, options_.certificate_file, options_.key_file, options_.server_name}}) {}

  [[nodiscard]] const durable::TemporalOptions& options() const { return options_; }
  [[nodiscard]] const std::string& identity() const { return identity_; }
  [[nodiscard]] std::uint64_t history_bytes() const { return history_bytes_; }

  /// Throws CancelledError or an EngineError. `timeout` overrides the options' `call_timeout`.
  template <class Request>
  typename Request::Response call(Request request, const std::stop_token& stop,
                                  std::optional<Duration> timeout = std::nullopt) const {
    request.namespace_ = options_.namespace_name;
    if constexpr (requires { request.identity; }) request.identity = identity_;
    const std::string response =
        exchange(Request::method, proto::encode(request), stop, timeout.value_or(options_.call_timeout));
    if constexpr (std::same_as<Request, api::PollWorkflowTask> || std::same_as<Request, api::GetHistory>) {
      history_bytes_ += response.size();
    }
    try {
      return proto::decode<typename Request::Response>(response);
    } catch (const Error& error) {
      throw durable::EngineError(concat({"Temporal's answer to ", Request::method, " is ", error.what()}));
    }
  }

 private:
  static durable::TemporalOptions checked(durable::TemporalOptions options) {
    if (options.namespace_name.empty() || options.task_queue.empty()) {
      throw UserError("Temporal needs a namespace_name and a task_queue");
    }
    for (const Duration time :
         {options.call_timeout, options.heartbeat_timeout, options.heartbeat_time, options.handover_time}) {
      if (time <= Duration::zero() || time > longest_wait) {
        throw UserError("each time in Temporal's options must be above zero and finite");
      }
    }
    return options;
  }

  [[nodiscard]] Url url() const {
    constexpr std::string_view what = "Temporal's address";
    const std::string_view address = ascii::trim(options_.address);
    const bool has_tls_options = !options_.ca_file.empty() || !options_.certificate_file.empty() ||
                                 !options_.key_file.empty() || !options_.server_name.empty();
    if (!ascii::contains(address, "://")) {
      const bool secure = has_tls_options || !options_.api_key.empty();
      return Url::parse(concat({secure ? "https://" : "http://", with_port(address)}), what);
    }
    Url url = Url::parse(address, what);
    if (has_tls_options && !url.tls) throw UserError("Temporal's address begins with http://, but TLS options are set");
    return url;
  }

  [[nodiscard]] std::string exchange(std::string_view method, std::string_view message, const std::stop_token& stop,
                                     Duration timeout) const {
    GrpcMetadata metadata{{"temporal-namespace", options_.namespace_name}};
    if (!options_.api_key.empty()) metadata.emplace_back("authorization", "Bearer " + options_.api_key.reveal());
    try {
      return channel_.call(
          {concat({"/", api::service_name, "/", method}), message, std::move(metadata), timeout, stop});
    } catch (const GrpcError& error) {
      using Code = GrpcError::Code;
      const std::string text = "Temporal: " + options_.api_key.redact(error.what());
      if (error.transient() || error.code() == Code::resource_exhausted || error.code() == Code::aborted) {
        throw durable::EngineUnavailableError(text);
      }
      // A missing namespace has the same code as a missing workflow.
      const bool no_namespace = ascii::contains(error.details(), "NamespaceNotFoundFailure");
      if (error.code() == Code::not_found && !no_namespace) throw GoneError(text);
      if (error.code() == Code::already_exists) throw DuplicateError(text);
      // The server gives this cause no code of its own, only its name.
      if (ascii::contains(error.what(), "UnhandledCommand")) throw UnhandledCommandError(text);
      throw durable::EngineError(text);
    }
  }

  durable::TemporalOptions options_;
  GrpcChannel channel_;
  // Temporal's own SDKs also name a process `pid@host`.
  std::string identity_ = concat({std::to_string(os::process_id()), "@", to_utf8(os::host_name())});
  mutable std::atomic<std::uint64_t> history_bytes_{0};
};

}  // namespace paddock::detail::temporal
