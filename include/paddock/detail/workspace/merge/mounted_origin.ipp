#pragma once

#include <paddock/detail/workspace/merge/mounted_origin.hpp>

#include <utility>
#include <vector>

#include <paddock/detail/workspace/credentials/credential_names.hpp>
#include <paddock/detail/workspace/credentials/stubs.hpp>
#include <paddock/detail/workspace/merge/write_back.hpp>
#include <paddock/detail/workspace/snapshot_reader.hpp>

namespace paddock::detail {

PADDOCK_INLINE void record_mounted_run(const Snapshots& snapshots, const MountedRun& run, const ManifestSpec& manifest,
                                       const std::filesystem::path& record, bool is_newest) {
  const SnapshotReader reader(repository_in(snapshots), {});
  Tree applied;
  HostUpdate update(manifest, applied, UndoOptions{.record = record});
  const std::string& recorded = update.log.mounted_snapshot;
  if (recorded == run.snapshot || (!recorded.empty() && !is_newest)) return;
  const Comparison comparison =
      reader.compare(run.first_snapshot, run.snapshot, filter_for(DiffOptions{.include_ignored = true}, manifest));
  log_mounted_changes(update, comparison, run.snapshot, run.name);
  update.finish();
}

PADDOCK_INLINE void add_stubs_of_mount(const Session& session, const Snapshots& snapshots, std::string_view snapshot) {
  LockedWorkspace workspace(session);
  const Subtrees left_out = workspace.left_out();
  const SnapshotRecord record = repository_in(snapshots).load(snapshot);
  std::vector<std::string> stubs;
  for (const std::string& path : left_out_of(record)) {
    if (left_out.hold(path) || credential_name(path) == CredentialName::none) continue;
    if (add_stub(session, path)) stubs.push_back(path);
  }
  if (stubs.empty()) return;
  WorkspaceNotes notes = workspace.notes();
  notes.add_withheld(stubs);
  workspace.save(std::move(notes));
  keep_stubs_out_of_commits(session, stubs);
  warn_of_withheld(session, stubs);
}

}  // namespace paddock::detail
