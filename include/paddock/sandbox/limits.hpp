#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>

#include <paddock/core/limits.hpp>

namespace paddock::limits {

// Defaults, which a call can change.
inline constexpr std::chrono::milliseconds command_time = std::chrono::minutes(30);
inline constexpr std::size_t command_output_bytes = mib;
inline constexpr std::size_t file_read_bytes = 256 * mib;

inline constexpr std::size_t command_argument_bytes = 128 * kib - 1;  // Linux's MAX_ARG_STRLEN, less the NUL
inline constexpr std::size_t unread_input_bytes = 16 * mib;
inline constexpr std::size_t symlinks_per_path = 40;  // as in Linux
inline constexpr std::size_t walk_depth = 512;

inline constexpr std::size_t path_bytes = 4095;      // Linux's PATH_MAX, less the NUL
inline constexpr std::size_t path_name_bytes = 255;  // Linux's NAME_MAX
inline constexpr std::size_t path_depth = 256;
inline constexpr std::size_t manifest_entries = 100'000;
inline constexpr std::size_t manifest_users = 64;   // and as many groups
inline constexpr std::size_t user_name_bytes = 32;  // as in useradd
inline constexpr std::size_t exposed_ports = 64;

inline constexpr std::size_t credential_search_bytes = 32 * mib;  // of one changed file
inline constexpr std::size_t manifest_secrets = 64;
inline constexpr std::size_t secret_rules = 64;  // one secret's hosts, and as many methods and paths
inline constexpr std::size_t min_secret_bytes = 8;
inline constexpr std::size_t secret_bytes = 16 * kib;

inline constexpr std::size_t allowed_hosts = 4096;
inline constexpr std::size_t host_name_bytes = 253;  // as in DNS
inline constexpr std::uint64_t min_memory_bytes = 8 * mib;
inline constexpr std::uint64_t max_processes = 4 * mib;  // Linux's PID_MAX_LIMIT

// A tree is what a manifest copies, a diff compares, or a snapshot holds.
inline constexpr std::uint64_t tree_entries = 2'000'000;
inline constexpr std::uint64_t tree_bytes = std::uint64_t{64} * 1024 * mib;
inline constexpr std::uint64_t tree_file_bytes = std::uint64_t{120} * 1024 * mib;    // including holes
inline constexpr std::uint64_t tree_sparse_bytes = std::uint64_t{512} * 1024 * mib;  // all files, with their holes
inline constexpr std::uint64_t transferred_hole_bytes = 1024 * mib;  // in a file whose holes have to travel as zeros
inline constexpr std::uint64_t tree_path_bytes = 512 * mib;
inline constexpr std::uint64_t tree_listing_bytes = 1024 * mib;  // more than the limits above can produce
inline constexpr std::size_t stored_object_bytes = 16 * mib;
inline constexpr std::size_t stored_blob_bytes = 256 * mib;

// The defaults of a WorkspaceCache.
inline constexpr std::uint64_t cache_bytes = std::uint64_t{20} * 1024 * mib;
inline constexpr std::size_t cached_trees = 8;

inline constexpr std::size_t ignore_file_bytes = 256 * kib;
inline constexpr std::size_t diff_file_bytes = 64 * mib;
inline constexpr std::size_t diff_bytes = 256 * mib;
inline constexpr std::size_t merge_file_bytes = 64 * mib;
inline constexpr std::size_t min_snapshot_key_bytes = 32;

inline constexpr std::size_t credential_file_bytes = 256 * kib;  // read to tell whether a file holds a credential
inline constexpr std::size_t withheld_mounted_files = 1024;      // each of which takes a mount
inline constexpr std::size_t watched_folders = 50'000;           // in a mount; a larger one is searched at each command

inline constexpr std::size_t mounted_repositories = 256;  // with a git folder of the sandbox's own
inline constexpr std::size_t subfolder_commits = 20;      // in the history of a repository's subfolder
inline constexpr std::size_t agent_branches = 256;        // in one repository, with its stashes
inline constexpr std::size_t agent_commits = 10'000;      // on one of those
inline constexpr std::uint64_t agent_pack_bytes = std::uint64_t{2} * 1024 * mib;

}  // namespace paddock::limits
