#pragma once

#include <cstdint>
#include <functional>
#include <stop_token>
#include <string>

namespace paddock {

/// How far a long copy has come.
struct Progress {
  enum class Step : std::uint8_t { copying, reading, restoring };

  Step step = Step::copying;  ///< Filling a workspace, reading one, or restoring a snapshot.
  std::uint64_t files = 0;
  std::uint64_t total_files = 0;
  std::uint64_t bytes = 0;
  std::uint64_t total_bytes = 0;
};

/// Called at the start and end of a step, and about 20 times a second in between: one call at a time, from any thread.
/// It must not use the session.
using ProgressCallback = std::function<void(const Progress&)>;

struct TransferOptions {
  std::stop_token stop{};  ///< Makes the call throw CancelledError.
  ProgressCallback progress{};
};

/// Something in a workspace that could not be read, or cannot be stored.
struct Skipped {
  std::string path{};
  std::string reason{};

  bool operator==(const Skipped&) const = default;
};

}  // namespace paddock
