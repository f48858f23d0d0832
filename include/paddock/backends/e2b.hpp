#pragma once

#include <string>
#include <string_view>

#include <paddock/core/config.hpp>
#include <paddock/core/secret.hpp>
#include <paddock/detail/backends/hosted/backend.hpp>

// Link the CMake target paddock::hosted.
namespace paddock {

/// If a member is empty, its value comes from the environment variable that its comment names.
struct E2BOptions {
  Secret api_key{};            ///< E2B_API_KEY
  std::string image = "base";  ///< A template, which also sets the size.
  Network network{};
  std::string domain{};       ///< E2B_DOMAIN, or else e2b.app. Each region has its own.
  std::string api_url{};      ///< E2B_API_URL, or else https://api.DOMAIN
  std::string sandbox_url{};  ///< E2B_SANDBOX_URL: one address for all sandboxes, in place of a name for each.
  HostedOptions hosted{};
  /// E2B lets a sandbox with an allowlist reach 8.8.8.8 too, through which commands can send data to anyone. An
  /// allowlist is refused unless this is set, or PADDOCK_E2B_DNS is `public`.
  bool accept_public_dns = false;
};

/// Runs commands in a sandbox of E2B.
class E2B : public detail::hosted::Backend {
 public:
  static constexpr std::string_view name = "e2b";
  static constexpr Feature features = Feature::isolation | Feature::terminals | Feature::ports;
  static constexpr bool denies_egress = true;
  static constexpr bool pauses = true;

  E2B() : E2B(E2BOptions{}) {}

  /// Throws UserError for a missing or bad option. It connects to nothing yet.
  PADDOCK_INLINE explicit E2B(const E2BOptions& options);
};

}  // namespace paddock

#ifndef PADDOCK_COMPILED
#include <paddock/detail/backends/hosted/e2b.ipp>
#endif
