#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include <paddock/detail/backends/bounds/sandbox_cgroups.hpp>
#include <paddock/detail/backends/bounds/sandbox_watch.hpp>
#include <paddock/detail/backends/bounds/usage_probe.hpp>
#include <paddock/detail/backends/isolated/isolated_probe.hpp>
#include <paddock/detail/backends/local/local_driver.hpp>

namespace paddock::detail {

/// Enforces an isolated sandbox's limits on memory, processes and disk space, with cgroups where they are available and
/// with the watchdog. It must be destroyed before the sandbox's folder.
class IsolatedBounds {
 public:
  /// `cgroup` is as in IsolatedOptions. Throws SandboxUnavailableError for a limit that cannot be enforced.
  IsolatedBounds(const ResourceLimits& wanted, const std::filesystem::path& cgroup, const ManifestSpec& manifest,
                 const SandboxFolder& folder, std::shared_ptr<const std::vector<Area>> areas)
      : defaults_(default_bounds(ThisMachine::get().size())),
        cgroups_(make_cgroups(wanted, cgroup, manifest, folder)),
        memory_bytes_(wanted.memory_bytes ? wanted.memory_bytes : defaults_.memory_bytes),
        areas_(std::move(areas)),
        probe_(folder, host_folders(*areas_, manifest), overlay_device(areas_->front())),
        watch_(Watchdog::shared(), probe_,
               {.memory_bytes = cgroups_.enforces(Limit::memory_bytes) ? std::nullopt : memory_bytes_,
                .disk_bytes = wanted.disk_bytes,
                .folder = folder.path()}) {
    // A sandbox has one cgroup, which commands join as they start if any limit asks for it.
    const bool has_limit = wanted.memory_bytes || wanted.processes;
    if (!has_limit && memory_bytes_ && may_create_default_cgroup(cgroup)) {
      probe_.back_with_cgroup(*memory_bytes_, cgroup);
    }
  }

  /// A sibling of the harness's cgroup would let commands escape the limits that apply to the harness.
  static bool may_create_default_cgroup(const std::filesystem::path& cgroup) {
    return ThisMachine::get().nests_cgroups() || !cgroup.empty();
  }

  [[nodiscard]] bool is_memory_watched() const { return !cgroups_.enforces(Limit::memory_bytes); }
  [[nodiscard]] const ResourceLimits& defaults() const { return defaults_; }
  [[nodiscard]] const Cgroups& cgroups() const { return cgroups_; }
  /// Returns the configured memory limit, or else the default.
  [[nodiscard]] std::optional<std::uint64_t> memory_bytes() const { return memory_bytes_; }
  [[nodiscard]] IsolatedProbe& probe() { return probe_; }
  [[nodiscard]] SandboxWatch& watch() { return watch_; }

  /// Like `SandboxWatch::begin`, but the result also checks the cgroups.
  std::function<std::optional<Limit>(int)> begin(std::uint64_t mark) {
    return [watched = watch_.begin(mark), set = cgroups_.watch(), backing = probe_.watch_cgroup()](int exit_code) {
      std::optional<Limit> limit = watched(exit_code);
      if (!limit) limit = set();
      return limit ? limit : backing();
    };
  }

 private:
  /// An rlimit can count processes too, but only those of one user. The watchdog can limit memory, but it does not
  /// replace a cgroup that the user has named.
  static Cgroups make_cgroups(const ResourceLimits& wanted, const std::filesystem::path& cgroup,
                              const ManifestSpec& manifest, const SandboxFolder& folder) {
    const bool has_one_user = manifest.users.empty();
    try {
      return {wanted, cgroup, folder.path(), has_one_user};
    } catch (const SandboxUnavailableError&) {
      if (!wanted.memory_bytes || !cgroup.empty()) throw;
      return {ResourceLimits{.processes = wanted.processes}, cgroup, folder.path(), has_one_user};
    }
  }

  /// Returns the writable host folders. Everything else that commands write is in the sandbox's own folder.
  static std::vector<const Fd*> host_folders(const std::vector<Area>& areas, const ManifestSpec& manifest) {
    std::vector<const Fd*> handles;
    for (const Area& area : areas) {
      if (!area.is_git_folder && !area.is_overlay && takes_disk_space(area, manifest))
        handles.push_back(&area.folder.handle());
    }
    return handles;
  }

  static std::optional<std::uint64_t> overlay_device(const Area& root) {
    const auto status = root.is_overlay ? os::status(root.folder.handle()) : std::nullopt;
    return status ? std::optional(status->device) : std::nullopt;
  }

  const ResourceLimits defaults_;
  const Cgroups cgroups_;
  const std::optional<std::uint64_t> memory_bytes_;
  const std::shared_ptr<const std::vector<Area>> areas_;
  IsolatedProbe probe_;
  SandboxWatch watch_;
};

}  // namespace paddock::detail
