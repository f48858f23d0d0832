#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <filesystem>
#include <functional>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include <paddock/core/text.hpp>
#include <paddock/detail/platform/cgroups.hpp>
#include <paddock/sandbox/error.hpp>
#include <paddock/sandbox/resource_limits.hpp>

namespace paddock::detail {

/// The cgroups that enforce one sandbox's limits on memory and processes.
class Cgroups {
 public:
  /// Does nothing for limits that are not set. `parent` is `IsolatedOptions::cgroup`. If `processes_optional` is set,
  /// the process limit is skipped when no cgroup is available for it. Throws SandboxUnavailableError with the remedy.
  Cgroups(const ResourceLimits& wanted, const std::filesystem::path& parent,
          const std::filesystem::path& sandbox_folder, bool processes_optional) {
    if (!wanted.memory_bytes && !wanted.processes) return;
    remove_cgroups_of(sandbox_folder);
    for (const auto& [limit, most] :
         {std::pair(Limit::memory_bytes, wanted.memory_bytes), {Limit::processes, wanted.processes}}) {
      if (!most) continue;
      try {
        const Controller controller = limit == Limit::processes ? Controller::processes : Controller::memory;
        enforced_.push_back({limit, make_cgroup(controller, *most, parent, sandbox_folder)});
      } catch (const std::exception& error) {
        if (limit == Limit::processes && processes_optional) continue;
        throw SandboxUnavailableError(concat(
            {"cannot enforce the limit of ", wanted.describe(limit), ": ", error.what(),
             ". Give this program a cgroup that it may write to, as with `systemd-run --user --scope PROGRAM` or ",
             "Delegate=yes in its service, or name one in IsolatedOptions::cgroup, or use Docker"}));
      }
    }
  }

  [[nodiscard]] bool enforces(Limit limit) const { return std::ranges::count(enforced_, limit, &Enforced::limit) != 0; }

  /// Returns one descriptor for each cgroup. A process joins by writing "0" to each.
  [[nodiscard]] std::vector<int> entrances() const {
    std::vector<int> descriptors;
    descriptors.reserve(enforced_.size());
    for (const Enforced& one : enforced_) descriptors.push_back(one.cgroup.entrance.get());
    return descriptors;
  }

  /// Moves a thread of a running process into them, if it can.
  void add_thread(std::string_view id) const {
    for (const Enforced& one : enforced_) write_all(one.cgroup.entrance, id);
  }

  /// Returns a function that tells which limit has been reached since this call. It must not outlive this object.
  [[nodiscard]] std::function<std::optional<Limit>()> watch() const {
    std::array<std::uint64_t, 2> before{};
    for (std::size_t i = 0; i < enforced_.size(); ++i) before.at(i) = enforced_[i].times_reached();
    return [this, before]() -> std::optional<Limit> {
      for (std::size_t i = 0; i < enforced_.size(); ++i) {
        if (enforced_[i].times_reached() > before.at(i)) return enforced_[i].limit;
      }
      return std::nullopt;
    };
  }

 private:
  struct Enforced {
    Limit limit;
    Cgroup cgroup;

    [[nodiscard]] std::uint64_t times_reached() const { return count_cgroup_events(cgroup.events, cgroup.controller); }
  };

  std::vector<Enforced> enforced_;
};

}  // namespace paddock::detail
