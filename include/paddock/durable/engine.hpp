#pragma once

#include <optional>
#include <stop_token>
#include <string>

#include <paddock/durable/cursor.hpp>
#include <paddock/durable/error.hpp>

namespace paddock::durable {

class Worker;

/// An engine's view of a run.
struct EngineRun {
  bool open = true;
  std::optional<Cursor> last{};  ///< The result of a closed run, if the engine has it.
  std::string reason{};          ///< Why a run closed without a result, such as "terminated".
};

/// An adapter for a durable-execution engine. For each run, the engine must durably do this:
///
///     while (cursor.next != Next::nothing) {
///       Task task{cursor};
///       if (cursor.next == Next::decision) task.decision = the oldest unused decision, waited for;
///       cursor = worker.step(task);   // recorded as `cursor.name`; on any worker; retried whatever it throws
///     }
///
/// When the run is cancelled, or `deadline_unix_ms` passes, it stops the step or the wait under way, and records
/// `worker.step({cursor, "", ending})` as the last step.
///
/// Many threads may call an adapter. Calls throw EngineError, and are safe to repeat.
class Engine {
 public:
  virtual ~Engine() = default;

  /// Starts the run `first.run`. Returns false, and changes nothing, if the engine has an open or closed run with that
  /// id.
  virtual bool start(const Cursor& first, const std::stop_token& stop) = 0;

  /// Queues a decision, which is a short name. The run consumes decisions in order, and a duplicate is harmless.
  /// `taken` is the number that the run is known to have consumed. Does nothing to a closed run.
  virtual void decide(const std::string& run, const std::string& decision, std::int64_t taken,
                      const std::stop_token& stop) = 0;

  /// Asks for the run to end. Does nothing to a closed run.
  virtual void cancel(const std::string& run, const std::stop_token& stop) = 0;

  /// Returns nothing if the engine has no such run. It works without a worker.
  [[nodiscard]] virtual std::optional<EngineRun> find(const std::string& run, const std::stop_token& stop) = 0;

  /// Gives steps to `worker` until `stop` is triggered. It then takes no more, calls `worker.drain()`, reports the
  /// steps that were under way, and returns. If the engine is unreachable, it calls `worker.report` and keeps trying.
  virtual void serve(Worker& worker, const std::stop_token& stop) = 0;
};

}  // namespace paddock::durable
