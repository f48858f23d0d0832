#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include <paddock/detail/engine/run_scope.hpp>
#include <paddock/detail/engine/sandbox/checkpoint_notices.hpp>
#include <paddock/detail/engine/sandbox/outside.hpp>
#include <paddock/detail/engine/workspaces.hpp>
#include <paddock/sandbox/snapshots.hpp>

namespace paddock::detail {

/// Counts the commands in an audit record. The record only grows, so each entry is read once.
struct CommandCount {
  std::size_t entries_read = 0;
  std::size_t commands = 0;
  std::size_t processes = 0;  ///< The commands that are not patches.

  void update(std::span<const audit::Entry> record) {
    for (const audit::Entry& entry : record.subspan(std::exchange(entries_read, record.size()))) {
      const auto* command = std::get_if<audit::Command>(&entry.what);
      if (command != nullptr) ++commands;
      if (command != nullptr && command->tool != "apply_patch") ++processes;
    }
  }
};

/// Takes the snapshots of one run's sandbox, and records them in the run. It is for one thread at a time.
class Checkpointer {
 public:
  explicit Checkpointer(RunScope& scope) : scope_(scope) {}

  /// Null if the run has no store, or one that keeps no snapshots.
  [[nodiscard]] const Snapshots* store() const {
    return scope_.journal != nullptr && !scope_.journal->snapshots().discards() ? &scope_.journal->snapshots()
                                                                                : nullptr;
  }

  /// Call it when the run takes up a sandbox.
  void restart() { processes_at_start_ = count_commands().processes; }

  [[nodiscard]] Snapshot take(const Session& session, const std::stop_token& stop) {
    if (store() == nullptr) return {};
    const SandboxSpan data{"snapshot", std::string(session.backend()), session.id()};
    return scope_.recorder.within(scope_.agent_span.id, data, [&](Span&, SandboxSpan&) {
      return store()->take(session, {.stop = stop, .progress = scope_.options.sandbox.progress});
    });
  }

  /// An empty snapshot is one that could not be taken. The workspace itself is then kept, as the only copy.
  void record(Snapshot snapshot) {
    if (!snapshot.id.empty() && snapshot.id != run_.at.sandbox->snapshot) {
      // The pin comes second, since a save in between would drop it before the journal names the snapshot.
      scope_.add_to_audit(audit::Snapshot{snapshot.id, run_.session->id()});
      scope_.root().machine.apply(pin_snapshot, std::move(snapshot.pin));
    }
    scope_.machine.apply(record_checkpoint, snapshot.id);
    if (snapshot.id.empty()) return keep_workspace();
    skipped_paths_ = !snapshot.skipped.empty();
    std::string warning = run_.session->local<CheckpointNotices>()->update(snapshot.skipped);
    if (!warning.empty()) scope_.warn(std::move(warning));
  }

  void checkpoint() {
    Snapshot snapshot;
    try {
      snapshot = take(*run_.session, {});
    } catch (...) {
      ignoring_errors([&] { record({}); });
      throw;
    }
    record(std::move(snapshot));
    save_outside_files(false);
  }

  void save_outside_files(bool is_last) {
    if (!run_.owns_session || run_.session->closed()) return;
    const bool ran_commands = count_commands().processes != processes_at_start_;
    SavedOutside saved = save_outside(*run_.session, store(), run_.at.sandbox->outside, {is_last, ran_commands});
    if (saved.pin && store() != nullptr) scope_.root().machine.apply(pin_snapshot, std::move(saved.pin));
    scope_.machine.apply(record_outside, std::move(saved.outside));
  }

  void keep_workspace() {
    if (scope_.journal == nullptr || !scope_.journal->keeps_workspaces()) return;
    if (persist_workspace(run_)) scope_.machine.apply(set_keeper, KeptFor::run);
  }

  /// Whether a new sandbox from the last checkpoint would be as good as this one.
  [[nodiscard]] bool has_everything() {
    if (scope_.outer != nullptr || store() == nullptr || !scope_.journal->keeps_workspaces()) return false;
    const SandboxPosition& position = *run_.at.sandbox;
    if (!position.is_own() || position.behind || skipped_paths_) return false;
    if (position.outside && !position.outside->whole) return false;
    const auto is_ephemeral = [](const Entry& entry) { return entry.options.ephemeral; };
    return count_commands().commands == 0 || std::ranges::none_of(run_.session->manifest().entries, is_ephemeral);
  }

 private:
  const CommandCount& count_commands() {
    scope_.root().machine.read([&](const RunData& root) { count_.update(root.audit); });
    return count_;
  }

  RunScope& scope_;
  const RunData& run_ = scope_.run;
  CommandCount count_;
  std::size_t processes_at_start_ = 0;
  bool skipped_paths_ = false;  // by the last snapshot
};

}  // namespace paddock::detail
