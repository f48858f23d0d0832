#pragma once

#include <string>
#include <string_view>

#include <paddock/core/config.hpp>
#include <paddock/core/secret.hpp>
#include <paddock/detail/backends/hosted/backend.hpp>

// Link the CMake target paddock::hosted.
namespace paddock {

/// If a member is empty, its value comes from the environment variable that its comment names.
struct RunloopOptions {
  Secret api_key{};     ///< RUNLOOP_API_KEY
  std::string image{};  ///< The name of a blueprint. Empty means the default image.
  std::string size{};   ///< As Runloop spells it, from X_SMALL to XX_LARGE.
  Network network{};
  std::string api_url{};  ///< RUNLOOP_BASE_URL, or else https://api.runloop.ai
  /// Where tunnels are, with `*` for a port and a key. By default https://*.tunnel.DOMAIN, in the domain of `api_url`.
  std::string tunnel_url{};
  HostedOptions hosted{};
};

/// Runs commands in a devbox of Runloop.
class Runloop : public detail::hosted::Backend {
 public:
  static constexpr std::string_view name = "runloop";
  static constexpr Feature features = Feature::isolation | Feature::terminals | Feature::ports;
  static constexpr bool denies_egress = true;
  static constexpr bool pauses = true;

  Runloop() : Runloop(RunloopOptions{}) {}

  /// Throws UserError for a missing or bad option. It connects to nothing yet.
  PADDOCK_INLINE explicit Runloop(const RunloopOptions& options);
};

}  // namespace paddock

#ifndef PADDOCK_COMPILED
#include <paddock/detail/backends/hosted/runloop.ipp>
#endif
