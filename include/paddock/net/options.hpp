#pragma once

#include <chrono>
#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>

#include <paddock/core/stop.hpp>
#include <paddock/net/limits.hpp>

namespace paddock {

/// How a server is reached. Times and sizes apply to each request.
struct HttpOptions {
  Duration connect_timeout = std::chrono::seconds(10);  ///< Covers the name lookup, the connection, the proxy and TLS.
  Duration idle_timeout = std::chrono::minutes(10);     ///< The longest that the server may be silent.
  Duration timeout = std::chrono::hours(1);             ///< For the whole request.
  std::size_t max_response_bytes = limits::http_response_bytes;
  std::size_t max_stream_bytes = limits::http_stream_bytes;
  std::filesystem::path ca_file{};           ///< PEM certificates to trust in place of the system's.
  std::optional<std::string> proxy{};        ///< An http:// proxy, or "" for none. Unset, the usual variables decide.
  std::filesystem::path unix_socket{};       ///< Connects here rather than to the URL's host.
  std::filesystem::path certificate_file{};  ///< A PEM certificate, for a server that asks for one.
  std::filesystem::path key_file{};          ///< Its private key.
};

}  // namespace paddock
