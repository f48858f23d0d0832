#pragma once

#include <algorithm>
#include <cerrno>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include <paddock/detail/backends/host_endpoints.hpp>
#include <paddock/detail/backends/isolated/bubblewrap.hpp>
#include <paddock/detail/backends/isolated/toolchain_mounts.hpp>
#include <paddock/detail/backends/local/local_driver.hpp>
#include <paddock/detail/platform/files.hpp>
#include <paddock/detail/platform/mount.hpp>
#include <paddock/detail/platform/socket_fence.hpp>
#include <paddock/detail/sandbox/sandbox_folders.hpp>

namespace paddock::detail {

/// Covers the host's sockets and FIFOs in an isolated sandbox. Without mounts, grants or toolchains it does nothing.
class EndpointMounts {
 public:
  /// `own_folder` is the sandbox's folder on the host.
  EndpointMounts(std::span<const Area> areas, std::span<const ToolchainPath> toolchains,
                 const std::filesystem::path& own_folder, bool host_network)
      : host_network_(host_network) {
    std::vector<SharedFolder> folders;
    std::set<std::string> granted;
    for (const Area& area : areas) {
      if (area.is_file) granted.insert(area.host);
      if (area.is_file) granted_at_.push_back(area.path);
      if (area.is_file || area.is_git_folder || area.host.parent_path() == own_folder) continue;
      folders.push_back({.host = area.host, .writable = area.writable});
      shown_at_.emplace_back(area.path.starts_with('/') ? area.path : join_path(sandbox_workspace, area.path));
    }
    wants_fence_ = !folders.empty() && SocketFence::is_supported();
    for (const ToolchainPath& toolchain : toolchains) {
      const std::filesystem::path* host = host_of(toolchain);
      if (host == nullptr) continue;
      folders.push_back({.host = *host, .walked = false});
      shown_at_.push_back(toolchain.path);
    }
    if (!folders.empty()) endpoints_ = std::make_shared<HostEndpoints>(std::move(folders), std::move(granted));
  }

  [[nodiscard]] bool is_needed() const { return endpoints_ != nullptr; }

  /// See `HostEndpoints::track`.
  [[nodiscard]] std::shared_ptr<ProcessListener> track(std::shared_ptr<ProcessListener> listener) const {
    return endpoints_ ? endpoints_->track(std::move(listener)) : std::move(listener);
  }

  void close() { endpoints_.reset(); }

  /// Covering a socket does not help if the socket appears while a command runs. The fence blocks that case too, where
  /// the kernel supports it. Use it only in a sandbox with one user, since it would keep two users' commands from
  /// reaching each other's sockets.
  void add_fence(const Bubblewrap& sandbox, Confinement& confinement) {
    if (!wants_fence_) return;
    if (!fence_) raise_fence(sandbox);
    confinement.start_through = [this](const std::function<void()>& start) { fence_->run(start); };
    for (const Fd& file : namespace_files_) confinement.namespace_files.push_back(file.get());
  }

  /// Call it when the namespaces end.
  void remove_fence() {
    fence_.reset();
    namespace_files_.clear();
  }

  /// Call it before each command of `user`, after all other mounts. `all` are the namespaces of every user.
  void cover(const Bubblewrap& sandbox, std::string_view user, std::span<const Bubblewrap* const> all) const {
    const std::vector<HostEndpoint> found = endpoints_->find([&] { return own_sockets(all); });
    const auto open = [&](const Fd& root, const HostEndpoint& endpoint) {
      const auto path = (sandbox_home(user) / shown_at_[endpoint.folder] / endpoint.path).lexically_normal();
      return open_beneath(root, path.relative_path().c_str(), Open::path | Open::no_follow);
    };
    const auto shows = [](const Fd& entry, const HostEndpoint& endpoint) {
      const auto file = describe_endpoint(entry);
      return file && file->id == endpoint.id;
    };
    const auto may_show = [&](const HostEndpoint& endpoint) {
      const Fd entry = open(sandbox.root(), endpoint);
      return entry ? shows(entry, endpoint) : errno == EACCES;
    };
    if (std::ranges::none_of(found, may_show)) return;
    run_in_child([&] {
      sandbox.enter(Namespaces::user | Namespaces::mount);
      const Fd root = open_root();
      const Fd cover = os::open(denied_file, Open::path);
      for (const HostEndpoint& endpoint : found) {
        const Fd entry = open(root, endpoint);
        try {
          if (shows(entry, endpoint)) attach_mount(clone_mount(cover, false), entry);
        } catch (const std::system_error&) {
          if (shows(open(root, endpoint), endpoint)) throw;  // else its server has just removed it
        }
      }
    });
  }

 private:
  void raise_fence(const Bubblewrap& sandbox) {
    namespace_files_.clear();
    for (const std::string_view kind : {"user", "mnt", "pid", "ipc", "uts", "cgroup", "net"}) {
      if (kind == "net" && host_network_) continue;
      Fd file = os::open({sandbox.root(), concat({"proc/1/ns/", kind})});
      namespace_files_.push_back(os_check(std::move(file), "cannot open the sandbox's namespaces"));
    }
    std::vector<Fd> granted;
    for (const std::string& path : granted_at_) {
      Fd file = open_beneath(sandbox.root(), path.c_str() + 1, Open::path);
      if (describe_endpoint(file)) granted.push_back(std::move(file));
    }
    fence_.emplace(sandbox.root(), granted);
  }

  [[nodiscard]] std::vector<BoundSocket> own_sockets(std::span<const Bubblewrap* const> all) const {
    std::vector<BoundSocket> sockets;
    for (const Bubblewrap* sandbox : all) {
      const Fd proc = open_beneath(sandbox->root(), "proc", Open::directory);
      std::set<std::string> held;
      if (host_network_) {
        for_each_open_file(proc, [&](const Fd&, const char*, std::string_view target) { held.emplace(target); });
      }
      for (BoundSocket& socket : parse_bound_sockets(os::read_file({proc, "1/net/unix"}))) {
        if (host_network_ && !held.contains(concat({"socket:[", std::to_string(socket.inode), "]"}))) continue;
        sockets.push_back(std::move(socket));
      }
    }
    return sockets;
  }

  bool host_network_;
  std::vector<std::filesystem::path> shown_at_;  // for each shared folder; absolute, or beneath the home folder
  std::vector<std::string> granted_at_;
  std::shared_ptr<HostEndpoints> endpoints_;
  bool wants_fence_ = false;
  std::vector<Fd> namespace_files_;
  std::optional<SocketFence> fence_;
};

}  // namespace paddock::detail
