#pragma once

#include <paddock/run/journal_writer.hpp>

#include <paddock/core/text.hpp>
#include <paddock/run/error.hpp>

namespace paddock::detail {

PADDOCK_INLINE JournalWriter::JournalWriter(RunStore& store, const RunData& run) : journal_(store.own(run.at.id)) {
  const auto entries = store.entries(run.at.id);
  if (entries.empty() && run.at.revision == 0) return;
  if (entries.empty()) throw StoreError(concat({"the run ", run.at.id, " is kept in another store, or was removed"}));
  const RunData stored = load_journal(entries);
  if (stored.at.trace_id != run.at.trace_id) throw UserError(concat({"the store has another run named ", run.at.id}));
  saved_ = SavedMarks::of(stored);
  if (stored.at.revision != run.at.revision || saved_.items > run.items.size() || saved_.audit > run.audit.size()) {
    throw StaleStateError(concat({"the run ", run.at.id, " has moved on since this state was taken. Load it again"}));
  }
}

PADDOCK_INLINE void JournalWriter::save(RunData& run) {
  ++run.at.revision;
  try {
    journal_->append(save_changes(run, saved_));
  } catch (...) {
    --run.at.revision;
    throw;
  }
  saved_ = SavedMarks::of(run);
}

}  // namespace paddock::detail
