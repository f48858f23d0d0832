#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>

#include <paddock/core/limits.hpp>

namespace paddock::limits {

/// How long a command may resist being killed, before its container is removed.
inline constexpr std::chrono::seconds docker_kill_time{15};

/// How long `attach` waits for the engine to notice that a sandbox's last owner has died.
inline constexpr std::chrono::seconds docker_takeover_time{10};

/// How long the engine may be wrong about whether a container is paused.
inline constexpr std::chrono::seconds docker_pause_time{10};

/// The default limit on each user's processes and threads, and the lowest value allowed for
/// `ResourceLimits::processes`.
inline constexpr std::uint64_t docker_processes = 4096;
inline constexpr std::uint64_t docker_min_processes = 16;

/// How long a server on an exposed port may stay silent after the application has finished sending.
inline constexpr std::chrono::seconds docker_half_close_time{10};

/// The size of the list of a sandbox's own Unix sockets.
inline constexpr std::size_t docker_socket_table_bytes = 16 * mib;

/// The shortest pause between the watchdog's measurements, and how much one may read about a container's processes.
inline constexpr std::chrono::milliseconds docker_watchdog_pause{50};
inline constexpr std::size_t docker_usage_report_bytes = 64 * mib;

/// The length of one line of progress that the engine reports during a pull.
inline constexpr std::size_t docker_progress_line_bytes = mib;

}  // namespace paddock::limits
