#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <thread>

#include <paddock/detail/backends/bounds/default_bounds.hpp>
#include <paddock/detail/platform/cgroups.hpp>
#include <paddock/detail/platform/files.hpp>
#include <paddock/detail/platform/process_figures.hpp>
#include <paddock/detail/platform/small_files.hpp>

namespace paddock::detail {

/// Parses the text of /proc/meminfo.
inline FreeSpace parse_meminfo(std::string_view text) {
  return {labelled_bytes(text, "MemAvailable:"), labelled_bytes(text, "MemTotal:")};
}

/// Empty for a file system that does not tell its size.
inline std::optional<FreeSpace> free_space_of(const Fd& file) {
  const auto disk = os::disk_space(file);
  if (!disk || disk->total_bytes == 0) return std::nullopt;
  return effective_free_space({disk->free_bytes, disk->total_bytes}, disk->free_inodes, disk->total_inodes);
}

/// The machine that the harness runs on, as far as its cgroups let it use it. The size is read once.
class ThisMachine {
 public:
  static const ThisMachine& get() {
    static const ThisMachine machine;
    return machine;
  }

  [[nodiscard]] const MachineSize& size() const { return size_; }

  /// Whether a cgroup that is made for a sandbox lies inside the harness's, and so stays under the harness's limits.
  [[nodiscard]] bool nests_cgroups() const { return nests_cgroups_; }

  [[nodiscard]] FreeSpace free_memory() const {
    FreeSpace room{parse_meminfo(read_small_file("/proc/meminfo")).free_bytes, size_.memory_bytes};
    if (!tightest_) return room;
    const auto& [folder, unified] = *tightest_;
    const std::string kinds = read_small_file(folder / "memory.stat");
    const std::uint64_t cached =
        labelled_figure(kinds, unified ? "active_file " : "total_active_file ").value_or(0) +
        labelled_figure(kinds, unified ? "inactive_file " : "total_inactive_file ").value_or(0);
    const std::uint64_t used = figure_in(folder / (unified ? "memory.current" : "memory.usage_in_bytes")).value_or(0);
    room.free_bytes = std::min(room.free_bytes, excess_over(size_.memory_bytes, excess_over(used, cached)));
    return room;
  }

 private:
  ThisMachine()
      : size_{.memory_bytes = parse_meminfo(read_small_file("/proc/meminfo")).total_bytes,
              .processors = std::thread::hardware_concurrency(),
              .tasks = std::min(figure_in("/proc/sys/kernel/pid_max").value_or(UINT64_MAX),
                                figure_in("/proc/sys/kernel/threads-max").value_or(UINT64_MAX))} {
    const std::string membership = read_small_file("/proc/self/cgroup");
    const std::string mounts = read_small_file("/proc/self/mountinfo");
    if (const auto own = find_cgroup(Controller::memory, membership, mounts)) {
      nests_cgroups_ = !own->unified || !os::exists(own->path / "cgroup.type");
      tightest_ = tighten(size_.memory_bytes, *own, own->unified ? "memory.max" : "memory.limit_in_bytes");
    }
    if (const auto own = find_cgroup(Controller::processes, membership, mounts)) tighten(size_.tasks, *own, "pids.max");
  }

  static std::optional<std::uint64_t> figure_in(const std::filesystem::path& file) {
    return labelled_figure(read_small_file(file), "");
  }

  /// Lowers `most` to the limit of the cgroup or of any ancestor. Returns the cgroup that had the lowest.
  static std::optional<CgroupFolder> tighten(std::uint64_t& most, CgroupFolder cgroup, const char* file) {
    std::optional<CgroupFolder> tightest;
    for (; cgroup.path.has_relative_path(); cgroup.path = cgroup.path.parent_path()) {
      const auto limit = figure_in(cgroup.path / file);
      if (!limit || *limit >= most) continue;
      most = *limit;
      tightest = cgroup;
    }
    return tightest;
  }

  MachineSize size_;
  std::optional<CgroupFolder> tightest_;
  bool nests_cgroups_ = false;
};

}  // namespace paddock::detail
