#pragma once

#include <set>

#include <paddock/detail/store/progress.hpp>
#include <paddock/detail/workspace/locked_workspace.hpp>
#include <paddock/detail/workspace/tree_writer.hpp>

namespace paddock::detail {

struct RollBackPlan {
  std::vector<NewEntry> unlocks;  ///< Folders whose modes would keep their owner from changing them.
  std::vector<std::string> removals;
  Tree writes;
};

inline RollBackPlan plan_roll_back(const Tree& current, const Tree& wanted, const Subtrees& untouched) {
  RollBackPlan plan;
  std::set<std::string_view> written;
  std::set<std::string_view> touched_folders;  // folders whose times will change
  zip_trees(current, wanted, [&](const TreeEntry* now, const TreeEntry* then) {
    const bool is_removed = now != nullptr && !plan.removals.empty() && is_within(now->path, plan.removals.back());
    if (now != nullptr && !is_removed && (then == nullptr || now->is_folder() != then->is_folder())) {
      if (!untouched.lie_in(now->path)) {
        plan.removals.push_back(now->path);
        touched_folders.insert(parent_path(now->path));
      } else if (then != nullptr) {
        throw PathError(concat({"cannot roll '", printable(now->path), "' back: it holds a mount, or a path that is ",
                                "ephemeral, denied or unreadable, and the snapshot has a file there"}));
      }
    }
    if (then == nullptr) return;
    if (now != nullptr && *now == *then && !(then->is_hard_link() && written.contains(then->target))) return;
    written.insert(then->path);
    touched_folders.insert(parent_path(then->path));
  });
  for (const auto& entry : current) {
    if (entry.is_folder() && (entry.mode & 0700U) != 0700U && touched_folders.contains(entry.path)) {
      plan.unlocks.push_back({.path = entry.path, .kind = NewEntry::Kind::directory, .mode = entry.mode | 0700U});
    }
  }
  for (const auto& entry : wanted) {
    if (written.contains(entry.path) || touched_folders.contains(entry.path)) plan.writes.push_back(entry);
  }
  return plan;
}

/// Reads the files' content, which verifies its digests. `keep` may be null.
inline void read_files(const Tree& tree, const Contents& contents, const ObjectSink& keep,
                       const TransferOptions& options) {
  Progress totals{.step = Progress::Step::reading, .total_files = tree.size()};
  for (const auto& entry : tree) totals.total_bytes += entry.size;
  ProgressReporter reporter(options, totals);
  parallel_for_batches(tree.size(), file_threads(), [&](std::size_t begin, std::size_t end) {
    for (const auto& entry : std::span(tree).subspan(begin, end - begin)) {
      stream_file(entry, contents, [&](std::string_view part) { reporter.advance(0, part.size()); }, keep);
      reporter.advance(1, 0);
    }
  });
  reporter.finish();
}

/// Makes the workspace equal to `wanted`, except for the `untouched` subtrees, which `wanted` must not contain. Nothing
/// is removed from the `incomplete` subtrees. All content is verified before anything is changed.
inline void roll_back(LockedWorkspace& workspace, const Tree& wanted, const Subtrees& untouched,
                      const Subtrees& incomplete, const Contents& contents, const TransferOptions& options) {
  const Session& session = workspace.session();
  workspace.walk(options.stop);
  const auto may_match = [&](const TreeEntry& file) {
    const TreeEntry* then = file.is_unread() ? find_entry(wanted, file.path) : nullptr;
    return then != nullptr && then->size == file.size && then->mtime_ns == file.mtime_ns;
  };
  workspace.hash(may_match, options);
  Tree current = workspace.tracker().tree();
  for (const std::string& path : workspace.tracker().oversized()) {  // as unread files, which match nothing
    current.insert(std::ranges::lower_bound(current, path, PathOrder{}, &TreeEntry::path), {.path = path, .size = 1});
  }
  prune(current, untouched);
  std::erase_if(current, [&](const TreeEntry& entry) {
    return incomplete.hold(entry.path) && find_entry(wanted, entry.path) == nullptr;
  });
  for (TreeEntry& entry : current) entry.mode = workspace.unlocker().current_mode(entry.path, entry.mode);

  const RollBackPlan plan = plan_roll_back(current, wanted, untouched);
  read_files(plan.writes, contents, {}, options);
  workspace.unlocker().relock_only(untouched);
  if (!plan.unlocks.empty()) session.driver().write(plan.unlocks);
  for (const auto& path : plan.removals) session.driver().remove(path, true);
  restore_tree(destination_in(session), plan.writes, contents, options);
}

}  // namespace paddock::detail
