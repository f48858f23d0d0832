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
struct VercelOptions {
  Secret token{};         ///< VERCEL_TOKEN, or else VERCEL_OIDC_TOKEN
  std::string team{};     ///< VERCEL_TEAM_ID
  std::string project{};  ///< VERCEL_PROJECT_ID
  std::string image{};    ///< Empty means the default one.
  std::string region{};
  std::optional<int> cpus{};  ///< Each comes with 2 GiB of memory.
  Network network{};
  std::string api_url{};  ///< VERCEL_API_URL, or else https://api.vercel.com
  HostedOptions hosted{};
};

/// Runs commands in a sandbox of Vercel. Anyone who knows the address of an exposed port can reach it.
class Vercel : public detail::hosted::Backend {
 public:
  static constexpr std::string_view name = "vercel";
  static constexpr Feature features = Feature::isolation | Feature::terminals | Feature::ports;
  static constexpr bool denies_egress = true;
  static constexpr bool pauses = true;

  Vercel() : Vercel(VercelOptions{}) {}

  /// Throws UserError for a missing or bad option. It connects to nothing yet.
  PADDOCK_INLINE explicit Vercel(const VercelOptions& options);
};

}  // namespace paddock

#ifndef PADDOCK_COMPILED
#include <paddock/detail/backends/hosted/vercel.ipp>
#endif
