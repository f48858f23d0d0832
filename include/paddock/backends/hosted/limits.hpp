#pragma once

#include <chrono>
#include <cstddef>

#include <paddock/core/limits.hpp>

namespace paddock::limits {

/// A larger transfer goes in parts, and a larger message in a command's stream is refused. No provider's own limit is
/// lower.
inline constexpr std::size_t hosted_part_bytes = 16 * mib;
/// How much of the sandbox's disk one batch of reads may borrow, beyond its last file.
inline constexpr std::size_t hosted_read_batch_bytes = 64 * mib;
/// The length of a provider's id for a sandbox, a command or a tunnel.
inline constexpr std::size_t hosted_id_bytes = 200;

/// The most that `HostedOptions::lifetime` and `ModalOptions::max_age` may be.
inline constexpr std::chrono::hours hosted_life_time{24};
/// A provider that asks for a longer wait is not tried again.
inline constexpr std::chrono::seconds hosted_retry_time{60};
/// The time limit for a signal, a clean-up, a keep-alive request, or the question whether a sandbox still runs.
inline constexpr std::chrono::seconds hosted_urgent_time{15};
/// How long to wait for the last output of a command that has been killed.
inline constexpr std::chrono::seconds hosted_last_output_time{10};
/// How long a WebSocket may be silent. It is pinged every 20 seconds.
inline constexpr std::chrono::minutes hosted_socket_silence_time{2};

}  // namespace paddock::limits
