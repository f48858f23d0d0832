#pragma once

#include <memory>
#include <string_view>

#include <paddock/detail/engine/run_journal.hpp>
#include <paddock/detail/engine/saved.hpp>
#include <paddock/run/store.hpp>

namespace paddock::detail {

/// Owns a run in its store, and appends what has changed.
class JournalWriter final : public RunJournal {
 public:
  /// Throws RunBusyError.
  JournalWriter(RunStore& store, std::string_view run_id) : store_(store), journal_(store.own(run_id)) {}

  /// Finds where `run` stands in the journal. Throws StaleStateError if the journal has moved on from it.
  PADDOCK_INLINE void go_on_from(const RunData& run);

  PADDOCK_INLINE void save(RunData& run) override;

  [[nodiscard]] const Snapshots& snapshots() const override { return store_.snapshots(); }

 private:
  RunStore& store_;
  std::unique_ptr<Journal> journal_;
  SavedMarks saved_;
};

}  // namespace paddock::detail

#ifndef PADDOCK_COMPILED
#include <paddock/detail/engine/journal_writer.ipp>
#endif
