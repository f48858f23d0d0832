#pragma once

#include <cstdint>
#include <optional>
#include <stop_token>
#include <string>

#include <paddock/run/input.hpp>

// What `RunStore::steps`, `fork` and `rewind` take and return.

namespace paddock {

/// A point at which a run can be forked or rewound. Step 0 is the start: the first input, and the first files. Each
/// tool call and each final answer is a further step. The calls of one reply count in the model's order.
struct RunStep {
  enum class Kind : std::uint8_t { start, call, answer };

  int number = 0;
  Kind kind = Kind::start;
  std::string agent{};
  std::string tool{};         ///< For a call.
  std::string call_id{};      ///< For a call.
  std::string text{};         ///< A call's arguments, or the answer.
  std::string snapshot_id{};  ///< The workspace after the step. Empty if there was none, or its checkpoint failed.
};

struct ForkOptions {
  std::optional<int> step{};  ///< By default, the last one that has finished.
  std::string run_id{};       ///< The fork's. Random by default. Up to 64 letters, digits, '_' or '-'.
  /// Takes the step from the run as it was just before this one of its rewinds. They count from 1.
  std::optional<int> before_rewind{};
  std::stop_token stop{};  ///< Ends the wait for a garbage collection.
  /// Works as `add_input` does, but is stored with the fork, so that no crash leaves the fork without it. The
  /// credentials of a manifest are not known yet, so only live Secrets and this process's variables are masked there.
  std::optional<Input> input{};
};

struct RewindOptions {
  std::optional<int> before_rewind{};  ///< As in ForkOptions. With it, a rewind can be taken back.
  std::optional<Input> input{};        ///< As in ForkOptions.
};

}  // namespace paddock
