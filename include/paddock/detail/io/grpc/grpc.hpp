#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <paddock/core/config.hpp>
#include <paddock/core/error.hpp>
#include <paddock/core/limits.hpp>
#include <paddock/core/stop.hpp>
#include <paddock/detail/io/http/url.hpp>

namespace paddock {

namespace limits {
inline constexpr std::size_t grpc_message_bytes = 128 * mib;
inline constexpr std::size_t grpc_error_bytes = 2 * kib;
}  // namespace limits

namespace detail {

/// How a gRPC client trusts its server and proves itself. All files are PEM.
struct GrpcTls {
  std::filesystem::path ca_file{};           ///< Trusted in place of SSL_CERT_FILE or the system's authorities.
  std::filesystem::path certificate_file{};  ///< The client's certificate, for mutual TLS.
  std::filesystem::path key_file{};          ///< Its private key.
  std::string server_name{};                 ///< The name in the server's certificate, if that is not its host.
};

/// A gRPC call ended with a status other than OK, whether the server gave it or was never reached.
class GrpcError : public Error {
 public:
  /// gRPC's status codes, with their numbers.
  enum class Code : std::uint8_t {
    cancelled = 1,  ///< By the server. The caller's own stop is a `CancelledError`.
    unknown,
    invalid_argument,
    deadline_exceeded,
    not_found,
    already_exists,
    permission_denied,
    resource_exhausted,
    failed_precondition,
    aborted,
    out_of_range,
    unimplemented,
    internal,
    unavailable,
    data_loss,
    unauthenticated,
  };

  GrpcError(Code code, const std::string& message, std::string details = {})
      : Error(message), code_(code), details_(std::make_shared<const std::string>(std::move(details))) {}

  [[nodiscard]] Code code() const noexcept { return code_; }

  /// The encoded `google.rpc.Status` that came with it, if any.
  [[nodiscard]] const std::string& details() const noexcept { return *details_; }

  /// Whether the connection or the server failed, rather than the request. The call may have had its effect.
  [[nodiscard]] bool transient() const noexcept {
    return code_ == Code::unavailable || code_ == Code::deadline_exceeded || code_ == Code::cancelled ||
           code_ == Code::internal || code_ == Code::unknown;
  }

 private:
  Code code_;
  std::shared_ptr<const std::string> details_;
};

using GrpcMetadata = std::vector<std::pair<std::string, std::string>>;

struct GrpcOptions {
  GrpcTls tls{};  ///< For an https URL.
  std::size_t max_message_bytes = limits::grpc_message_bytes;
  std::optional<std::string> proxy{};  ///< As in HttpOptions.
};

/// It borrows its text from the caller.
struct GrpcRequest {
  std::string_view method{};  ///< `/package.Service/Method`
  std::string_view message{};
  GrpcMetadata metadata{};                                     ///< Names are in lower case.
  std::optional<Duration> timeout = std::chrono::seconds(60);  ///< For the whole call. The server is told it.
  std::stop_token stop{};
};

/// Makes calls to one server, from any number of threads, over one connection that copies share. It repeats no call
/// that the server may have seen.
class GrpcChannel {
 public:
  /// Throws UserError for TLS files that cannot be used. Nothing is connected before the first call.
  PADDOCK_INLINE explicit GrpcChannel(Url server, GrpcOptions options = {});

  /// Returns the one message of the response. Throws GrpcError, CancelledError, or UserError for unsendable metadata.
  PADDOCK_INLINE std::string call(const GrpcRequest& request) const;

  /// Gives each message of the response to `on_message`, on this thread, until that returns false or the stream ends.
  /// Throws as `call` does, and whatever `on_message` throws.
  PADDOCK_INLINE void stream(const GrpcRequest& request, const std::function<bool(std::string_view)>& on_message) const;

 private:
  class Link;
  class Call;
  std::shared_ptr<Link> link_;
};

}  // namespace detail
}  // namespace paddock

#ifndef PADDOCK_COMPILED
#include <paddock/detail/io/grpc/grpc.ipp>
#endif
