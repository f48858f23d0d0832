#pragma once

#include <chrono>
#include <cstddef>

#include <paddock/core/limits.hpp>

namespace paddock::limits {

/// A larger transfer goes in parts. No provider's own limit is lower.
inline constexpr std::size_t hosted_part_bytes = 16 * mib;
/// How much of the sandbox's disk one batch of reads may borrow, beyond its last file.
inline constexpr std::size_t hosted_read_batch_bytes = 64 * mib;
/// A provider that asks for a longer wait is not tried again.
inline constexpr std::chrono::seconds hosted_retry_wait{60};

}  // namespace paddock::limits
