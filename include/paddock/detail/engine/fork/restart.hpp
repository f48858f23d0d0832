#pragma once

#include <filesystem>
#include <string>
#include <system_error>
#include <utility>
#include <variant>
#include <vector>

#include <paddock/core/text.hpp>
#include <paddock/detail/engine/run_scope.hpp>
#include <paddock/detail/engine/workspaces.hpp>
#include <paddock/detail/workspace/locked_workspace.hpp>
#include <paddock/detail/workspace/merge/host_changes.hpp>
#include <paddock/detail/workspace/merge/mounted_origin.hpp>
#include <paddock/sandbox/snapshots.hpp>

// What is different about the sandbox of a fork, and about that of a run that has been rewound.

namespace paddock::detail::forking {

inline bool mounts_writable_root(const ManifestSpec& checked) {
  const source::Mount* root = root_mount(checked);
  return root != nullptr && root->writable;
}

/// Such a run never works in the user's own folder, which holds the work of other steps.
inline ManifestSpec with_root_copied(const ManifestSpec& given) {
  ManifestSpec manifest = given.checked();
  if (!mounts_writable_root(manifest)) return manifest;
  const std::filesystem::path host = root_mount(manifest)->host;
  manifest.entries.front().source = source::LocalDir{host};
  return manifest;
}

inline bool has_log(const std::filesystem::path& record) {
  std::error_code missing;
  return std::filesystem::exists(record / "log", missing);
}

/// The folder in which the run and its relatives record what they apply. It is empty if the run has none.
inline std::filesystem::path apply_record_of(const RunScope& scope) {
  if (!scope.options.sandbox.apply_record.empty()) return scope.options.sandbox.apply_record;
  if (scope.outer != nullptr || scope.journal == nullptr) return {};
  return scope.journal->apply_record(scope.run);
}

/// Makes that folder the session's default, unless the session has begun a record of its own. A mounted root has
/// nothing to apply.
inline void share_apply_record(const RunScope& scope, const Session& session) {
  const std::filesystem::path record = apply_record_of(scope);
  if (record.empty() || root_mount(session.manifest()) != nullptr) return;
  const LockedWorkspace workspace(session);
  if (!has_log(workspace.private_folder() / "applied")) workspace.use_apply_record(record);
}

/// A mounted run that goes on after it was forked changes the folder that its forks apply to.
inline void update_record_of_mount(const RunScope& scope, const Session& session) {
  const SandboxPosition& position = *scope.run.at.sandbox;
  if (!mounts_writable_root(session.manifest()) || position.snapshot.empty() || scope.journal == nullptr) return;
  const std::filesystem::path record = apply_record_of(scope);
  if (record.empty() || !has_log(record)) return;
  record_mounted_run(scope.journal->snapshots(), {scope.run.at.id, position.first_snapshot, position.snapshot},
                     session.manifest(), record, true);
}

/// Whether a fork or a rewound run stopped after it had opened a sandbox for its waiting input, but before it took that
/// input. Its files are then right for that input already: merging the host's edits would spoil those of the step.
inline bool has_files_for_input(const RunScope& scope) {
  const RunData& run = scope.run;
  auto* const journal = dynamic_cast<StoreJournal*>(scope.journal);
  if (journal == nullptr || run.staged.empty() || !is_forked_or_rewound(run.at)) return false;
  return journal->load().data().staged.size() == run.staged.size();
}

/// Completes the first sandbox after a fork or a rewind, which has been opened from the step's snapshot.
class SandboxRestart {
 public:
  /// `given` is the manifest as the caller gave it.
  SandboxRestart(RunScope& scope, const ManifestSpec& given) : scope_(scope), given_(given.checked()) {}

  void complete(const Session& session) {
    if (mounts_writable_root(given_)) add_stubs_of_mount(session, snapshots_, position_.snapshot);
    if (worked_in_place()) {
      record_mounted_run(snapshots_, {from_.run, from_.first_snapshot, from_.snapshot}, given_,
                         LockedWorkspace(session).apply_record({}), false);
    }
    for (const Entry& entry : session.manifest().entries) {
      const auto* mount = std::get_if<source::Mount>(&entry.source);
      if (mount == nullptr || !mount->writable) continue;
      scope_.warn(concat({"no snapshot holds the mount '", printable(entry.path),
                          "', so it has not gone back to that step, and changes to it still take effect at once"}));
    }
    if (position_.is_own()) delete_old_workspace();
  }

 private:
  [[nodiscard]] bool worked_in_place() const {
    return from_.may_be_mounted && !from_.snapshot.empty() && mounts_writable_root(given_);
  }

  /// Only a rewound run has one. What its last checkpoint lacks is stored first.
  void delete_old_workspace() {
    const AnySandboxClient& backend = *scope_.setup.host.backend;
    if (from_.crashed && worked_in_place()) {
      for (auto& text : disable_repositories_after_crash(given_, snapshots_, from_.first_snapshot, stop_)) {
        scope_.warn(std::move(text));
      }
    }
    try {
      if (position_.keeper != KeptFor::run || worked_in_place()) {
        return delete_workspace(backend, position_.session_state());
      }
      const Session old = Session::attach(backend, position_.session_state(), with_root_copied(given_), stop_);
      keep_edits(snapshots_.take(old, {stop_}), old);
      old.discard();
    } catch (const SandboxGoneError&) {
      return;
    } catch (const CancelledError&) {
      throw;
    } catch (const Error& error) {
      scope_.warn(concat(
          {"the sandbox ", printable(position_.id), " from before the rewind is not deleted, since ", error.what()}));
    }
  }

  void keep_edits(Snapshot snapshot, const Session& old) {
    if (snapshot.id == from_.snapshot) return;
    scope_.add_to_audit(audit::Snapshot{snapshot.id, old.id()});
    scope_.machine.apply(pin_snapshot, std::move(snapshot.pin));
    scope_.warn("the workspace had changes that belong to no step. They are kept in the snapshot " + snapshot.id);
  }

  RunScope& scope_;
  ManifestSpec given_;
  const Snapshots& snapshots_ = scope_.journal->snapshots();
  const std::stop_token& stop_ = scope_.run_context.stop();
  const SandboxPosition position_ = *scope_.run.at.sandbox;
  const Restart& from_ = *position_.restart;
};

}  // namespace paddock::detail::forking
