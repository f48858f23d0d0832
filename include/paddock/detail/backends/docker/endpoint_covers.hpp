#pragma once

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <paddock/backends/docker/limits.hpp>
#include <paddock/detail/backends/docker/areas.hpp>
#include <paddock/detail/backends/host_endpoints.hpp>
#include <paddock/detail/core/ranges.hpp>
#include <paddock/detail/platform/files.hpp>

namespace paddock::detail::docker {

/// Covers the host's sockets and FIFOs in containers for commands. Without mounts or grants it does nothing.
class EndpointCovers {
 public:
  using Containers = std::map<std::string, std::shared_ptr<Container>>;

  explicit EndpointCovers(const Areas& areas) : areas_(areas) {
    std::vector<SharedFolder> folders;
    std::set<std::string> granted;
    for (const Areas::Area& area : areas.all()) {
      if (area.is_file) granted.insert(area.source);
      if (!area.is_file && !area.is_volume) folders.push_back({.host = area.source, .writable = area.writable});
    }
    if (!folders.empty()) endpoints_ = std::make_shared<HostEndpoints>(std::move(folders), std::move(granted));
  }

  /// Call it before each command. Returns whether the `running` containers lack a cover, and so must be replaced.
  bool update(const Containers& running) {
    if (!endpoints_) return false;
    std::vector<HostEndpoint> found = endpoints_->find([&] { return own_sockets(running); });
    std::erase_if(found,
                  [](const HostEndpoint& endpoint) { return endpoint.is_beneath_mount; });  // These are not mounted.
    const auto is_new = [&](const HostEndpoint& endpoint) {
      return std::ranges::none_of(covered_, [&](const HostEndpoint& covered) {
        // A cover moves with its file.
        return covered.id == endpoint.id && covered.folder == endpoint.folder &&
               (covered.path == endpoint.path || std::ranges::count(found, covered) == 0);
      });
    };
    const bool lacks_cover = std::ranges::any_of(found, is_new);
    covered_ = std::move(found);
    return lacks_cover;
  }

  /// Starts a container that has the covers. If a server removes its socket meanwhile, the engine makes a file in its
  /// place, or fails where it cannot.
  std::shared_ptr<Container> start(const std::shared_ptr<const Engine>& engine, const ContainerSpec& spec) {
    for (;;) {
      ContainerSpec covered = spec;
      add_to(covered.host["Mounts"]);
      try {
        auto container = std::make_shared<Container>(engine, covered);
        forget_removed();
        return container;
      } catch (const SandboxUnavailableError&) {
        if (!forget_removed()) throw;
      }
    }
  }

  /// As `HostEndpoints::track`.
  [[nodiscard]] std::shared_ptr<ProcessListener> track(std::shared_ptr<ProcessListener> listener) const {
    return endpoints_ ? endpoints_->track(std::move(listener)) : std::move(listener);
  }

  void close() { endpoints_.reset(); }

 private:
  /// Forgets the endpoints that no longer exist, and removes the files that the engine has made in their place. Returns
  /// whether there were any.
  bool forget_removed() {
    const auto is_removed = [&](const HostEndpoint& endpoint) {
      const SharedFolder& folder = endpoints_->folders()[endpoint.folder];
      const Fd top = os::open(folder.host, Open::path);
      const Fd parent =
          open_beneath(top, std::string(parent_path(endpoint.path)).c_str(), Open::path | Open::directory);
      const std::string name(base_name(endpoint.path));
      const auto status = parent ? os::link_status({parent, name}) : std::nullopt;
      if (!status) return errno == ENOENT;
      const bool is_mount_point = folder.writable && status->is_file() && status->size == 0;
      return is_mount_point && os::unlink({parent, name});
    };
    return std::erase_if(covered_, is_removed) != 0;
  }

  /// Adds a cover at each place where a container's `mounts` show one.
  void add_to(Json& mounts) const {
    if (covered_.empty()) return;
    std::map<std::string, Json> by_target;
    for (const Json& mount : mounts) by_target[std::string(string_member(mount, "Target"))] = mount;
    for (const HostEndpoint& endpoint : covered_) {
      const std::filesystem::path host = join_path(endpoints_->folders()[endpoint.folder].host, endpoint.path);
      for (const Json& mount : mounts) {
        const std::string_view source = string_member(mount, "Source");
        const std::string_view top = string_member(mount, "Target");
        if (string_member(mount, "Type") != "bind" || !is_within(host.native(), source)) continue;
        const std::string target = join_path(top, host.lexically_relative(source).native());
        const auto hides_it = [&](const Json& other) {
          const std::string_view inner = string_member(other, "Target");
          return inner.size() > top.size() && is_within(target, inner);
        };
        if (std::none_of(mounts.begin(), mounts.end(), hides_it)) {
          by_target[target] = areas_.private_mount("shut-file", target, false);
        }
      }
    }
    mounts = by_target | ranges::views::values | ranges::to<Json::array_t>;
  }

  static std::vector<BoundSocket> own_sockets(const Containers& running) {
    std::string tables;
    for (const auto& entry : running) {
      const ExecSpec spec{.argv = {"/bin/sh", "-c", "exec cat /proc/net/unix"}, .input = false};
      entry.second->read_output(spec, entry.second->engine().idle_timeout(), [&](std::string_view bytes) {
        return tables.append(bytes).size() <= limits::docker_socket_table_bytes;
      });
    }
    return parse_bound_sockets(tables);
  }

  const Areas& areas_;
  std::shared_ptr<HostEndpoints> endpoints_;
  std::vector<HostEndpoint> covered_;
};

}  // namespace paddock::detail::docker
