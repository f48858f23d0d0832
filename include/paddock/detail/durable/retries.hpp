#pragma once

#include <paddock/core/stop.hpp>
#include <paddock/detail/io/retry.hpp>

namespace paddock::detail {

/// Returns the limits for retrying a call to an engine or a store for up to `time`.
constexpr RetryLimits durable_retries(Duration time = longest_wait) {
  return {.time = time, .first_pause = Duration(20), .longest_pause = Duration(1000), .growth = 1.5};
}

}  // namespace paddock::detail
