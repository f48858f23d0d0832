#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include <paddock/detail/workspace/baseline.hpp>
#include <paddock/detail/workspace/cache/source_stamps.hpp>
#include <paddock/detail/workspace/cache/tree_update.hpp>
#include <paddock/detail/workspace/copy_entries.hpp>
#include <paddock/detail/workspace/take_snapshot.hpp>
#include <paddock/detail/workspace/tracking/content_reader.hpp>

// Fills a new workspace from its manifest, and gives its content to a store in the same pass.
namespace paddock::detail {

/// Drops from the plan what the examined tree has already, and removes from that tree what the plan lacks.
inline void reuse_kept_tree(LockedWorkspace& workspace, CopyPlan& plan, SourceStamps& stamps,
                            const std::stop_token& stop) {
  std::vector<const CopyPlan::Item*> items;
  std::vector<const TreeEntry*> wanted;
  for (const auto& [path, item] : plan.items) {
    items.push_back(&item);
    wanted.push_back(&item.entry);
  }
  TreeUpdate update(workspace, wanted);
  const auto candidates = update.candidates();

  std::vector<std::size_t> in_doubt;
  const bool reveals = !workspace.session().manifest().revealed.empty();
  for (std::size_t index = 0; index < items.size(); ++index) {
    const TrackedEntry*& there = candidates[index];
    const CopyPlan::Item& item = *items[index];
    if (there == nullptr || item.entry.is_folder()) continue;
    const bool is_proven = there->source != FileStamp() && there->source == item.origin.stamp;
    if (is_proven && !reveals) continue;
    const auto stamp = stamps.of(item);
    if (!stamp) there = nullptr;
    if (!stamp || is_proven || !item.entry.is_file()) continue;
    TrackedEntries::set_source(*there, *stamp);
    in_doubt.push_back(index);
  }
  parallel_for_batches(in_doubt.size(), file_threads(), [&](std::size_t begin, std::size_t end) {
    for (const std::size_t index : std::span(in_doubt).subspan(begin, end - begin)) {
      const ObjectSink drop;
      PartHasher hasher(drop);
      const bool is_whole = stream_source_file(items[index]->entry, items[index]->origin, [&](std::string_view bytes) {
        throw_if_stopped(stop);
        hasher.update(bytes);
      });
      TreeEntry on_host;
      hasher.finish(on_host);
      if (!is_whole || on_host.parts != candidates[index]->entry.parts) candidates[index] = nullptr;
    }
  });

  const std::vector<bool> must_write = update.clear_the_way();
  auto next = plan.items.begin();
  for (const bool is_needed : must_write) next = is_needed ? std::next(next) : plan.items.erase(next);
}

/// Whether the store can take all of the plan. If not, a snapshot must choose what to leave out.
inline bool has_room_for(const CopyPlan& plan, const SnapshotStore& store) {
  std::uint64_t bytes = 0;
  for (const auto& item : plan.items) bytes += data_bytes(item.second.entry);
  const auto free_bytes = bytes > limits::mib ? store.free_bytes() : std::nullopt;
  return !free_bytes || tracking::leaves_room(2 * bytes, *free_bytes);  // the copy may be on the same disk
}

/// With `may_be_cached`, it notes which files are pristine.
inline void start_workspace(LockedWorkspace& workspace, const std::shared_ptr<Repository>& repository, bool has_tree,
                            bool may_be_cached, const TransferOptions& options) {
  const Session& session = workspace.session();
  auto examined = examine_kept_tree_meanwhile(workspace, has_tree, options.stop);
  SourceStamps stamps(session.manifest());
  CopyPlan plan(session, options.stop);
  for (const Entry& entry : session.manifest().entries) plan.add(entry);
  // Nothing beneath a folder is kept unless the folder is pristine too.
  if (may_be_cached && session.driver().identity().host_path && root_mount(session.manifest()) == nullptr)
    plan.add_missing_folders();
  repository->store().refresh();
  const auto use = repository->use(Repository::Purpose::write, options.stop);
  examined.get();
  if (has_tree) reuse_kept_tree(workspace, plan, stamps, options.stop);

  ObjectWriter writer(repository->objects());
  const ObjectSink keep = has_room_for(plan, repository->store()) ? writer.sink() : nullptr;
  const SourceFinder source_of = [&](const CopyPlan::Item& item) { return stamps.of(item); };
  CopiedEntries copied = copy_planned(
      workspace, plan, [&](const TreeEntry&) -> const ObjectSink& { return keep; }, options,
      may_be_cached ? source_of : nullptr);
  workspace.tracker().expect(std::move(copied.tree), copied.sources);

  WorkspaceNotes notes{.revisions = std::move(copied.revisions)};
  notes.add_withheld(copied.withheld);
  workspace.save(notes);
  const Snapshot first = take_snapshot(workspace, *repository, use, writer, options);
  if (unchangeable_by(session.manifest()).hold(".")) return;
  if (workspace.tracker().oversized() == Subtrees()) {
    notes.baseline = workspace.latest_snapshot().root;
    notes.snapshot = first.id;
    link_baseline(workspace, repository, first.id);
  } else {
    ObjectWriter own(workspace.baseline_objects());
    notes.baseline = capture_baseline(workspace, own, options);
  }
  workspace.save(std::move(notes));
}

}  // namespace paddock::detail
