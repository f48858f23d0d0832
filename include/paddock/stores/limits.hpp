#pragma once

#include <chrono>
#include <cstddef>

#include <paddock/core/limits.hpp>

namespace paddock::limits {

inline constexpr std::size_t conversation_id_bytes = 512;
inline constexpr std::size_t stored_item_bytes = 64 * mib;
inline constexpr std::size_t min_conversation_key_bytes = 32;
inline constexpr std::size_t store_reserve_bytes = 4 * mib;

inline constexpr std::size_t bucket_name_bytes = 255;
inline constexpr std::size_t bucket_prefix_bytes = 900;  // Leaves room for a blob's name within S3's 1,024 bytes.
inline constexpr std::size_t bucket_objects = 10'000'000;
inline constexpr std::chrono::hours s3_lease_time{24};
inline constexpr std::size_t cached_packs = 256;
inline constexpr std::size_t cached_pack_bytes = 10 * mib;
inline constexpr std::size_t pack_cache_bytes = 64 * mib;
inline constexpr std::size_t rclone_log_bytes = 256 * kib;
inline constexpr std::chrono::hours mount_flush_time{6};
inline constexpr std::chrono::minutes mount_queue_time{2};

}  // namespace paddock::limits
