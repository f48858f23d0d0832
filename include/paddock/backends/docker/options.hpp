#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>

#include <paddock/core/secret.hpp>
#include <paddock/core/stop.hpp>
#include <paddock/sandbox/driver.hpp>
#include <paddock/sandbox/network.hpp>
#include <paddock/sandbox/resource_limits.hpp>

namespace paddock {

enum class PullPolicy : std::uint8_t { if_missing, always, never };

/// How far the pulling of an image has come.
struct PullProgress {
  std::string image{};
  std::string status{};  ///< The engine's latest status, such as "Downloading". Safe to print.
  std::uint64_t bytes = 0;
  std::uint64_t total_bytes = 0;  ///< The size of the layers that have begun to download.
};

struct RegistryLogin {
  std::string user{};
  Secret password{};
};

struct DockerOptions {
  /// It needs /bin/sh and the usual file tools. Busybox is enough.
  std::string image = "python:3.13-slim";
  /// The image that relays connections to allowed hosts and exposed ports, if `image` has no busybox.
  std::string relay_image = "busybox:1.37";
  PullPolicy pull = PullPolicy::if_missing;
  /// The login for the registry of `image`.
  RegistryLogin login{};
  /// Called on the thread that opens the sandbox.
  std::function<void(const PullProgress&)> on_pull{};

  /// `unix://PATH` or `tcp://HOST[:PORT]`. By default DOCKER_HOST and the variables that go with it, else the usual
  /// socket.
  std::string host{};
  /// A folder with ca.pem, and perhaps cert.pem and key.pem. It turns TLS on.
  std::filesystem::path certificates{};
  /// How long the engine may stay silent while a request waits for its answer.
  Duration idle_timeout = std::chrono::minutes(5);

  /// The user and group id of commands. By default, the owner of a mount or grant that needs it, else 1000.
  std::optional<std::uint32_t> user{};
  /// The engine's name for a runtime other than its default.
  std::string runtime{};
  /// Where this machine keeps its own data on sandboxes. By default, a folder of this user's own under TMPDIR.
  std::filesystem::path folder{};

  /// `Network::full` means the engine's default bridge. An allowlist is served from this machine.
  Network network{};
  /// The users of a sandbox get even shares of its memory and processes.
  ResourceLimits limits{};
  /// Whether commands also see copied and mounted folders at their host paths, and whether they start there.
  HostPaths host_paths = HostPaths::shown;
  ProxyOptions proxy{};
};

}  // namespace paddock
