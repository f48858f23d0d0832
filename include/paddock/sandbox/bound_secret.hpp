#pragma once

#include <string>
#include <utility>
#include <vector>

#include <paddock/core/config.hpp>
#include <paddock/core/secret.hpp>
#include <paddock/sandbox/network.hpp>

namespace paddock {

/// Restricts which requests to a secret's hosts may carry it. An empty list means no restriction.
struct SecretScope {
  std::vector<std::string> methods{};
  /// Prefixes of whole segments: `/repos/me` covers itself and `/repos/me/x`, but not `/repos/meow`.
  std::vector<std::string> paths{};

  bool operator==(const SecretScope&) const = default;
};

/// A credential that commands can use but never read. They get a placeholder in the variable `name`, and the sandbox's
/// proxy replaces it with `value` in the headers of requests to `hosts`.
struct BoundSecret {
  std::string name{};
  Secret value{};                    ///< Never saved, hashed or described.
  std::vector<std::string> hosts{};  ///< In the syntax of `HostRule::parse`. They are added to the allowlist.
  SecretScope scope{};

  /// Returns the value that commands find in the variable. It depends on the name alone, so it is the same after a
  /// resume.
  [[nodiscard]] PADDOCK_INLINE std::string placeholder() const;
};

/// Binds a secret to hosts. One name can be bound several times, with the same value and different scopes.
inline BoundSecret secret(std::string name, Secret value, std::vector<std::string> hosts, SecretScope scope = {}) {
  return {std::move(name), std::move(value), std::move(hosts), std::move(scope)};
}

}  // namespace paddock

#ifndef PADDOCK_COMPILED
#include <paddock/detail/sandbox/bound_secret.ipp>
#endif
