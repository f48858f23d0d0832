#pragma once

#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <utility>

#include <paddock/core/text.hpp>
#include <paddock/sandbox/network.hpp>

namespace paddock::detail {

/// A response of the proxy's own, which ends the connection.
struct ProxyAnswer : std::runtime_error {
  ProxyAnswer(std::string_view status, const std::string& text)
      : std::runtime_error(concat({"HTTP/1.1 ", status, "\r\nContent-Type: text/plain\r\nContent-Length: ",
                                   std::to_string(text.size() + 1), "\r\nConnection: close\r\n\r\n", text, "\n"})) {}

  ProxyAnswer(std::string_view status, Refusal cause) : ProxyAnswer(status, cause.message()) {
    refusal = std::move(cause);
  }

  static ProxyAnswer bad_request(std::string_view fault) {
    return {"400 Bad Request", concat({"The sandbox's proxy cannot take this: ", fault, "."})};
  }

  static ProxyAnswer unreachable(const HostPort& target, std::string_view fault) {
    return {"502 Bad Gateway", concat({"The sandbox's proxy cannot reach ", target.text(), ": ", fault})};
  }

  /// What the model is told too, since programs often hide the body of an error.
  std::optional<Refusal> refusal;
};

}  // namespace paddock::detail
