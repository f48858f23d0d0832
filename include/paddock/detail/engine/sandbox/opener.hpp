#pragma once

#include <algorithm>
#include <chrono>
#include <optional>
#include <stop_token>
#include <string>
#include <utility>
#include <variant>

#include <paddock/detail/engine/fork/restart.hpp>
#include <paddock/detail/engine/run_scope.hpp>
#include <paddock/detail/engine/sandbox/choice.hpp>
#include <paddock/detail/engine/workspaces.hpp>
#include <paddock/detail/workspace/git/mounted_git.hpp>
#include <paddock/detail/workspace/merge/host_changes.hpp>
#include <paddock/detail/workspace/open_for_run.hpp>
#include <paddock/run/data.hpp>
#include <paddock/run/options.hpp>
#include <paddock/sandbox/snapshots.hpp>
#include <paddock/sandbox/workspace.hpp>

namespace paddock::detail {

/// Whether the run's files came from its manifest's host folders, and not from a snapshot.
inline bool began_from_manifest(const RunData& run) {
  for (const audit::Entry& entry : run.audit) {
    if (const auto* opened = std::get_if<audit::Sandbox>(&entry.what)) return opened->restored_from.empty();
  }
  return false;
}

/// Returns what the user changed on the host while the run was stopped. The changes are merged into a copy only for a
/// follow-up, since an open turn's calls were chosen for the files as they are.
inline HostChanges take_host_changes(const Session& session, const RunData& run, const Snapshots* snapshots,
                                     const SandboxOptions& options, const std::stop_token& stop) {
  if (!run.at.sandbox || !options.sync_host_changes) return {};
  const SandboxPosition& position = *run.at.sandbox;
  if (position.restart) return {};  // a fork or a rewind has exactly its step's files at first
  const TransferOptions transfer{stop, options.progress};
  const auto& entries = session.manifest().entries;
  const auto copies = [](const Entry& entry) {
    return std::holds_alternative<source::LocalDir>(entry.source) ||
           std::holds_alternative<source::LocalFile>(entry.source);
  };
  const bool follows_up = !run.staged.empty() && run.reply.empty();
  const bool merges = follows_up && began_from_manifest(run) && std::ranges::any_of(entries, copies);
  const bool mounts_root = has_mounted_git(session) && entries.front().path == "." && !copies(entries.front());
  HostChanges changes;
  if (merges) {
    // A fork starts later than its files were copied, but has its ancestors' audit record.
    const Duration copied(std::min(run.at.started_unix_ms, run.audit.front().unix_ms));
    changes =
        merge_host_changes(session, options.apply_record, std::chrono::system_clock::time_point(copied), transfer);
  } else if (mounts_root && snapshots != nullptr && !position.snapshot.empty() && !position.behind) {
    const auto is_under_way = [](const Call& call) { return call.progress.stage == Stage::started; };
    const bool was_cut_off = run.at.status == RunStatus::running && std::ranges::any_of(run.calls, is_under_way);
    changes = note_host_changes(session, *snapshots, position.snapshot, was_cut_off, transfer);
  }
  if (merges || (follows_up && has_mounted_git(session))) {
    changes.history_renewed = renew_git_folders(session, run.at.id, options.apply_record, transfer);
  }
  return changes;
}

/// A session, and what the run is to record of it.
struct OpenedSandbox {
  Session session;
  SandboxPosition position;
  bool owned = true;
  std::string restored_from{};
};

inline std::string restored_sandbox_warning(const SandboxGoneError& cause) {
  return concat({"the workspace comes from its last snapshot, without any later change, since ", cause.what()});
}

/// Opens the sandbox that `choose_sandbox` names. It changes nothing of the run but its audit record.
class SandboxOpener {
 public:
  explicit SandboxOpener(RunScope& scope) : scope_(scope) { position_.shared = scope.nesting.shares_sandbox; }

  [[nodiscard]] OpenedSandbox open() {
    if (options_.session && scope_.outer == nullptr && position_.restart) {
      throw UserError("after a fork or a rewind, a run needs a new sandbox, so leave out sandbox.session");
    }
    if (position_.restart && backend_) return restart();
    const SandboxFacts facts{.saved = run_.at.sandbox ? &position_ : nullptr,
                             .shares_outer = position_.shared,
                             .session_given = options_.session.has_value(),
                             .session_open = run_.session && !run_.session->closed(),
                             .backend = backend_ ? std::optional(backend_->name()) : std::nullopt,
                             .has_store = scope_.journal != nullptr,
                             .state_given = options_.session_state.has_value(),
                             .snapshot_given = !options_.snapshot.empty()};
    switch (choose_sandbox(facts)) {
      case SandboxChoice::outer_session:
        return {scope_.outer->sandbox(), position_, false};
      case SandboxChoice::given_session:
        return borrow(*options_.session);
      case SandboxChoice::open_session:
        return {*run_.session, position_, run_.owns_session};
      case SandboxChoice::kept_workspace:
        return attach(position_.session_state(), position_.keeper, position_.snapshot);
      case SandboxChoice::last_checkpoint:
        return restore_checkpoint();
      case SandboxChoice::given_state:
        return attach(*options_.session_state, KeptFor::caller, options_.session_state->snapshot_id.value_or(""));
      case SandboxChoice::given_snapshot:
        return restore(options_.snapshot);
      case SandboxChoice::manifest:
        return own(start());
      case SandboxChoice::no_backend:
        throw UserError("the run has no sandbox, since its runner has no backend");
      case SandboxChoice::kept_on_other_backend:
        throw UserError(concat(
            {"the run keeps its workspace on the backend ", printable(position_.backend), ", and must go on there"}));
      case SandboxChoice::not_kept:
        break;
    }
    throw UserError("the run's sandbox was not kept with it: give its session in RunOptions::sandbox");
  }

 private:
  /// It comes from the caller alone, never from saved state.
  [[nodiscard]] ManifestSpec manifest() const {
    return is_forked_or_rewound(run_.at) ? forking::with_root_copied(manifest_as_given()) : manifest_as_given();
  }

  [[nodiscard]] ManifestSpec manifest_as_given() const {
    ManifestSpec given = given_manifest(scope_.setup);
    for (const AgentSpec& agent : scope_.setup.team) {
      if (!agent.run_as.empty()) given.users.push_back(agent.run_as);
    }
    return given;
  }

  [[nodiscard]] Session start() const {
    if (scope_.journal == nullptr) return open_sandbox(*backend_, manifest(), {stop_, options_.progress});
    return scope_.journal->snapshots().start(*backend_, manifest(), {options_.cache, stop_, options_.progress});
  }

  OpenedSandbox borrow(const Session& session) {
    if (run_.session && run_.session->id() == session.id()) return {session, position_, run_.owns_session};
    if (position_.keeper == KeptFor::run && position_.id != session.id()) {
      scope_.warn(
          concat({"the run goes on in the given session, and its own sandbox ", position_.id, " stays on disk"}));
    }
    position_.id.clear();
    position_.keeper = KeptFor::nobody;
    return {session, position_, false};
  }

  [[nodiscard]] OpenedSandbox own(const Session& session, KeptFor keeper = KeptFor::nobody,
                                  std::string restored_from = {}) const {
    OpenedSandbox opened{session, position_, true, std::move(restored_from)};
    opened.position.backend = session.backend();
    opened.position.id = backend_->can_attach() ? session.id() : "";
    opened.position.keeper = keeper;
    if (keeper != KeptFor::caller) forking::share_apply_record(scope_, session);
    return opened;
  }

  /// Falls back to `snapshot` if the sandbox is gone.
  OpenedSandbox attach(const SessionState& state, KeptFor keeper, const std::string& snapshot) {
    try {
      const Session session = Session::attach(*backend_, state, manifest(), stop_);
      if (scope_.journal != nullptr) rejoin_store(session, scope_.journal->snapshots(), options_.cache, stop_);
      return own(session, keeper);
    } catch (const SandboxGoneError& error) {
      if (snapshot.empty() || scope_.journal == nullptr) throw;
      OpenedSandbox restored = restore(snapshot);
      if (!position_.spare) scope_.warn(restored_sandbox_warning(error));
      return restored;
    }
  }

  OpenedSandbox restore(const std::string& snapshot) {
    if (scope_.journal == nullptr) throw UserError("a sandbox can start from a snapshot only if the run has a store");
    const RestoreOptions how{options_.roll_back_mount, position_.first_snapshot, stop_, options_.progress,
                             options_.cache};
    const Snapshots& snapshots = scope_.journal->snapshots();
    const bool is_fork = position_.restart || snapshot == options_.snapshot;
    return own(open_for_run(snapshots, *backend_, snapshot, manifest(), how, is_fork), KeptFor::nobody, snapshot);
  }

  OpenedSandbox restart() {
    OpenedSandbox opened = restore(position_.snapshot);
    forking::SandboxRestart(scope_, manifest_as_given()).complete(opened.session);
    opened.position.restart.reset();
    opened.position.spare.reset();
    return opened;
  }

  OpenedSandbox restore_checkpoint() {
    if (scope_.journal != nullptr && run_.at.status == RunStatus::running) {
      for (auto& text :
           disable_repositories_after_crash(manifest(), scope_.journal->snapshots(), position_.first_snapshot, stop_)) {
        scope_.warn(std::move(text));
      }
    }
    OpenedSandbox restored = restore(position_.snapshot);
    if (position_.behind)
      scope_.warn("a snapshot failed, so the workspace may lack the changes of the run's last call");
    // The crash may have come just after the old one was persisted, or just before it was released.
    if (position_.is_own() && run_.at.status != RunStatus::completed) {
      ignoring_errors([&] { delete_workspace(*backend_, position_.session_state()); });
    }
    return restored;
  }

  RunScope& scope_;
  const RunData& run_ = scope_.run;
  const SandboxOptions& options_ = scope_.options.sandbox;
  const std::optional<AnySandboxClient>& backend_ = scope_.setup.host.backend;
  const std::stop_token& stop_ = scope_.run_context.stop();
  SandboxPosition position_ = run_.at.sandbox.value_or(SandboxPosition{});
};

}  // namespace paddock::detail
