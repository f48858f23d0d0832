#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include <paddock/core/config.hpp>
#include <paddock/core/secret.hpp>
#include <paddock/detail/backends/hosted/backend.hpp>

// Link the CMake target paddock::hosted.
namespace paddock {

/// If a member is empty, its value comes from the environment variable that its comment names.
struct DaytonaOptions {
  Secret api_key{};        ///< DAYTONA_API_KEY
  std::string image{};     ///< A container image, such as debian:13. It is required to set a size.
  std::string snapshot{};  ///< In place of `image`. It sets the size. With neither, Daytona takes its default one.
  std::string region{};    ///< DAYTONA_TARGET
  std::optional<int> cpus{};
  std::optional<std::uint64_t> memory_bytes{};  ///< Rounded up to whole GiB, as is `disk_bytes`.
  std::optional<std::uint64_t> disk_bytes{};
  Network network{};
  std::string api_url{};  ///< DAYTONA_API_URL, or else https://app.daytona.io/api
  HostedOptions hosted{};
};

/// Runs commands in a sandbox of Daytona.
class Daytona : public detail::hosted::Backend {
 public:
  static constexpr std::string_view name = "daytona";
  static constexpr Feature features = Feature::isolation | Feature::terminals | Feature::ports;
  static constexpr bool denies_egress = true;
  static constexpr bool pauses = true;

  Daytona() : Daytona(DaytonaOptions{}) {}

  /// Throws UserError for a missing or bad option. It connects to nothing yet.
  PADDOCK_INLINE explicit Daytona(const DaytonaOptions& options);
};

}  // namespace paddock

#ifndef PADDOCK_COMPILED
#include <paddock/detail/backends/hosted/daytona.ipp>
#endif
