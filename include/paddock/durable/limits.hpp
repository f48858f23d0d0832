#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>

#include <paddock/core/limits.hpp>
#include <paddock/core/stop.hpp>

namespace paddock::limits {

inline constexpr std::size_t worker_steps = 16;
inline constexpr std::size_t idle_runs = 64;
inline constexpr int step_attempts = 5;
inline constexpr Duration outage_time = std::chrono::hours(1);
inline constexpr Duration drain_time = std::chrono::seconds(25);
inline constexpr Duration idle_run_time = std::chrono::seconds(30);
inline constexpr Duration durable_patience = std::chrono::minutes(1);
inline constexpr std::size_t run_parameters_bytes = mib;

inline constexpr std::int64_t restate_invocation_steps = 200;
inline constexpr std::size_t restate_request_bytes = 16 * mib;

}  // namespace paddock::limits
