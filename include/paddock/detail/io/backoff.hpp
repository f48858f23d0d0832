#pragma once

#include <algorithm>
#include <random>

#include <paddock/core/stop.hpp>

namespace paddock::detail {

/// The wait before the retry of this number, counted from 1. It doubles from `first` up to `most`, and up to a quarter
/// comes off at random, so that clients which failed together do not return together.
inline Duration backoff_time(int retry, Duration first, Duration most) {
  most = std::clamp(most, Duration::zero(), longest_wait);
  Duration wait = std::clamp(first, Duration::zero(), most);
  for (int i = 1; i < retry && wait < most; ++i) wait = std::min(wait * 2, most);
  std::random_device random;
  return wait - Duration(std::uniform_int_distribution<Duration::rep>(0, wait.count() / 4)(random));
}

}  // namespace paddock::detail
