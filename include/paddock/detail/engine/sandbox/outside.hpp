#pragma once

#include <optional>
#include <stop_token>
#include <string>

#include <paddock/core/config.hpp>
#include <paddock/run/data.hpp>
#include <paddock/sandbox/snapshots.hpp>

// Carries a run's home folders and /tmp over a restart of its sandbox, and describes what cannot be carried.
// In both calls, `store` is null for a run without snapshots. Its home folders then last only as its sandbox does.

namespace paddock::detail {

struct SavedOutside {
  std::optional<OutsideState> outside{};
  SnapshotStore::Hold pin{};
};

struct OutsideSaveOptions {
  bool is_last = false;       ///< The run is about to stop, so slow means are worth their time.
  bool ran_commands = false;  ///< Since the sandbox last started.
};

/// Stores what has changed since `before`. What cannot be stored is named in the result; only a failure of the store
/// is thrown.
PADDOCK_INLINE SavedOutside save_outside(const Session& session, const Snapshots* store,
                                         const std::optional<OutsideState>& before, OutsideSaveOptions options);

/// For a run that takes up a sandbox. If that `is_new`, or has been stopped, it puts back what `outside` has kept and
/// returns what the model must be told, if anything.
PADDOCK_INLINE std::string restore_outside(const Session& session, const Snapshots* store,
                                           std::optional<OutsideState>& outside, bool is_new,
                                           const std::stop_token& stop);

}  // namespace paddock::detail

#ifndef PADDOCK_COMPILED
#include <paddock/detail/engine/sandbox/outside.ipp>
#endif
