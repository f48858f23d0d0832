#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>

#include <paddock/core/secret.hpp>
#include <paddock/detail/backends/hosted/backend.hpp>

namespace paddock {

/// If a member is empty, its value comes from the environment variable that its comment names.
struct ModalOptions {
  Secret token_id{};            ///< MODAL_TOKEN_ID
  Secret token_secret{};        ///< MODAL_TOKEN_SECRET
  std::string environment{};    ///< MODAL_ENVIRONMENT, or else the workspace's default one.
  std::string app = "paddock";  ///< The app that holds the sandboxes. It is created if it does not exist.
  /// An image of a public registry, or the id of one that Modal has built, which begins with `im-`.
  std::string image = "debian:bookworm-slim";
  std::string region{};
  std::optional<double> cpus{};
  std::optional<std::uint64_t> memory_bytes{};  ///< Rounded up to whole MiB.
  std::string gpu{};                            ///< One GPU of this type, such as "T4".
  Network network{};
  /// Modal cannot extend a sandbox's life, so it ends at this age even while in use: 24 hours at most.
  /// `hosted.lifetime` ends it sooner, once no command has run for that long.
  Duration max_age = std::chrono::hours(6);
  Duration retention_time = std::chrono::days(30);  ///< How long Modal keeps a paused sandbox's files.
  std::string api_url{};                            ///< MODAL_SERVER_URL, or else https://api.modal.com
  HostedOptions hosted{};
};

}  // namespace paddock
