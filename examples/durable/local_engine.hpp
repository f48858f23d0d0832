#pragma once

#include <cstdint>
#include <string>

#include <paddock/durable/engine.hpp>

#include "service.hpp"

namespace fleet {

/// How clients and workers reach an engine. An empty member means the adapter's default.
struct Connection {
  std::string engine{};  ///< "restate" or "temporal".
  std::string server{};
  std::int64_t inactivity_ms = 60'000;  ///< After which the engine gives up on a silent worker.

  // For Restate's workers.
  std::string admin{};
  std::string identity_key{};
  std::uint16_t port = 0;
};

/// An engine's server on loopback, which runs from its construction on. Constructors throw MissingProgram.
class LocalEngine {
 public:
  virtual ~LocalEngine() = default;

  [[nodiscard]] virtual Connection connection() const = 0;

  /// SIGKILL; and a new start with the same ports and data, which returns once the server is ready.
  virtual void kill() = 0;
  virtual void start() = 0;

  // What an operator sees and does with the engine's own tools.

  /// All that the engine holds of a run, with its payloads as text.
  [[nodiscard]] virtual std::string record_of(const std::string& run) = 0;
  virtual void cancel(const std::string& run) = 0;
  /// Ends a run without a word to its workers.
  virtual void terminate(const std::string& run) = 0;

  [[nodiscard]] virtual std::uint64_t held_bytes(const std::string& run) = 0;
  /// How much of their runs' records the engine has sent to `adapter`, one of its own kind that has served.
  [[nodiscard]] virtual std::uint64_t replayed_bytes(const pd::durable::Engine& adapter) = 0;
};

}  // namespace fleet
