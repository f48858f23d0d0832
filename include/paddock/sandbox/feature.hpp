#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <utility>

namespace paddock {

/// What a backend can do, and what an agent or a manifest asks of one. Combine them with `|`.
enum class Feature : std::uint8_t {
  none = 0,
  isolation = 1U << 0U,  ///< Commands cannot reach the host.
  terminals = 1U << 1U,  ///< Commands can have a terminal, and input while they run.
  mounts = 1U << 2U,     ///< Host folders can appear inside the workspace.
  users = 1U << 3U,      ///< Commands can run as different users.
  ports = 1U << 4U,      ///< The application can reach a server in the sandbox.
  secrets = 1U << 5U,    ///< Commands can use a secret that only the sandbox's proxy holds.
};

constexpr Feature operator|(Feature a, Feature b) {
  return static_cast<Feature>(static_cast<unsigned>(a) | static_cast<unsigned>(b));
}

constexpr bool has(Feature offered, Feature wanted) { return (offered | wanted) == offered; }

namespace detail {

inline constexpr std::array<std::pair<Feature, std::string_view>, 6> feature_names{{
    {Feature::isolation, "isolation"},
    {Feature::terminals, "terminals"},
    {Feature::mounts, "mounts"},
    {Feature::users, "users"},
    {Feature::ports, "ports"},
    {Feature::secrets, "secrets"},
}};

/// Returns the first feature of `wanted` that is not offered, with its name, or `none` if all are.
constexpr std::pair<Feature, std::string_view> first_lacking(Feature offered, Feature wanted) {
  for (const auto& entry : feature_names) {
    if (has(wanted, entry.first) && !has(offered, entry.first)) return entry;
  }
  return {Feature::none, ""};
}

template <class Backend, Feature Lacking>
struct backend_lacks {
  static_assert(Lacking == Feature::none,
                "paddock: the backend lacks a feature that the agent or the manifest asks for (both are named in "
                "backend_lacks<...>). Choose a backend that has it, or drop what needs it.");
};

/// Fails to compile unless `Backend` has all of `Wanted`.
template <class Backend, Feature Wanted>
constexpr void require_features() {
  (void)backend_lacks<Backend, first_lacking(Backend::features, Wanted).first>{};
}

}  // namespace detail
}  // namespace paddock
