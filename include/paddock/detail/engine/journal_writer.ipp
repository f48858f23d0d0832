#pragma once

#include <paddock/detail/engine/journal_writer.hpp>

#include <paddock/core/text.hpp>
#include <paddock/run/error.hpp>

namespace paddock::detail {

PADDOCK_INLINE void JournalWriter::go_on_from(const RunData& run) {
  const auto entries = store_.entries(run.at.id, 1);
  if (entries.empty() && run.at.revision == 0) return;
  if (entries.empty()) {
    throw RunNotFoundError(concat({"the run ", run.at.id, " is kept in another store, or was removed"}));
  }
  LastEntry last = load_last_entry(entries.back());
  const Position& stored = last.run.at;
  if (stored.trace_id != run.at.trace_id) throw UserError(concat({"the store has another run named ", run.at.id}));
  saved_ = std::move(last.marks);
  if (stored.revision != run.at.revision || saved_.items > run.items.size() || saved_.audit > run.audit.size() ||
      saved_.bearings > run.bearings.size()) {
    throw StaleStateError(concat({"the run ", run.at.id, " has moved on since this state was taken. Load it again"}));
  }
}

PADDOCK_INLINE void JournalWriter::save(RunData& run) {
  if (run.at.status != RunStatus::running) saved_.reply.clear();  // so that one entry shows what is pending
  ++run.at.revision;
  try {
    journal_->append(save_changes(run, saved_));
  } catch (...) {
    --run.at.revision;
    saved_.reply.clear();  // the store may have the entry after all
    throw;
  }
  saved_ = SavedMarks::of(run);
  run.pins.clear();
}

}  // namespace paddock::detail
