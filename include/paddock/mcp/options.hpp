#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include <paddock/core/secret.hpp>
#include <paddock/core/stop.hpp>
#include <paddock/mcp/limits.hpp>
#include <paddock/mcp/oauth.hpp>
#include <paddock/mcp/types.hpp>
#include <paddock/net/http.hpp>

namespace paddock {

/// A server that is a program. It runs on the host, outside any sandbox, and ends with its client.
struct McpStdio {
  std::vector<std::string> command{};
  /// Environment variables. The program inherits only HOME, LANG, LC_ALL, LOGNAME, PATH, SHELL, TERM, TMPDIR, TZ and
  /// USER.
  std::map<std::string, std::string> env{};
  std::map<std::string, Secret> secrets{};  ///< More variables, which are masked in errors and tool results.
  std::filesystem::path cwd{};              ///< By default, the working folder when the McpServer is made.
  /// Receives the program's standard error. Nothing else is read from the server until it returns.
  std::function<void(std::string_view)> on_stderr{};
};

enum class McpHttpTransport : std::uint8_t { automatic, streamable, sse };

/// A server at a URL.
struct McpHttp {
  std::string url{};
  std::map<std::string, Secret> headers{};
  Secret bearer_token{};
  std::optional<McpOAuth> oauth{};
  McpHttpTransport transport = McpHttpTransport::automatic;
  HttpOptions http{};  ///< For certificates and proxies. McpOptions has the limits.
};

struct McpOptions {
  Duration connect_timeout = limits::mcp_connect_time;  ///< For each step of the handshake.
  Duration timeout = limits::mcp_answer_time;           ///< Limits the wait for an answer. Progress restarts it.
  Duration max_time = limits::mcp_request_time;         ///< Limits a whole request, even if it makes progress.
  std::size_t max_message_bytes = limits::mcp_message_bytes;
  Duration list_cache_time = std::chrono::minutes(1);  ///< How long a list is cached, unless the server says.
  /// The protocol revision to use. The default is the newest that the server supports.
  std::string revision{};

  // Elicitation. Each is offered to the server only if it is set, and is called on the thread of a request.
  std::function<McpFormAnswer(const McpForm&, std::stop_token)> on_form{};
  /// Asks the user to open a URL. Return `accept` once they have done so.
  std::function<McpAction(const McpVisit&, std::stop_token)> on_visit{};
};

struct McpCallOptions {
  std::function<void(const McpProgress&)> on_progress{};  ///< Called on the thread of the call.
  std::optional<Duration> timeout{};                      ///< Overrides `McpOptions::timeout`.
  bool idempotent = false;                                ///< Allows one retry if the connection is lost.
  std::stop_token stop{};
};

}  // namespace paddock
