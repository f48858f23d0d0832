#pragma once

#include <optional>
#include <string>

#include <paddock/core/config.hpp>
#include <paddock/core/json.hpp>

namespace paddock {

/// What another process needs to find a sandbox again. It holds no host path and no secret.
struct SessionState {
  std::string backend{};
  std::string id{};
  /// A snapshot to rebuild the workspace from, if the sandbox is gone.
  std::optional<std::string> snapshot_id{};

  [[nodiscard]] PADDOCK_INLINE Json to_json() const;

  /// Throws StoreError if `json` is not a session state, or has a newer version.
  static PADDOCK_INLINE SessionState from_json(const Json& json);

  bool operator==(const SessionState&) const = default;
};

}  // namespace paddock

#ifndef PADDOCK_COMPILED
#include <paddock/detail/sandbox/session_state.ipp>
#endif
