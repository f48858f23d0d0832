#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>

#include <paddock/core/limits.hpp>

namespace paddock::limits {

// Limits for one isolated sandbox. /tmp and /dev/shm are held in memory, and each has these limits.
inline constexpr std::size_t isolated_tmp_bytes = 2048 * mib;
inline constexpr std::size_t isolated_tmp_entries = 1'000'000;
inline constexpr std::size_t isolated_processes = 4096;  // threads count too
inline constexpr std::chrono::milliseconds isolated_start_time = std::chrono::minutes(1);

// Limits for the search for the host's sockets and FIFOs in one sandbox's mounts and grants.
inline constexpr std::size_t endpoint_folders = 20'000;
inline constexpr std::size_t host_endpoints = 1000;

// Limits for the watchdog, which bounds memory and disk space on Isolated and Docker.
inline constexpr std::chrono::milliseconds watchdog_shortest_pause{5};
inline constexpr std::chrono::milliseconds watchdog_longest_pause{250};
inline constexpr std::uint64_t ballast_bytes = 16 * mib;
inline constexpr std::uint64_t cgroup_entry_bytes = 256 * mib;  // a larger sandbox gets a cgroup by default
inline constexpr std::size_t unreported_overruns = 8;

// Limits for one sandbox's egress proxy. Exposed ports have a separate connection limit of the same size, and no idle
// time-out.
inline constexpr std::size_t relayed_connections = 256;
inline constexpr std::size_t proxy_head_bytes = 64 * kib;
inline constexpr std::size_t unreported_refusals = 16;
inline constexpr std::chrono::milliseconds proxy_setup_time =
    std::chrono::seconds(30);  // for the request and the connect
inline constexpr std::chrono::milliseconds proxy_idle_time = std::chrono::minutes(10);
inline constexpr std::chrono::days proxy_authority_lifetime{7};  // from when a sandbox with secrets is opened
inline constexpr std::size_t certificate_bundle_bytes = 4 * mib;

}  // namespace paddock::limits
