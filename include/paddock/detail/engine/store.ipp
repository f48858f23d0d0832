#pragma once

#include <paddock/run/store.hpp>

#include <algorithm>
#include <filesystem>
#include <iterator>
#include <system_error>

#include <paddock/core/stop.hpp>
#include <paddock/core/text.hpp>
#include <paddock/detail/engine/fork/branch.hpp>
#include <paddock/detail/engine/run_journal.hpp>
#include <paddock/detail/engine/saved.hpp>
#include <paddock/detail/engine/workspaces.hpp>
#include <paddock/detail/store/repository.hpp>

namespace paddock {
namespace detail {

/// Appends to the store what has changed since the last save.
class JournalWriter final : public StoreJournal {
 public:
  JournalWriter(RunStore& store, std::string_view run_id)
      : store_(store), run_id_(run_id), journal_(store.own(run_id)) {}

  [[nodiscard]] RunState load() override { return store_.load(run_id_); }
  [[nodiscard]] const Snapshots& snapshots() const override { return store_.snapshots(); }

  [[nodiscard]] std::filesystem::path apply_record(const RunData& run) const override {
    const std::filesystem::path folder = store_.apply_records();
    return folder.empty() || !is_tool_name(family_of(run.at)) ? "" : folder / family_of(run.at);
  }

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

/// Adds the snapshots that an entry names. Any entry may be the one at which a step ended.
inline void add_named_snapshots(const SavedRun& saved, std::set<std::string>& ids) {
  for (const audit::Entry& entry : saved.audit) {
    if (const auto* taken = std::get_if<audit::Snapshot>(&entry.what)) ids.insert(taken->snapshot_id);
  }
  if (const auto& sandbox = saved.at.sandbox) {
    ids.insert({sandbox->first_snapshot, sandbox->snapshot});
    if (sandbox->outside) ids.insert(sandbox->outside->snapshot);
    if (sandbox->restart) ids.insert({sandbox->restart->first_snapshot, sandbox->restart->snapshot});
  }
  for (const SavedCall& call : saved.calls) {
    for (const SavedRun& nested : call.nested) add_named_snapshots(nested, ids);
  }
  if (!saved.steps) return;
  for (const SavedStep& step : *saved.steps) add_named_snapshots(step.changes, ids);
}

/// Lists the records in `RunStore::apply_records`.
inline std::set<std::filesystem::path> list_apply_records(const std::filesystem::path& folder) {
  std::error_code missing;
  return {std::filesystem::directory_iterator(folder, missing), std::filesystem::directory_iterator()};
}

/// While the result lives, no snapshot is removed. So all that a journal names is still there when another entry comes
/// to name it, even if that journal is removed meanwhile.
inline SnapshotStore::Hold block_garbage_collection(const Snapshots& snapshots, const std::stop_token& stop) {
  return repository_in(snapshots).store().lock(SnapshotStore::Sharing::shared, stop);
}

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
          .pending = state.pending(),
          .parent = state.parent(),
          .rewinds = state.rewinds()};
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

PADDOCK_INLINE std::vector<RunStep> RunStore::steps(std::string_view run_id, std::optional<int> before_rewind) {
  namespace forking = detail::forking;
  return forking::describe_steps(forking::find_steps(existing_entries(run_id, all), before_rewind, std::nullopt));
}

PADDOCK_INLINE RunState RunStore::fork(std::string_view run_id, const ForkOptions& options) {
  constexpr std::size_t id_digits = 12;
  const std::string id = options.run_id.empty() ? detail::random_hex(id_digits) : options.run_id;
  if (!detail::is_tool_name(id)) throw UserError("run_id must be 1 to 64 letters, digits, '_' or '-'");
  const auto refuse_taken_id = [&] {
    if (!entries(id, 1).empty()) throw UserError(detail::concat({"the store has another run named ", id}));
  };
  refuse_taken_id();  // first, since even a short ownership could make that run's resume fail
  const auto journal = own(id);
  refuse_taken_id();

  const auto lock = detail::block_garbage_collection(snapshots_, options.stop);
  const auto parent = existing_entries(run_id, all);
  detail::forking::RunBranch branch(detail::forking::find_steps(parent, options.before_rewind, options.step),
                                    options.step, detail::open_saved(parent.back()).at);
  branch.become_fork(id);
  if (options.input) branch.add_input(*options.input);
  journal->append(branch.entry());
  return RunState(branch.release());
}

PADDOCK_INLINE RunState RunStore::rewind(std::string_view run_id, int step, const RewindOptions& options) {
  const auto journal = own(run_id);
  const auto all_entries = existing_entries(run_id, all);
  const detail::RunData now = detail::load_journal(all_entries);
  detail::forking::RunBranch branch(detail::forking::find_steps(all_entries, options.before_rewind, step), step,
                                    now.at);
  branch.become_rewound(now);
  if (options.input) branch.add_input(*options.input);
  journal->append(branch.entry());

  detail::RunData run = branch.release();
  std::vector<std::string> warnings;
  detail::for_each_run(now, [&](const detail::RunData& each) {
    const auto& old = each.at.sandbox;
    if (!old || old->keeper != detail::KeptFor::run || (run.at.sandbox && run.at.sandbox->id == old->id)) return;
    warnings.push_back(detail::concat({"the ", printable(old->backend), " sandbox ", printable(old->id),
                                       " was opened after that step, and is not deleted"}));
  });
  return {std::move(run), {}, std::move(warnings)};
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
  std::set<std::filesystem::path> unused_records;
  const auto named = [&] {
    std::set<std::string> ids = options.keep;
    unused_records = detail::list_apply_records(apply_records());
    for (const std::string& id : run_ids(all)) {
      detail::throw_if_stopped(options.stop);
      try {
        const auto add = [&](const detail::SavedRun& entry) { detail::add_named_snapshots(entry, ids); };
        const detail::RunData run = detail::load_journal(existing_entries(id, all), add);
        unused_records.erase(apply_records() / detail::family_of(run.at));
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
    ids.erase("");
    return ids;
  };
  const auto room = use_reserve();
  GarbageReport report = snapshots_.collect_garbage(named, options.stop);
  for (std::error_code left; const auto& record : unused_records) std::filesystem::remove_all(record, left);
  return report;
}

}  // namespace paddock
