#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <paddock/run/data.hpp>

// One format serves both uses: a journal entry holds the changes since the entry before it, and a saved state holds
// the changes since nothing.

namespace paddock::detail {

/// How much of a run is already saved.
struct SavedMarks {
  struct OpenCall {
    CallProgress progress{};
    std::vector<SavedMarks> nested;
  };

  std::string id{};
  std::size_t items = 0;
  std::size_t audit = 0;
  std::size_t bearings = 0;
  std::int64_t rewrites = 0;
  std::vector<Item> reply{};  ///< Clearing it has the open turn saved whole.
  std::vector<OpenCall> calls{};

  [[nodiscard]] static PADDOCK_INLINE SavedMarks of(const RunData& run);
};

PADDOCK_INLINE std::string save_changes(const RunData& run, const SavedMarks& since);

/// Saved text is untrusted, so a run's parts are checked against one another. Throws UnreadableRunError.
PADDOCK_INLINE RunData load_journal(std::span<const std::string> entries);

/// Its two halves, for a journal whose entries name their own order. The run is usable only after the second.
PADDOCK_INLINE void apply_changes(RunData& run, std::string_view entry);
PADDOCK_INLINE void finish_changes(RunData& run);

/// What a journal's last entry tells by itself.
struct LastEntry {
  RunData run;  ///< Only its position and, unless it is running, its open turn.
  SavedMarks marks;
};

PADDOCK_INLINE LastEntry load_last_entry(std::string_view entry);

}  // namespace paddock::detail

#ifndef PADDOCK_COMPILED
#include <paddock/detail/engine/saved.ipp>
#endif
