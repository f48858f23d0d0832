#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include <paddock/agent/capability.hpp>
#include <paddock/agent/hooks.hpp>
#include <paddock/core/config.hpp>

namespace paddock {

/// Keeps a long run inside the model's context window.
///
/// If the server can compact a conversation, paddock asks it to. Otherwise paddock shortens old tool output and, if
/// that is not enough, has the model summarise the older turns. The task and the latest turns are kept. Only the
/// model's input changes: the run's record and the conversation store keep everything.
struct Compaction {
  static constexpr Name capability = "Compaction";

  /// The request size, in tokens, above which the history is compacted. For a model that paddock knows, the default is
  /// 90% of its input limit, or of the size at which its price rises. For any other it is 240,000. A lower limit that
  /// the server makes known always applies.
  std::optional<std::int64_t> threshold{};
  bool on_server = true;       ///< If false, paddock always compacts by itself, so the summary is readable.
  std::string extra_prompt{};  ///< Extra instructions on what a summary must keep.

  PADDOCK_INLINE void before_model(RunContext& run, Turn& turn) const;
  PADDOCK_INLINE void on_overflow(RunContext& run, Turn& turn) const;

  /// Returns hooks that compact in the same way, for a run or an agent that has no capabilities.
  [[nodiscard]] PADDOCK_INLINE Hooks hooks() const;
};

}  // namespace paddock

#ifndef PADDOCK_COMPILED
#include <paddock/detail/capabilities/compaction.ipp>
#endif
