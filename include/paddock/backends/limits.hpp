#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>

#include <paddock/core/limits.hpp>

namespace paddock::limits {

// Of one isolated sandbox. /tmp and /dev/shm are held in memory, and each has these limits.
inline constexpr std::size_t isolated_tmp_bytes = 2048 * mib;
inline constexpr std::size_t isolated_tmp_entries = 1'000'000;
inline constexpr std::size_t isolated_processes = 4096;  // threads count too
inline constexpr std::chrono::milliseconds isolated_start_time = std::chrono::minutes(1);

// Of the search for the host's sockets and FIFOs in one sandbox's mounts and grants.
inline constexpr std::size_t endpoint_folders = 20'000;
inline constexpr std::size_t host_endpoints = 1000;

// Of the watchdog, which bounds memory and disk space on Isolated and Docker.
inline constexpr std::chrono::milliseconds watchdog_shortest_pause{5};
inline constexpr std::chrono::milliseconds watchdog_longest_pause{250};
inline constexpr std::uint64_t ballast_bytes = 16 * mib;
inline constexpr std::uint64_t cgroup_entry_bytes = 256 * mib;  // from here on, the default bound gets a cgroup
inline constexpr std::size_t unreported_overruns = 8;

// Of one sandbox's egress proxy. Its exposed ports have as many connections again, and no limit on idle time.
inline constexpr std::size_t relayed_connections = 256;
inline constexpr std::size_t proxy_head_bytes = 64 * kib;
inline constexpr std::size_t unreported_refusals = 16;
inline constexpr std::chrono::milliseconds proxy_setup_time = std::chrono::seconds(30);  // to ask, and to connect
inline constexpr std::chrono::milliseconds proxy_idle_time = std::chrono::minutes(10);
inline constexpr std::chrono::days proxy_authority_lifetime{7};  // of a sandbox with secrets, from when it is opened
inline constexpr std::size_t certificate_bundle_bytes = 4 * mib;

}  // namespace paddock::limits
