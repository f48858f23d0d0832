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

/// A sandbox's limits as those of its containers. The API cannot limit several together, so each user gets an even
/// share of the memory and the processes. The default bounds are not divided: the watchdog adds the users up.
struct Resources {
  ResourceLimits defaults;
  std::uint64_t processes;
  /// The default bound on memory, unless the cgroup of a single container enforces it.
  std::optional<std::uint64_t> watched_memory_bytes;
  Json host = Json::object();  ///< Members of the API's HostConfig.

  /// `info` is the engine's description of itself. Throws UserError if a share is too small, and
  /// SandboxUnavailableError for a limit that the engine would ignore.
  Resources(const Engine& engine, const Json& info, const ResourceLimits& wanted, std::size_t users)
      : defaults(default_bounds(
            {.memory_bytes = unsigned_member(info, "MemTotal"), .processors = unsigned_member(info, "NCPU")})),
        processes(*defaults.processes) {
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
      host["Memory"] = bytes;
      counts_swap ? host["MemorySwap"] = host["Memory"] : host["MemorySwappiness"] = 0;
    } else if (defaults.memory_bytes) {
      const bool has_cgroup = member(info, "MemoryLimit") == true;
      if (has_cgroup) host["Memory"] = *defaults.memory_bytes;
      if (has_cgroup && member(info, "SwapLimit") == true) host["MemorySwap"] = host["Memory"];
      if (!has_cgroup || users > 1) watched_memory_bytes = defaults.memory_bytes;
    }
    if (wanted.processes) {
      processes = share(*wanted.processes, limits::docker_min_processes, Limit::processes);
      require(member(info, "PidsLimit") == true, Limit::processes, "have no pids controller");
    }
    host["PidsLimit"] = processes;

    const auto add_rlimit = [&](const char* name, std::uint64_t soft, std::uint64_t hard) {
      host["Ulimits"].push_back({{"Name", name}, {"Soft", soft}, {"Hard", hard}});
    };
    add_rlimit("core", 0, 0);  // The next two limits would otherwise leave core dumps in the workspace.
    if (wanted.cpu_time) {
      const auto seconds =
          static_cast<std::uint64_t>(std::chrono::ceil<std::chrono::seconds>(*wanted.cpu_time).count());
      add_rlimit("cpu", seconds, seconds + 1);
    }
    if (wanted.file_bytes) add_rlimit("fsize", *wanted.file_bytes, *wanted.file_bytes);
  }

  /// Whether the container may lack the processes that starting a command takes.
  [[nodiscard]] bool is_near_process_limit(const Container& container) const {
    constexpr std::uint64_t for_starting = 10;  // For the runtime's threads, and the script around the command.
    const auto response = container.engine().send("GET", container.path("/stats?stream=false&one-shot=true"));
    const Json stats = container.expect(response, "count a container's processes");
    // This counts threads too, and is 0 if the engine has no cgroup to count them in.
    return unsigned_member(member(stats, "pids_stats"), "current") + for_starting > processes;
  }

 private:
  static std::uint64_t unsigned_member(const Json& info, std::string_view name) {
    return static_cast<std::uint64_t>(std::max<std::int64_t>(number_member(info, name), 0));
  }
};

}  // namespace paddock::detail::docker
