#pragma once

#include <memory>

#include <paddock/run/saved.hpp>
#include <paddock/run/store.hpp>

namespace paddock::detail {

/// Owns a run in its store, and appends what has changed.
class JournalWriter {
 public:
  /// Throws RunBusyError, or StaleStateError if the journal has moved on from `run`.
  PADDOCK_INLINE JournalWriter(RunStore& store, const RunData& run);

  PADDOCK_INLINE void save(RunData& run);

 private:
  std::unique_ptr<Journal> journal_;
  SavedMarks saved_;
};

}  // namespace paddock::detail

#ifndef PADDOCK_COMPILED
#include <paddock/run/journal_writer.ipp>
#endif
