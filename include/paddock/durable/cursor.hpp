#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include <paddock/core/config.hpp>
#include <paddock/run/data.hpp>

// These types are all that an engine stores of a run. What a user, a model or a tool said stays in the store, and is
// only referred to by name.

namespace paddock::durable {

/// What the engine must do next with a run.
enum class Next : std::uint8_t {
  step,      ///< Have a worker take a step.
  decision,  ///< Wait for the next decision, then have a worker take a step with it.
  nothing,   ///< End the run. It has completed, unless `failure` is set.
};

/// A run's position. It is the input of a run and the result of each step. An adapter never changes a cursor.
struct Cursor {
  std::string run{};      ///< The run's id: up to 64 letters, digits, '_' or '-'.
  std::int64_t step = 0;  ///< The number of finished steps.
  Next next = Next::step;
  std::string name{};  ///< The next step's name, for display: "turn 3: exec_command".
  Failure failure = Failure::none;
  std::int64_t decisions = 0;         ///< The number of decisions that steps have consumed.
  std::int64_t deadline_unix_ms = 0;  ///< When the engine must end the run, or 0 for no deadline.
  std::string entry{};                ///< The newest entry of the run's journal, in the store.
  std::string snapshot{};             ///< The workspace's checkpoint, in the store.

  /// Returns versioned JSON, a few hundred bytes long.
  [[nodiscard]] PADDOCK_INLINE std::string to_json() const;
  /// Throws UnreadableRunError for text that is malformed, or of a newer version.
  [[nodiscard]] static PADDOCK_INLINE Cursor from_json(std::string_view text);

  bool operator==(const Cursor&) const = default;
};

/// Why an engine ends a run early.
enum class Ending : std::uint8_t { none, cancelled, timeout };

/// Describes one step, so that any worker can take it.
struct Task {
  Cursor from{};
  std::string decision{};        ///< The name passed to `Engine::decide`, if `from.next` asks for one.
  Ending ending = Ending::none;  ///< If set, the step does no work, and its result's `next` is `nothing`.

  [[nodiscard]] PADDOCK_INLINE std::string to_json() const;
  [[nodiscard]] static PADDOCK_INLINE Task from_json(std::string_view text);

  bool operator==(const Task&) const = default;
};

}  // namespace paddock::durable

#ifndef PADDOCK_COMPILED
#include <paddock/detail/durable/cursor.ipp>
#endif
