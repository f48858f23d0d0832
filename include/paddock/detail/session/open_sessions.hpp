#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include <paddock/detail/sandbox/secret_checks.hpp>
#include <paddock/detail/session/session_core.hpp>

namespace paddock::detail {

/// The persisted sandboxes that this process has open.
class OpenSessions {
 public:
  static void add(const std::shared_ptr<SessionCore>& core) {
    const std::lock_guard lock(mutex);
    std::erase_if(cores, [](const auto& entry) { return entry.second.expired(); });
    cores[{core->backend, core->driver->identity().id}] = core;
  }

  static std::shared_ptr<SessionCore> find(const SessionState& state) {
    const std::lock_guard lock(mutex);
    const auto found = cores.find({state.backend, state.id});
    return found == cores.end() ? nullptr : found->second.lock();
  }

 private:
  static inline std::mutex mutex;
  static inline std::map<std::pair<std::string, std::string>, std::weak_ptr<SessionCore>> cores;
};

/// Returns what a manifest lets commands access, as a value that can be compared.
inline auto manifest_reach(const ManifestSpec& manifest) {
  std::vector<std::tuple<std::string, std::string, bool>> areas;
  for (const auto& entry : manifest.entries) {
    const auto* mount = std::get_if<source::Mount>(&entry.source);
    if (mount == nullptr) continue;
    areas.emplace_back(entry.path, mount->cloud ? mount->cloud->location() : mount->host.native(), mount->writable);
  }
  for (const auto& grant : manifest.grants) areas.emplace_back("", grant.path, grant.writable);
  std::vector<std::tuple<std::string, std::string_view, std::string>> secrets;
  secrets.reserve(manifest.secrets.size());
  for (const auto& bound : manifest.secrets)
    secrets.emplace_back(bound.name, bound.value.reveal(), describe_binding(bound));
  return std::tuple(areas, manifest.revealed, secrets, manifest.ports, manifest.toolchains.empty());
}

/// Throws SandboxBusyError unless a sandbox that is already open is the one that `client` and `manifest` would give.
inline void require_same_settings(const SessionCore& open, const AnySandboxClient& client,
                                  const ManifestSpec& manifest) {
  const auto refuse = [&](std::string_view difference) {
    throw SandboxBusyError(
        concat({"the sandbox ", open.driver->identity().id, " is open with ", difference, "; close it first"}));
  };
  if (!client.matches_policy(open.driver->identity(), hosts_of(manifest.secrets))) {
    refuse("another network policy or other limits");
  }
  if (manifest_reach(open.manifest) != manifest_reach(manifest) ||
      (open.given_policy != manifest.policy && open.manifest.policy != manifest.policy) ||
      open.rights != rights_by_user(manifest)) {
    refuse("other mounts, grants or policy, or other users, ports or secrets");
  }
}

}  // namespace paddock::detail
