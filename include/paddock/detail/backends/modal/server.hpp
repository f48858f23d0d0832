#pragma once

#include <functional>
#include <mutex>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <paddock/detail/backends/hosted/retry.hpp>
#include <paddock/detail/backends/modal/messages.hpp>
#include <paddock/detail/core/ascii.hpp>
#include <paddock/detail/io/grpc/grpc.hpp>
#include <paddock/detail/io/quoter.hpp>
#include <paddock/net/http.hpp>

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

  /// A request that is not `repeatable` is not stopped midway either, so that what it makes is never left unknown.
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

  /// Gives each message to `take`, which moves `request` on past it. A stream that breaks is asked for again, and one
  /// that has made progress gets all its attempts anew.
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
    std::unique_lock lock(mutex_);
    if (access_ && !renew) return *access_;
    lock.unlock();
    Access fresh = get_access_(stop);
    lock.lock();
    return access_.emplace(std::move(fresh));
  }

  static HostedError to_hosted_error(const GrpcError& error, const Access& access) {
    using Code = GrpcError::Code;
    Quoter quote;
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
    const bool unsent = ascii::contains(message, "failed to connect to all addresses") ||
                        ascii::contains(message, "DNS resolution failed") ||
                        ascii::contains(message, "errors resolving");
    if (unsent && !access.ends_with_sandbox) return {ErrorKind::unreachable, describe("cannot be reached")};
    return {ErrorKind::unknown_outcome, describe("gave no answer")};
  }

  const HostedOptions options_;
  const std::function<Access(const std::stop_token&)> get_access_;
  const GrpcChannel channel_;
  std::mutex mutex_;
  std::optional<Access> access_;
};

}  // namespace paddock::detail::modal
