#pragma once

#include <algorithm>
#include <stop_token>
#include <variant>

#include <paddock/detail/workspace/git/mounted_git.hpp>
#include <paddock/detail/workspace/merge/host_changes.hpp>
#include <paddock/run/data.hpp>
#include <paddock/run/options.hpp>
#include <paddock/sandbox/snapshots.hpp>

namespace paddock::detail {

/// Whether the run's files came from its manifest's host folders, and not from a snapshot.
inline bool began_from_manifest(const RunData& run) {
  for (const audit::Entry& entry : run.audit) {
    if (const auto* opened = std::get_if<audit::Sandbox>(&entry.what)) return opened->restored_from.empty();
  }
  return false;
}

/// What a person has changed on the host while the run was stopped. A copy takes it only for a follow-up, since an open
/// turn was decided on the files as they are.
inline HostChanges take_host_changes(const Session& session, const RunData& run, const Snapshots* snapshots,
                                     const SandboxOptions& options, const std::stop_token& stop) {
  if (!run.at.sandbox || !options.sync_host_changes) return {};
  const SandboxPosition& position = *run.at.sandbox;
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
    changes = merge_host_changes(session, options.apply_record, transfer);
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

}  // namespace paddock::detail
