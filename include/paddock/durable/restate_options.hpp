#pragma once

#include <chrono>
#include <cstdint>
#include <string>
#include <vector>

#include <paddock/core/secret.hpp>
#include <paddock/net/http.hpp>

namespace paddock::durable {

struct RestateOptions {
  std::string ingress = "http://127.0.0.1:8080";
  std::string service = "paddock";  ///< The workflow's name. Give each fleet of workers its own.
  Secret token{};                   ///< Sent to the ingress and the admin API as a bearer token.
  HttpOptions http{.timeout = std::chrono::seconds(30)};

  // For workers.
  std::string host = "127.0.0.1";  ///< Where `serve` listens, in plain HTTP.
  std::uint16_t port = 9080;
  /// The server's public keys, in the form `publickeyv1_...`. If any are given, every request must be signed with one.
  std::vector<std::string> identity_keys{};
  bool trust_network = false;  ///< Allows a `host` other than loopback without `identity_keys`.
  std::string admin{};         ///< If set, `serve` registers the workers' address with this admin API.
  std::string address{};       ///< The address at which the server reaches them. By default, `host` and `port`.
  /// How long the server waits for a silent worker before it gives the step to another. A step may take any time.
  Duration inactivity_timeout = std::chrono::minutes(1);
  Duration retention_time = std::chrono::hours(24);  ///< How long the server keeps a run that has ended.
};

}  // namespace paddock::durable
