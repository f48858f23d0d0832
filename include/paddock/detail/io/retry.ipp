#pragma once

#include <paddock/detail/io/retry.hpp>

#include <algorithm>
#include <random>
#include <utility>

namespace paddock::detail {

PADDOCK_INLINE Backoff::Backoff(const RetryLimits& limits, std::stop_token stop)
    : limits_(limits),
      pause_(limits.first_pause),
      stop_(std::move(stop)),
      end_(std::chrono::steady_clock::now() + std::clamp(limits.time, Duration::zero(), longest_wait)) {}

PADDOCK_INLINE std::optional<Duration> Backoff::next_pause(std::optional<Duration> requested) {
  throw_if_stopped(stop_);
  const Duration least = requested.value_or(Duration::zero());
  if (++failures_ >= limits_.attempts || std::chrono::steady_clock::now() >= end_) return std::nullopt;
  if (requested && least > limits_.longest_requested_wait) return std::nullopt;

  const Duration longest = std::clamp(limits_.longest_pause, Duration::zero(), longest_wait);
  const Duration pause = std::clamp(pause_, Duration::zero(), longest);
  pause_ = std::chrono::ceil<Duration>(pause * limits_.growth);
  thread_local std::minstd_rand random(std::random_device{}());
  return std::max(least, pause - Duration(std::uniform_int_distribution<Duration::rep>(0, pause.count() / 4)(random)));
}

PADDOCK_INLINE bool Backoff::wait(std::optional<Duration> requested, const std::function<void(Duration)>& announce) {
  const auto pause = next_pause(requested);
  if (!pause) return false;
  if (announce) announce(*pause);
  sleep_or_throw(*pause, stop_);
  return true;
}

}  // namespace paddock::detail
