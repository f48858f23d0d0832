#pragma once

#include <paddock/core/stop.hpp>
#include <paddock/detail/io/retry.hpp>

namespace paddock::detail {

/// How often an engine or a store is asked again, and for how long.
constexpr RetryLimits durable_retries(Duration time = longest_wait) {
  return {.time = time, .first_pause = Duration(20), .longest_pause = Duration(1000), .growth = 1.5};
}

}  // namespace paddock::detail
