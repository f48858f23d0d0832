#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include <paddock/core/stop.hpp>
#include <paddock/sandbox/error.hpp>

namespace paddock {

/// A hosted provider did not do what was asked, even after any retry that was safe.
class HostedError : public SandboxUnavailableError {
 public:
  enum class Kind : std::uint8_t {
    credentials,      ///< The key is wrong, or may not do this.
    quota,            ///< The account has no room or no credit.
    rate_limit,       ///< Too many requests. This one was not carried out.
    unreachable,      ///< No connection was made.
    refused,          ///< Any other refusal, such as of an image that does not exist.
    unknown_outcome,  ///< The answer was lost, so the request may have been carried out.
  };

  HostedError(Kind kind, const std::string& message, int status = 0, std::optional<Duration> retry_after = {})
      : SandboxUnavailableError(message), kind_(kind), status_(status), retry_after_(retry_after) {}

  [[nodiscard]] Kind kind() const noexcept { return kind_; }
  /// The HTTP status, or 0.
  [[nodiscard]] int status() const noexcept { return status_; }
  [[nodiscard]] std::optional<Duration> retry_after() const noexcept { return retry_after_; }

 private:
  Kind kind_;
  int status_;
  std::optional<Duration> retry_after_;
};

/// The connection was lost during a command or a change to files, which may have happened in part and was not repeated.
/// The sandbox is still there. Thrown by a tool, it goes back to the model.
struct CommandLostError : SandboxError {
  using SandboxError::SandboxError;
};

}  // namespace paddock
