#pragma once

#include <optional>
#include <string>
#include <string_view>

#include <paddock/core/config.hpp>
#include <paddock/core/secret.hpp>
#include <paddock/detail/backends/hosted/backend.hpp>

// Link the CMake target paddock::hosted.
namespace paddock {

/// If a member is empty, its value comes from the environment variable that its comment names.
struct CloudflareOptions {
  std::string api_url{};  ///< CLOUDFLARE_SANDBOX_WORKER_URL: your bridge Worker, which sets the image and the size.
  Secret api_key{};       ///< CLOUDFLARE_SANDBOX_API_KEY
  /// The bridge cannot deny egress. Accept that with `Network::full()`, or with PADDOCK_CLOUDFLARE_NETWORK=full.
  std::optional<Network> network{};
  HostedOptions hosted{};
};

/// Runs commands in a container of Cloudflare, through the bridge Worker of its sandbox SDK. The workspace is
/// /workspace/project. Anyone who knows the address of an exposed port can reach it.
class Cloudflare : public detail::hosted::Backend {
 public:
  static constexpr std::string_view name = "cloudflare";
  static constexpr Feature features = Feature::isolation | Feature::terminals | Feature::ports;
  static constexpr bool denies_egress = false;
  static constexpr bool pauses = false;  ///< A persisted sandbox lasts only until its container sleeps.

  Cloudflare() : Cloudflare(CloudflareOptions{}) {}

  /// Throws UserError for a missing or bad option. It connects to nothing yet.
  PADDOCK_INLINE explicit Cloudflare(const CloudflareOptions& options);
};

}  // namespace paddock

#ifndef PADDOCK_COMPILED
#include <paddock/detail/backends/hosted/cloudflare.ipp>
#endif
