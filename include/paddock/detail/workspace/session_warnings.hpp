#pragma once

#include <mutex>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include <paddock/sandbox/session.hpp>

namespace paddock::detail {

/// What the user has yet to be told about a sandbox's files. Each is told once.
struct SessionWarnings {
  static constexpr bool outlives_stop = true;

  std::mutex mutex;
  std::set<std::string> seen;
  std::vector<std::string> pending;
  std::set<std::string> withheld;             ///< The credential files that a warning has named.
  std::set<std::string> withheld_from_model;  ///< Those that the model has been told of.
};

inline void add_warning(const Session& session, std::string message) {
  const auto warnings = session.local<SessionWarnings>();
  const std::lock_guard lock(warnings->mutex);
  if (warnings->seen.insert(message).second) warnings->pending.push_back(std::move(message));
}

}  // namespace paddock::detail
