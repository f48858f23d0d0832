#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include <paddock/core/config.hpp>
#include <paddock/run/data.hpp>

// All that an engine stores of a run. Whatever a user, a model or a tool said is in the store, and named here.

namespace paddock::durable {

/// What the engine is to do with a run.
enum class Next : std::uint8_t {
  step,      ///< Have a worker take a step.
  decision,  ///< Wait for the next decision, then have a worker take a step with it.
  nothing,   ///< End the run: it has completed, or `failure` says why not.
};

/// Where a run stands: the input of a run, and the result of each step. An adapter never changes one.
struct Cursor {
  std::string run{};      ///< The run's id: up to 64 letters, digits, '_' or '-'.
  std::int64_t step = 0;  ///< How many steps are over.
  Next next = Next::step;
  std::string name{};  ///< Of the next step, for people: "turn 3: exec_command".
  Failure failure = Failure::none;
  std::int64_t decisions = 0;         ///< How many decisions steps have taken.
  std::int64_t deadline_unix_ms = 0;  ///< When the engine is to end the run; 0 for never.
  std::string entry{};                ///< The newest entry of the run's journal, in the store.
  std::string snapshot{};             ///< The workspace's checkpoint, in the store.

  /// Versioned JSON, of a few hundred bytes.
  [[nodiscard]] PADDOCK_INLINE std::string to_json() const;
  /// Throws UnreadableRunError for text that is malformed, or of a newer version.
  [[nodiscard]] static PADDOCK_INLINE Cursor from_json(std::string_view text);

  bool operator==(const Cursor&) const = default;
};

/// Why an engine ends a run early.
enum class Ending : std::uint8_t { none, cancelled, timeout };

/// One step, as any worker can take it.
struct Task {
  Cursor from{};
  std::string decision{};        ///< What `Engine::decide` was given, where `from.next` asks for one.
  Ending ending = Ending::none;  ///< If set, the step does no work, and its result's `next` is `nothing`.

  [[nodiscard]] PADDOCK_INLINE std::string to_json() const;
  [[nodiscard]] static PADDOCK_INLINE Task from_json(std::string_view text);

  bool operator==(const Task&) const = default;
};

}  // namespace paddock::durable

#ifndef PADDOCK_COMPILED
#include <paddock/detail/durable/cursor.ipp>
#endif
