#pragma once

#include <algorithm>
#include <cstddef>
#include <iterator>
#include <mutex>
#include <set>
#include <span>
#include <stop_token>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include <paddock/core/text.hpp>
#include <paddock/detail/engine/run_scope.hpp>
#include <paddock/detail/engine/sandbox/outside.hpp>
#include <paddock/detail/engine/workspaces.hpp>
#include <paddock/detail/workspace/locked_workspace.hpp>
#include <paddock/detail/workspace/tracking/scanner.hpp>
#include <paddock/detail/workspace/workspace_state.hpp>
#include <paddock/sandbox/session.hpp>
#include <paddock/sandbox/snapshots.hpp>
#include <paddock/sandbox/transfer.hpp>

namespace paddock::detail {

inline constexpr const char* spare_workspace_hook = "paddock: keep the workspace if it was edited";

/// Lets a workspace that has just been snapshotted be deleted with its last handle, unless someone edits it before
/// then.
inline void keep_only_if_edited(const Session& session) {
  if (root_mount(session.manifest()) != nullptr) return session.release();  // a mounted folder keeps its own edits
  auto keep_if_edited = [snapshotted = LockedWorkspace(session).tracker().tree()](const Session& closing) {
    bool is_same = false;
    ignoring_errors([&] {
      LockedWorkspace locked(closing);
      locked.walk({});
      locked.hash([](const TreeEntry& file) { return file.is_unread(); }, {});
      is_same = locked.tracker().tree() == snapshotted && locked.tracker().skipped().empty();
    });
    if (!is_same) keep_sandbox(closing);
  };
  session.before_close(spare_workspace_hook, std::move(keep_if_edited));
  session.release();
}

/// For a workspace that is in use again, or is to be deleted whatever it holds.
inline void cancel_keeping_if_edited(const Session& session) {
  session.before_close(spare_workspace_hook, [](const Session&) {});
}

/// Tracks what one sandbox's checkpoints and flushes have left out, and how much of that has been reported.
/// Thread-safe.
class CheckpointNotices {
 public:
  static constexpr bool outlives_stop = true;

  /// Takes what the latest checkpoint has skipped. Returns a warning about the part that is new, or nothing.
  std::string update(const std::vector<Skipped>& skipped) {
    const std::lock_guard lock(mutex_);
    std::set<Entry> now;
    for (const auto& [path, reason] : skipped) now.emplace(path, reason);
    std::set<Entry> fresh;
    std::ranges::set_difference(now, latest_, std::inserter(fresh, fresh.end()));
    std::erase_if(untold_, [&](const Entry& entry) { return !now.contains(entry); });
    untold_.insert(fresh.begin(), fresh.end());
    latest_ = std::move(now);
    return fresh.empty() ? "" : "snapshots leave out " + listed(fresh);
  }

  /// Lines for the end of a tool's output. A command chooses the paths, so they are left out unless `names_paths`.
  std::string take_for_model(const Session& session, bool names_paths) {
    const std::vector<std::string> notices = workspace_of(session)->warnings.cloud_notices();
    const std::lock_guard lock(mutex_);
    std::string text;
    if (!untold_.empty()) {
      const std::string what = names_paths ? listed(untold_) : concat({"some paths (", untold_.begin()->second, ")"});
      text = concat({"\n[The workspace's checkpoint leaves out ", what,
                     ". What it leaves out may not reach the user, and is lost if the sandbox is restored.]"});
      untold_.clear();
    }
    if (!names_paths && told_notices_ < notices.size()) text += "\n[Some changes do not reach cloud storage.]";
    for (; told_notices_ < notices.size(); ++told_notices_) {
      if (names_paths) text += concat({"\n[", notices[told_notices_], ".]"});
    }
    return text;
  }

 private:
  using Entry = std::pair<std::string, std::string>;  // a path and a reason

  static std::string listed(const std::set<Entry>& entries) {
    constexpr std::size_t most_named = 5;
    std::string text;
    std::size_t named = 0;
    for (const auto& [path, reason] : entries) {
      if (named == most_named) return concat({text, ", and ", std::to_string(entries.size() - named), " more"});
      text += concat({named++ == 0 ? "'" : ", '", printable(abridge(path, 200)), "' (", reason, ")"});
    }
    return text;
  }

  std::mutex mutex_;
  std::set<Entry> latest_;
  std::set<Entry> untold_;
  std::size_t told_notices_ = 0;
};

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
    if (scope_.journal == nullptr || scope_.journal->snapshots().discards()) return nullptr;
    return &scope_.journal->snapshots();
  }

  /// Call it when the run takes up a sandbox.
  void restart() { processes_at_start_ = count_commands().processes; }

  [[nodiscard]] Snapshot take(const Session& session, const std::stop_token& stop) {
    if (store() == nullptr) return {};
    const SandboxSpan data{"snapshot", std::string(session.backend()), session.id()};
    return scope_.recorder.within(scope_.agent_span.id, data, [&](Span&, SandboxSpan&) {
      const TransferOptions options{.stop = stop, .progress = scope_.options.sandbox.progress};
      Snapshot snapshot = store()->take(session, options);
      if (made_room_for(snapshot)) snapshot = store()->take(session, options);
      return snapshot;
    });
  }

  /// The baseline is usually the `first` checkpoint. If not, as when a mounted folder has changed in between, the run
  /// must name it too, or garbage collection would take it while the run is paused.
  void keep_baseline(const Session& session, const Snapshot& first) {
    const std::string id = LockedWorkspace(session).notes().snapshot;
    if (!id.empty() && id != first.id) scope_.add_to_audit(audit::Snapshot{id, session.id()});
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
  /// No file is to be left out of a checkpoint for want of room that the cache holds.
  [[nodiscard]] bool made_room_for(const Snapshot& snapshot) const {
    const auto& cache = scope_.options.sandbox.cache;
    const auto lacked_room = [](const Skipped& skipped) { return skipped.reason == skip_reason::no_room; };
    return cache && std::ranges::any_of(snapshot.skipped, lacked_room) && clear_cache(*cache) > 0;
  }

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
