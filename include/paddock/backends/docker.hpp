#pragma once

#include <cstddef>
#include <memory>
#include <stop_token>
#include <string>
#include <string_view>

#include <paddock/backends/docker/error.hpp>
#include <paddock/backends/docker/limits.hpp>
#include <paddock/backends/docker/options.hpp>
#include <paddock/core/config.hpp>
#include <paddock/sandbox/client.hpp>

// Link the CMake target paddock::docker, which adds libarchive.
namespace paddock {

/// Runs commands in a container, through the API of a Docker engine on this machine or another. Commands have no Linux
/// capabilities and no access to the host, and no network unless the options give them one. Copies share their
/// connections.
class Docker {
 public:
  static constexpr std::string_view name = "docker";
  static constexpr Feature features =
      Feature::isolation | Feature::terminals | Feature::mounts | Feature::users | Feature::ports | Feature::secrets;

  Docker() : Docker(DockerOptions{}) {}

  /// Throws UserError for a bad address, image name or limit. It connects to nothing yet.
  PADDOCK_INLINE explicit Docker(DockerOptions options);

  /// Pulls the image if necessary. Throws DockerImageError, or another SandboxUnavailableError that names the cause.
  [[nodiscard]] PADDOCK_INLINE std::unique_ptr<SessionDriver> create(const ManifestSpec& manifest,
                                                                     const std::stop_token& stop = {}) const;

  /// Works from any machine that reaches the engine.
  [[nodiscard]] PADDOCK_INLINE std::unique_ptr<SessionDriver> attach(std::string_view id, const ManifestSpec& manifest,
                                                                     const std::stop_token& stop = {}) const;

  /// Deletes the sandboxes of dead processes, except persisted ones, and says how many. `create` does so now and then.
  /// Throws SandboxUnavailableError if no engine answers.
  PADDOCK_INLINE std::size_t sweep() const;  // NOLINT(*-use-nodiscard)

  /// The engine's address, in the form of `DockerOptions::host`.
  [[nodiscard]] PADDOCK_INLINE const std::string& host() const;

  [[nodiscard]] PADDOCK_INLINE const Network& network() const;
  [[nodiscard]] PADDOCK_INLINE const ResourceLimits& resource_limits() const;

 private:
  class Client;
  std::shared_ptr<Client> client_;
};

}  // namespace paddock

#ifndef PADDOCK_COMPILED
#include <paddock/detail/backends/docker/docker.ipp>
#endif
