#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>

#include <paddock/backends/docker/limits.hpp>
#include <paddock/detail/backends/bounds/default_bounds.hpp>
#include <paddock/detail/backends/docker/container.hpp>
#include <paddock/sandbox/resource_limits.hpp>

namespace paddock::detail::docker {

/// Counts threads too. Returns 0 if the engine has no cgroup to count them in.
inline std::uint64_t count_processes(const Container& container) {
  const auto response = container.engine().send("GET", container.path("/stats?stream=false&one-shot=true"));
  const Json stats = container.expect(response, "count a container's processes");
  return static_cast<std::uint64_t>(number_member(member(stats, "pids_stats"), "current"));
}

/// A sandbox's limits as those of its containers. The API cannot limit several together, so each user gets an even
/// share of the memory and the processes. The default bounds are not divided: the watchdog adds the users up.
class Resources {
 public:
  /// `info` is the engine's description of itself. Throws UserError if a share is too small, and
  /// SandboxUnavailableError for a limit that the engine would ignore.
  Resources(const Engine& engine, const Json& info, const ResourceLimits& wanted, std::size_t users)
      : defaults_(default_bounds(
            {.memory_bytes = unsigned_member(info, "MemTotal"), .processors = unsigned_member(info, "NCPU")})),
        processes_(*defaults_.processes) {
    const auto require = [&](bool able, Limit limit, std::string_view lack) {
      if (!able) engine.fail(concat({"cannot enforce the limit of ", wanted.describe(limit), ": its cgroups ", lack}));
    };
    const auto share = [&](std::uint64_t whole, std::uint64_t least, Limit limit) {
      if (whole / users >= least) return whole / users;
      throw UserError(concat({"the limit of ", wanted.describe(limit), " is too low for Docker, which needs ",
                              std::to_string(least), " for each user of the sandbox"}));
    };
    if (wanted.memory_bytes) {
      const auto bytes = share(*wanted.memory_bytes, limits::min_memory_bytes, Limit::memory_bytes);
      const bool counts_swap = member(info, "SwapLimit") == true;
      require(member(info, "MemoryLimit") == true, Limit::memory_bytes, "have no memory controller");
      require(counts_swap || member(info, "CgroupVersion") == "1", Limit::memory_bytes, "do not count swap");
      host_["Memory"] = bytes;
      counts_swap ? host_["MemorySwap"] = host_["Memory"] : host_["MemorySwappiness"] = 0;
    } else if (defaults_.memory_bytes) {
      const bool has_cgroup = member(info, "MemoryLimit") == true;
      if (has_cgroup) host_["Memory"] = *defaults_.memory_bytes;
      if (has_cgroup && member(info, "SwapLimit") == true) host_["MemorySwap"] = host_["Memory"];
      if (!has_cgroup || users > 1) watched_memory_bytes_ = defaults_.memory_bytes;
    }
    if (wanted.processes) {
      processes_ = share(*wanted.processes, limits::docker_min_processes, Limit::processes);
      require(member(info, "PidsLimit") == true, Limit::processes, "have no pids controller");
    }
    host_["PidsLimit"] = processes_;

    const auto add_rlimit = [&](const char* name, std::uint64_t soft, std::uint64_t hard) {
      host_["Ulimits"].push_back({{"Name", name}, {"Soft", soft}, {"Hard", hard}});
    };
    add_rlimit("core", 0, 0);  // the signals of the next two would dump one into the workspace
    if (wanted.cpu_time) {
      const auto seconds =
          static_cast<std::uint64_t>(std::chrono::ceil<std::chrono::seconds>(*wanted.cpu_time).count());
      add_rlimit("cpu", seconds, seconds + 1);
    }
    if (wanted.file_bytes) add_rlimit("fsize", *wanted.file_bytes, *wanted.file_bytes);
  }

  /// Members of the API's HostConfig.
  [[nodiscard]] const Json& host() const { return host_; }

  /// Whether the container may lack the processes that starting a command takes.
  [[nodiscard]] bool is_near_process_limit(const Container& container) const {
    constexpr std::uint64_t for_starting = 10;  // the runtime's threads, and then the script around the command
    return count_processes(container) + for_starting > processes_;
  }

  [[nodiscard]] std::uint64_t processes() const { return processes_; }
  [[nodiscard]] const ResourceLimits& defaults() const { return defaults_; }

  /// The default bound on memory, unless one container's cgroup holds it.
  [[nodiscard]] std::optional<std::uint64_t> watched_memory_bytes() const { return watched_memory_bytes_; }

 private:
  static std::uint64_t unsigned_member(const Json& info, std::string_view name) {
    return static_cast<std::uint64_t>(std::max<std::int64_t>(number_member(info, name), 0));
  }

  ResourceLimits defaults_;
  std::uint64_t processes_;
  std::optional<std::uint64_t> watched_memory_bytes_;
  Json host_ = Json::object();
};

}  // namespace paddock::detail::docker
