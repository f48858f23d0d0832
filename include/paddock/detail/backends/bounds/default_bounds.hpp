#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <utility>

#include <paddock/backends/limits.hpp>
#include <paddock/sandbox/limits.hpp>
#include <paddock/sandbox/resource_limits.hpp>

// The default limits, for where the user has set none. These functions are pure.
namespace paddock::detail {

/// The resources of the machine, or of the harness's cgroup if it has less. Zero means unknown.
struct MachineSize {
  std::uint64_t memory_bytes = 0;
  std::uint64_t processors = 0;
  std::uint64_t tasks = 0;  ///< How many processes and threads there can be.
};

/// The free and total space of memory or of one file system.
struct FreeSpace {
  std::uint64_t free_bytes = 0;
  std::uint64_t total_bytes = 0;
};

/// The minimum size that is counted for a folder entry.
inline constexpr std::uint64_t least_entry_bytes = 4 * limits::kib;

inline ResourceLimits default_bounds(const MachineSize& machine) {
  constexpr std::uint64_t mib = limits::mib;
  ResourceLimits bounds{.processes = std::max<std::uint64_t>(limits::isolated_processes, 128 * machine.processors)};
  if (machine.memory_bytes != 0) {
    const std::uint64_t left_to_others = std::min(machine.memory_bytes / 5, 8192 * mib);
    bounds.memory_bytes = std::max((machine.memory_bytes - left_to_others) / mib * mib, limits::min_memory_bytes);
    bounds.processes = std::min(*bounds.processes, std::max<std::uint64_t>(machine.memory_bytes / mib, 256));
  }
  if (machine.tasks != 0) {
    bounds.processes = std::min(*bounds.processes, std::max<std::uint64_t>(machine.tasks / 2, 16));
  }
  return bounds;
}

/// With less than this free, a sandbox's growth is counted against it.
constexpr std::uint64_t memory_reserve(std::uint64_t total_bytes) {
  constexpr std::uint64_t mib = limits::mib;
  return std::clamp(total_bytes / 8, std::min(total_bytes / 4, 128 * mib), 4096 * mib);
}

constexpr std::uint64_t disk_reserve(std::uint64_t total_bytes) {
  constexpr std::uint64_t mib = limits::mib;
  return std::clamp(total_bytes / 10, std::min(total_bytes / 4, 512 * mib), 4096 * mib);
}

/// The room in a file system's blocks, or in its inodes if those are nearer to running out.
constexpr FreeSpace effective_free_space(FreeSpace blocks, std::uint64_t free_inodes, std::uint64_t inodes) {
  if (free_inodes >= inodes / 2 || inodes > UINT64_MAX / least_entry_bytes) return blocks;
  const FreeSpace entries{free_inodes * least_entry_bytes, inodes * least_entry_bytes};
  const auto in_reserves = [](FreeSpace room) {
    return static_cast<double>(room.free_bytes) / static_cast<double>(disk_reserve(room.total_bytes) + 1);
  };
  return in_reserves(entries) < in_reserves(blocks) ? entries : blocks;
}

/// `minuend - subtrahend`, or 0 if that is negative.
constexpr std::uint64_t excess_over(std::uint64_t minuend, std::uint64_t subtrahend) {
  return minuend - std::min(minuend, subtrahend);
}

/// Decides whether a sandbox is the one that is using up a reserve. Other programs use the machine too, so a shortage
/// alone proves nothing. The sandbox may take half of the reserve, or of what was left of it, by its own growth.
class ReserveShare {
 public:
  /// Growth of less than `small_bytes` is never too much.
  explicit ReserveShare(std::uint64_t small_bytes) : small_bytes_(small_bytes) {}

  /// Records the free space. Returns whether so much of the reserve has been used that the sandbox must be measured.
  bool observe(std::uint64_t free_bytes, std::uint64_t reserve_bytes) {
    const std::uint64_t left = std::min(free_bytes, reserve_bytes);
    is_short_ = left < reserve_bytes;
    if (!is_short_ || left > 2 * start_) start_again(left);
    marked_ = std::max(marked_, left);
    left_ = left;
    return marked_ - left >= std::max(std::min(start_ / 16, marked_ / 2), small_bytes_ / 4);
  }

  /// Records the sandbox's usage and returns its growth. The first call has no earlier figure, so it charges
  /// `new_bytes`, but no more than the reserve has shrunk. A measurement takes time and may include growth since
  /// `observe`, so `free_bytes` is the free space after the measurement.
  std::uint64_t charge(std::uint64_t used_bytes, std::uint64_t new_bytes, std::uint64_t free_bytes = UINT64_MAX) {
    const std::uint64_t left = std::min(left_, free_bytes);
    const std::uint64_t growth = used_ ? excess_over(used_bytes, *used_) : std::min(new_bytes, marked_ - left);
    grown_ = excess_over(grown_ + growth, excess_over(used_.value_or(0), used_bytes));
    used_ = used_bytes;
    marked_ = std::exchange(left_, left);
    took_most_ = (growth > 0 || took_most_) && is_exceeded();
    return growth;
  }

  /// Attributes the space used since the last check to other programs. The caller must call `observe` next.
  void pass_over(std::uint64_t free_bytes, std::uint64_t reserve_bytes) {
    const std::uint64_t left = std::min(free_bytes, reserve_bytes);
    marked_ -= excess_over(left_, left);
    if (left < left_ / 2 && !was_exceeded_) start_again(left);
  }

  [[nodiscard]] bool is_short() const { return is_short_; }

  [[nodiscard]] bool is_exceeded() const {
    if (!is_short_ || grown_ < small_bytes_) return false;
    return was_exceeded_ ? grown_ >= start_ / 8 : grown_ >= start_ / 4 && (grown_ > left_ || took_most_);
  }

  /// Starts counting again after an overrun. From here an eighth is too much, so that retries cannot soon take all.
  void forgive(std::uint64_t used_bytes) {
    start_again(left_);
    used_ = used_bytes;
    was_exceeded_ = true;
  }

 private:
  void start_again(std::uint64_t left) {
    start_ = marked_ = left;
    grown_ = 0;
    used_.reset();
    took_most_ = was_exceeded_ = false;
  }

  std::uint64_t small_bytes_;
  // What was left of the reserve when counting began, at the last measurement, and at the last check.
  std::uint64_t start_ = 0;
  std::uint64_t marked_ = 0;
  std::uint64_t left_ = 0;
  std::optional<std::uint64_t> used_;
  std::uint64_t grown_ = 0;
  bool is_short_ = false;
  bool took_most_ = false;  // stays set when the ballast is released
  bool was_exceeded_ = false;
};

}  // namespace paddock::detail
