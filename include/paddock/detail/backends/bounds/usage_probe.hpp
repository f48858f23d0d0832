#pragma once

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <variant>

#include <paddock/detail/backends/bounds/default_bounds.hpp>
#include <paddock/detail/platform/process_figures.hpp>
#include <paddock/sandbox/manifest_spec.hpp>

namespace paddock::detail {

/// What the live processes of one command add up to.
struct CommandUsage {
  std::uint64_t memory_bytes = 0;
  std::uint64_t open_bytes = 0;     ///< The size of recently changed files that they have open for writing.
  std::uint64_t written_bytes = 0;  ///< To files and pipes, including writes by reaped children.
  std::uint64_t cpu_ticks = 0;
  std::string program{};  ///< The name of the process with the most memory, or else the largest open files.
  std::uint64_t program_weight = 0;

  void add_process(const ProcessStats& process, std::uint64_t weight) {
    cpu_ticks += process.cpu_ticks;
    if (!program.empty() && weight <= program_weight) return;
    program = process.name;
    program_weight = weight;
  }
};

/// By the mark that a command's processes carry. A later command has a higher one.
using UsageByCommand = std::map<std::uint64_t, CommandUsage>;

struct MemoryUsage {
  std::uint64_t anonymous_bytes = 0;
  std::uint64_t mapped_bytes = 0;
  std::uint64_t file_bytes = 0;  ///< Of files that are in memory.
  UsageByCommand commands{};

  void add_process(std::uint64_t mark, const ProcessStats& process, MemoryShare share) {
    anonymous_bytes += share.anonymous_bytes;
    mapped_bytes += share.shared_bytes;
    commands[mark].memory_bytes += share.anonymous_bytes + share.shared_bytes;
    commands[mark].add_process(process, share.anonymous_bytes + share.shared_bytes);
  }

  /// The mappings may be of those same files, which must not be counted twice.
  [[nodiscard]] std::uint64_t bytes() const { return anonymous_bytes + std::max(mapped_bytes, file_bytes); }
};

struct DiskUsage {
  struct OnDevice {
    std::uint64_t bytes = 0;
    std::uint64_t new_bytes = 0;  ///< The size of the recently changed files.
  };

  std::map<std::uint64_t, OnDevice> devices{};
  UsageByCommand commands{};

  [[nodiscard]] std::uint64_t bytes() const {
    std::uint64_t sum = 0;
    for (const auto& device : devices) sum += device.second.bytes;
    return sum;
  }
};

/// The interface through which a backend reports one sandbox's resource usage. One thread calls it at a time, and any
/// call may throw.
class UsageProbe {
 public:
  virtual ~UsageProbe() = default;

  // These three are quick.
  virtual FreeSpace free_memory() = 0;
  /// Returns the space on each file system that commands can write to, by device.
  virtual std::map<std::uint64_t, FreeSpace> free_disk_space() = 0;
  /// Returns an upper bound on the sandbox's memory use, or nullopt if it has no process. While `has_command` is set,
  /// the probe may assume that it has one.
  virtual std::optional<std::uint64_t> estimate_memory(bool has_command) = 0;

  virtual MemoryUsage measure_memory() = 0;
  /// Counts the blocks of all that commands can write to, and of deleted files that they keep open. A file counts as
  /// recently changed from `since` on.
  virtual DiskUsage measure_disks(std::chrono::system_clock::time_point since) = 0;

  /// Kills a command's processes, and returns when they are gone.
  virtual void stop(std::uint64_t mark) = 0;
};

/// Whether an area, of either backend, is a folder in which commands can use the machine's disks. Cloud storage is not,
/// and would be slow to measure.
template <class AnyArea>
bool takes_disk_space(const AnyArea& area, const ManifestSpec& manifest) {
  return area.writable && !area.is_file && std::ranges::none_of(manifest.entries, [&](const auto& entry) {
           const auto* mount = std::get_if<source::Mount>(&entry.source);
           return mount != nullptr && mount->cloud && entry.path == area.path;
         });
}

}  // namespace paddock::detail
