#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <utility>

#include <paddock/detail/core/fatal_error.hpp>

namespace paddock {

/// A recording cannot be read or written. The message names the file. It ends the run, wherever it is thrown.
struct RecordingError : detail::FatalError {
  using FatalError::FatalError;
};

/// Where a replay first departs from its recording.
struct ReplayDifference {
  std::size_t exchange = 0;  ///< The closest unused exchange, counted from 1. It is 0 if none is left.
  std::string part{};        ///< Such as "the instructions" or "the tool 'refund'".
  std::string expected{};    ///< The recorded text around the difference.
  std::string actual{};
};

/// The run does not ask what was recorded. It ends the run, even from a nested agent, compaction or memory.
class ReplayMismatchError : public detail::FatalError {
 public:
  ReplayMismatchError(const std::string& message, ReplayDifference difference)
      : FatalError(message), difference_(std::make_shared<const ReplayDifference>(std::move(difference))) {}

  [[nodiscard]] const ReplayDifference& difference() const noexcept { return *difference_; }

 private:
  std::shared_ptr<const ReplayDifference> difference_;
};

}  // namespace paddock
