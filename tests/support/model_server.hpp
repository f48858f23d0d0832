#pragma once

#include <cstddef>
#include <functional>
#include <initializer_list>
#include <mutex>
#include <string>
#include <vector>

#include <paddock/models/options.hpp>
#include <paddock/models/scripted.hpp>

#include "support/loopback_server.hpp"

namespace support {

/// How a ModelServer answers one request: with a reply of `pd::script`, or with a `fault`.
struct ServerStep {
  using Act = std::function<bool(Peer&, const ReceivedRequest&)>;  ///< Returns whether the connection stays open.

  /// The reply comes in the request's format, plain or streamed. A custom call to a tool that the request declares as
  /// a function becomes a function call. A request that Gemini would refuse gets its 400 instead.
  ServerStep(paddock::script::Reply reply);
  explicit ServerStep(Act action) : act(std::move(action)) {}

  Act act;
};

namespace fault {

/// An error in OpenAI's shape. Each line of `headers` ends in CRLF.
ServerStep status(int status, const std::string& message = "scripted failure", const std::string& headers = {});
/// Exactly this response.
ServerStep raw(int status, std::string body, std::string headers = "Content-Type: application/json\r\n");
/// A stream with these as the data of its events.
ServerStep events(const std::vector<std::string>& data);
/// A TCP reset in place of a response. On a connection that was used before, a client asks again with no `Retrying`.
ServerStep reset();
/// Most of the reply, and then the connection closes. A stream has given all its deltas by then.
ServerStep cut(paddock::script::Reply reply);
/// No answer until the client hangs up.
ServerStep stall();

}  // namespace fault

/// A scripted server on loopback for the Responses, Chat Completions, Anthropic and Gemini APIs. It records every
/// request.
class ModelServer {
 public:
  /// A request past the last step gets a 400 that says so.
  explicit ModelServer(std::vector<ServerStep> steps);
  ModelServer(std::initializer_list<ServerStep> steps) : ModelServer(std::vector(steps)) {}
  /// `responder` is called on the thread of each connection.
  explicit ModelServer(std::function<ServerStep(const ReceivedRequest&)> responder);

  /// The value for OPENAI_BASE_URL.
  [[nodiscard]] std::string url() const { return server_.url() + "/v1"; }
  /// Options for a client of this server, with a key and short waits between retries.
  [[nodiscard]] paddock::ModelOptions options() const;

  [[nodiscard]] std::vector<ReceivedRequest> requests() const;
  [[nodiscard]] std::size_t connections() const { return server_.connections(); }

 private:
  void serve(Peer& peer);

  const std::vector<ServerStep> steps_;
  const std::function<ServerStep(const ReceivedRequest&)> responder_;
  mutable std::mutex mutex_;
  std::vector<ReceivedRequest> requests_;
  LoopbackServer server_{[this](Peer& peer) { serve(peer); }};
};

}  // namespace support
