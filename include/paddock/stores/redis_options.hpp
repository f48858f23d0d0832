#pragma once

#include <chrono>
#include <filesystem>
#include <optional>
#include <string>

#include <paddock/core/secret.hpp>
#include <paddock/core/stop.hpp>

namespace paddock {

/// Says where a RedisConversation is stored, and how to log in.
struct RedisOptions {
  std::string host = "127.0.0.1";
  int port = 6379;
  std::filesystem::path socket{};  ///< A Unix socket, used in place of the host and port.
  std::string user{};
  Secret password{};
  int database = 0;
  std::string key_prefix = "paddock:";
  std::optional<Duration> time_to_live{};      ///< The conversation expires this long after its last append.
  Duration timeout = std::chrono::seconds(5);  ///< For connecting, and for how long the server may be silent.
};

}  // namespace paddock
