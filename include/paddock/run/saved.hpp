#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include <paddock/run/data.hpp>

// One format serves both uses: a journal entry holds the changes since the entry before it, and a saved state holds
// the changes since nothing.

namespace paddock::detail {

/// How much of a run's growing parts is already saved.
struct SavedMarks {
  std::size_t items = 0;
  std::size_t audit = 0;
  std::int64_t rewrites = 0;

  [[nodiscard]] static SavedMarks of(const RunData& run) {
    return {run.items.size(), run.audit.size(), run.at.rewrites};
  }
};

PADDOCK_INLINE std::string save_changes(const RunData& run, const SavedMarks& since);

/// Keeps on disk the workspaces that an unfinished run and its nested runs own, and notes how to find them.
PADDOCK_INLINE void persist_sandboxes(RunData& run);

PADDOCK_INLINE std::string save_run(RunData run);

/// Both throw StoreError. Saved text is untrusted, so a run's parts are checked against one another.
PADDOCK_INLINE RunData load_journal(std::span<const std::string> entries);
PADDOCK_INLINE Position load_position(std::string_view text);

}  // namespace paddock::detail

#ifndef PADDOCK_COMPILED
#include <paddock/run/saved.ipp>
#endif
