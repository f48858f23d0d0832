#pragma once

#include <paddock/run/store.hpp>

#include <paddock/core/stop.hpp>
#include <paddock/core/text.hpp>
#include <paddock/detail/engine/run_journal.hpp>
#include <paddock/detail/engine/saved.hpp>
#include <paddock/detail/engine/workspaces.hpp>

namespace paddock {
namespace detail {

/// Appends to the store what has changed since the last save.
class JournalWriter final : public StoreJournal {
 public:
  JournalWriter(RunStore& store, std::string_view run_id)
      : store_(store), run_id_(run_id), journal_(store.own(run_id)) {}

  [[nodiscard]] RunState load() override { return store_.load(run_id_); }
  [[nodiscard]] const Snapshots& snapshots() const override { return store_.snapshots(); }

  void resume_from(const RunData& run) override {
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

  void save(RunData& run) override {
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

 private:
  RunStore& store_;
  std::string run_id_;
  std::unique_ptr<Journal> journal_;
  SavedMarks saved_;
};

}  // namespace detail

PADDOCK_INLINE RunStore::RunStore(Snapshots snapshots) : snapshots_(std::move(snapshots)) {
  detail::open_store_journal = [](RunStore& store, std::string_view run_id) -> std::unique_ptr<detail::StoreJournal> {
    return std::make_unique<detail::JournalWriter>(store, run_id);
  };
}

PADDOCK_INLINE std::vector<std::string> RunStore::existing_entries(std::string_view run_id, std::size_t limit) {
  auto found = entries(run_id, limit);
  if (!found.empty()) return found;
  const auto shown = printable(detail::utf8_head(run_id, limits::tool_name_length));
  throw RunNotFoundError(detail::concat({"the store has no run '", shown, "'"}));
}

PADDOCK_INLINE RunState RunStore::load(std::string_view run_id) {
  RunState state(detail::load_journal(existing_entries(run_id, all)));
  if (state.id() != run_id) throw StoreError(detail::concat({"the journal of ", run_id, " is that of ", state.id()}));
  return state;
}

PADDOCK_INLINE RunSummary RunStore::summary(std::string_view run_id) {
  // Asked before and after, so that a run which starts or ends meanwhile does not seem to have crashed.
  const bool was_owned = owned(run_id);
  const RunState state(detail::load_last_entry(existing_entries(run_id, 1).back()).run);
  return {.id = std::string(run_id),
          .task_id = state.data().at.task_id,
          .title = state.data().at.title,
          .started = state.started(),
          .status = state.status(),
          .live = was_owned || owned(run_id),
          .failure = state.failure(),
          .error = state.error(),
          .agent = state.agent(),
          .turns = state.turns(),
          .usage = state.usage(),
          .final_output = state.output_text(),
          .first_snapshot_id = state.first_snapshot_id(),
          .snapshot_id = state.snapshot_id(),
          .pending = state.pending()};
}

PADDOCK_INLINE std::vector<RunSummary> RunStore::runs(std::size_t limit) {
  std::vector<RunSummary> found;
  for (const std::string& id : run_ids(limit)) {
    try {
      found.push_back(summary(id));
    } catch (const RunNotFoundError&) {
      continue;  // removed meanwhile
    } catch (const UnreadableRunError& error) {
      found.push_back(
          {.id = id, .live = owned(id), .readable = false, .failure = Failure::error, .error = error.what()});
    }
  }
  return found;
}

PADDOCK_INLINE std::vector<SessionState> RunStore::remove(std::string_view run_id,
                                                          const std::vector<AnySandboxClient>& backends) {
  const auto room = use_reserve();
  const auto journal = own(run_id);
  detail::RunData run;
  try {
    run = load(run_id).data();
  } catch (const UnreadableRunError&) {
    journal->erase();  // nothing else can be done with it
    return {};
  }
  auto left = detail::delete_workspaces(run, backends);
  journal->erase();
  return left;
}

PADDOCK_INLINE GarbageReport RunStore::collect_garbage(const GarbageOptions& options) {
  const auto named = [&] {
    std::set<std::string> ids = options.keep;
    for (const std::string& id : run_ids(all)) {
      detail::throw_if_stopped(options.stop);
      try {
        const detail::RunData run = detail::load_journal(existing_entries(id, all));
        for (const audit::Entry& entry : run.audit) {
          if (const auto* taken = std::get_if<audit::Snapshot>(&entry.what)) ids.insert(taken->snapshot_id);
        }
        detail::for_each_run(run, [&](const detail::RunData& each) {
          const auto& sandbox = each.at.sandbox;
          if (sandbox && sandbox->outside && !sandbox->outside->snapshot.empty())
            ids.insert(sandbox->outside->snapshot);
        });
      } catch (const RunNotFoundError&) {
        continue;  // removed meanwhile
      } catch (const UnreadableRunError& error) {
        throw UnreadableRunError(
            detail::concat({"no garbage is collected while the store holds the run ", id, ", since ", error.what()}));
      }
    }
    if (options.forget_lost_runs) forget_lost_runs();
    if (const auto lost = lost_runs(); !lost.empty()) {
      throw LostRunsError(detail::concat(
          {"no garbage is collected, since the store's database has lost all or part of the run ", printable(lost[0]),
           lost.size() == 1 ? "" : " and of " + std::to_string(lost.size() - 1) + " more",
           ". Put back the newest copy of the database. Without one, export the snapshots that you need, and then set "
           "GarbageOptions::forget_lost_runs"}));
    }
    return ids;
  };
  const auto room = use_reserve();
  return snapshots_.collect_garbage(named, options.stop);
}

}  // namespace paddock
