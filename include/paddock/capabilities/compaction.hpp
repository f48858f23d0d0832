#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include <paddock/agent/capability.hpp>
#include <paddock/core/config.hpp>

namespace paddock {

/// Keeps a long run inside the model's context window.
///
/// A server that can compact is asked to. On any other, paddock shortens old tool output and, if that is not enough,
/// has the model summarise the older turns. The task and the latest turns stay. Only what the model sees is changed:
/// the run's record and the conversation store keep everything.
struct Compaction {
  static constexpr Name capability = "Compaction";

  /// Tokens in a request. Unset, it is 90% of the window of a model that paddock knows, and 240,000 for any other.
  std::optional<std::int64_t> threshold{};
  bool on_server = true;       ///< False keeps compaction in the library, where the summary can be read.
  std::string extra_prompt{};  ///< More guidance on what a summary must keep.

  PADDOCK_INLINE void before_model(RunContext& run, Turn& turn) const;
  PADDOCK_INLINE void on_overflow(RunContext& run, Turn& turn) const;
};

}  // namespace paddock

#ifndef PADDOCK_COMPILED
#include <paddock/detail/capabilities/compaction.ipp>
#endif
