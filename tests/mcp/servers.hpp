#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <fstream>
#include <functional>
#include <mutex>
#include <sstream>
#include <string>
#include <vector>

#include <paddock/mcp/server.hpp>

#include "support/local_service.hpp"
#include "support/loopback_server.hpp"

namespace mcp_test {

using pd::Json;
using support::contains;
using Kind = pd::McpError::Kind;
using Words = std::vector<std::string>;
using namespace std::chrono_literals;

inline const std::string test_server_path = PADDOCK_BINARY_DIR "/bin/mcp_test_server";

/// The program of stdio_server.cpp, and what it has been sent.
class TestProgram {
 public:
  explicit TestProgram(Words traits = {}) : command_(std::move(traits)) {
    command_.insert(command_.begin(), {test_server_path, folder_ / "the log"});
    support::write_file(command_[1], "");
  }

  [[nodiscard]] pd::McpStdio stdio() const { return {.command = command_}; }
  [[nodiscard]] pd::McpServer server(std::string name = "test", pd::McpOptions options = {}) const {
    // A slow machine must not pass for an old server.
    if (options.revision.empty()) options.revision = "2025-11-25";
    return {std::move(name), stdio(), std::move(options)};
  }
  [[nodiscard]] std::string shell_command() const {
    std::string text;
    for (const std::string& word : command_) text += "'" + word + "' ";
    return text;
  }

  [[nodiscard]] std::vector<Json> got(const std::string& method) const {
    std::vector<Json> messages;
    std::istringstream lines(support::read_file(command_[1]));
    for (std::string line; std::getline(lines, line) && !lines.eof();) {
      if (Json message = Json::parse(line); message.value("method", "") == method)
        messages.push_back(std::move(message));
    }
    return messages;
  }

  /// The tools that were called.
  [[nodiscard]] Words calls() const {
    Words names;
    for (const Json& call : got("tools/call")) names.push_back(call["params"]["name"]);
    return names;
  }

 private:
  support::TempDir folder_;
  Words command_;
};

inline bool is_running(int pid) {
  std::ifstream status("/proc/" + std::to_string(pid) + "/stat");
  std::string line;
  return std::getline(status, line) && line.find(") Z") == std::string::npos;
}

inline std::string text_of(const pd::McpToolResult& result) { return std::get<pd::McpText>(result.content.at(0)).text; }

template <class Named>
Words names_of(const std::vector<Named>& list) {
  Words names;
  for (const auto& one : list) names.push_back(one.name);
  return names;
}

inline bool has_tool(const pd::McpServer& server, const std::string& name) {
  return std::ranges::count(names_of(server.tools()), name) != 0;
}

inline void check_fails(const std::function<void()>& action, Kind kind, const std::string& text) {
  try {
    action();
    FAIL_CHECK("nothing was thrown in place of: " << text);
  } catch (const pd::McpError& error) {
    INFO(error.what());
    CHECK(error.kind() == kind);
    CHECK_THAT(error.what(), contains(text));
  }
}

inline constexpr const char* json_type = "Content-Type: application/json\r\n";
inline constexpr const char* stream_type = "Content-Type: text/event-stream\r\n";

/// One request to a WebServer.
struct Exchange {
  support::Peer& peer;
  const support::ReceivedRequest& request;
  Json message;
  std::string method;  ///< Of the message.

  [[nodiscard]] std::string header(const std::string& name) const {
    return request.headers.contains(name) ? request.headers.at(name) : "";
  }
  [[nodiscard]] std::string response(const Json& result) const {
    return Json{{"jsonrpc", "2.0"}, {"id", message["id"]}, {"result", result}}.dump();
  }
  bool answer(const Json& result, const std::string& headers = {}) const {
    return respond(200, response(result), json_type + headers);
  }
  bool refuse(int status, int code, const Json& data = {}) const {
    const Json error{{"code", code}, {"message", "No."}, {"data", data}};
    return respond(status, Json{{"jsonrpc", "2.0"}, {"id", message["id"]}, {"error", error}}.dump(), json_type);
  }
  bool respond(int status, const std::string& body = {}, const std::string& headers = {}) const {
    peer.respond(status, body, headers);
    return true;
  }
  [[noreturn]] void hang_up() const { throw HangUp(); }

  struct HangUp : std::exception {};
};

inline const Json done{{"content", {{{"type", "text"}, {"text", "done"}}}}};

/// A Streamable HTTP server with sessions and one tool. `special` sees each request first, and returns whether it has
/// answered.
class WebServer {
 public:
  explicit WebServer(std::function<bool(const Exchange&)> special) : special_(std::move(special)) {}

  [[nodiscard]] std::string origin() const { return server_.url(); }
  [[nodiscard]] pd::McpHttp http() const { return {.url = origin() + "/mcp", .http = {.proxy = ""}}; }
  [[nodiscard]] pd::McpServer server(pd::McpOptions options = {}) const { return {"web", http(), std::move(options)}; }
  [[nodiscard]] std::size_t connections() const { return server_.connections(); }

  /// The requests whose target or JSON-RPC method, or else HTTP method, is `what`.
  [[nodiscard]] std::vector<support::ReceivedRequest> got(const std::string& what) const {
    const std::scoped_lock lock(mutex_);
    std::vector<support::ReceivedRequest> found;
    std::ranges::copy_if(requests_, std::back_inserter(found), [&](const auto& request) {
      return request.target == what || request.method == what || method_of(request) == what;
    });
    return found;
  }

 private:
  static std::string method_of(const support::ReceivedRequest& request) {
    return request.body.starts_with('{') ? request.json().value("method", "") : "";
  }

  void serve(support::Peer& peer) try {
    while (const auto request = peer.read_request()) {
      {
        const std::scoped_lock lock(mutex_);
        requests_.push_back(*request);
      }
      const Exchange exchange{peer, *request, Json::parse(request->body, nullptr, false), method_of(*request)};
      if (!special_(exchange)) as_usual(exchange);
    }
  } catch (const Exchange::HangUp&) {
    return;
  }

  bool as_usual(const Exchange& exchange) {
    if (exchange.request.method != "POST") return exchange.respond(exchange.request.method == "GET" ? 405 : 200);
    if (!exchange.message.contains("id") || exchange.method.empty()) return exchange.respond(202);
    if (exchange.method == "initialize") {
      return exchange.answer({{"protocolVersion", "2025-11-25"}, {"capabilities", {{"tools", Json::object()}}}},
                             "Mcp-Session-Id: s" + std::to_string(++sessions_) + "\r\n");
    }
    if (exchange.method == "tools/list") return exchange.answer({{"tools", {{{"name", "act"}}}}});
    return exchange.method == "tools/call" ? exchange.answer(done) : exchange.refuse(200, -32601);
  }

  std::function<bool(const Exchange&)> special_;
  std::atomic<int> sessions_ = 0;
  mutable std::mutex mutex_;
  std::vector<support::ReceivedRequest> requests_;
  support::LoopbackServer server_{[this](support::Peer& peer) { serve(peer); }};
};

}  // namespace mcp_test
