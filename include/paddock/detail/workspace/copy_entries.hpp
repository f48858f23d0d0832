#pragma once

#include <algorithm>
#include <functional>
#include <iterator>
#include <map>
#include <mutex>
#include <span>
#include <string>

#include <paddock/detail/workspace/copy_plan.hpp>
#include <paddock/detail/workspace/credentials/mounted_credentials.hpp>
#include <paddock/detail/workspace/credentials/stubs.hpp>
#include <paddock/detail/workspace/locked_workspace.hpp>
#include <paddock/detail/workspace/tree_writer.hpp>
#include <paddock/detail/workspace/workspace_state.hpp>

namespace paddock::detail {

struct CopiedEntries {
  Tree tree{};  ///< The entries that were written, except ephemeral ones.
  std::map<std::string, std::string> revisions{};
  std::vector<std::string> withheld{};              ///< The credential files that were replaced with stubs.
  std::vector<std::optional<FileStamp>> sources{};  ///< As `ChangeTracker::expect` takes them.
};

/// Returns the sink that stores a file's parts, or null to discard them.
using ContentKeeper = std::function<ObjectSink(const TreeEntry&)>;

/// Returns `tree` with `entries` added or replaced. Missing parent folders are added too.
inline Tree overlay(Tree tree, const Tree& entries) {
  std::map<std::string, TreeEntry, PathOrder> merged;
  for (auto& entry : tree)
    merged.emplace_hint(merged.end(), std::string(entry.path), TreeEntry{})->second = std::move(entry);
  for (const auto& entry : entries) {
    for (auto folder = parent_path(entry.path); folder != "."; folder = parent_path(folder)) {
      TreeEntry& outer = merged[std::string(folder)];
      if (!outer.is_folder()) outer = {.path = std::string(folder), .kind = FileKind::directory, .mode = 0755};
    }
    if (!entry.is_folder()) erase_beneath(merged, entry.path);
    merged[entry.path] = entry;
  }
  tree.clear();
  for (auto& [path, entry] : merged) tree.push_back(std::move(entry));
  return tree;
}

/// Streams exactly the listed size, because a backend may already have announced that. A file that has grown is
/// truncated. If a file of a copied folder has vanished, shrunk or become unreadable, it pads with zeros and returns
/// false.
inline bool stream_source_file(const TreeEntry& file, const CopyPlan::Origin& origin, const ByteSink& sink) {
  if (origin.source == nullptr) return sink(origin.content), true;
  const CopyPlan::HostSource& source = *origin.source;
  std::uint64_t size = file.size;
  bool is_writing = false;
  const ByteSink limited = [&](std::string_view bytes) {
    bytes = bytes.substr(0, size);
    size -= bytes.size();
    is_writing = true;
    sink(bytes);
    is_writing = false;
  };
  if (source.opened == nullptr) {
    const HostFolder folder(source.folder);
    read_file_into(folder, source.top, limited);
    if (size == 0) return true;
    throw SandboxError(
        concat({"'", printable((source.folder / source.top).native()), "' shrank while it was being copied"}));
  }
  try {
    read_file_into(*source.opened, source.inner_path(file.path), limited);
    if (size == 0) return true;
  } catch (const SandboxError&) {
    if (is_writing) throw;
  }
  for (const std::string zeros(std::min<std::uint64_t>(size, part_bytes), '\0'); size > 0;) {
    const auto piece = std::string_view(zeros).substr(0, size);
    size -= piece.size();
    sink(piece);
  }
  return false;
}

/// Writes the items, and returns them with their content's digests. Those that failed stay in the plan.
inline Tree write_items(const Session& session, CopyPlan& plan, const ContentKeeper& keeper,
                        const TransferOptions& options) {
  Tree tree;
  std::vector<CopyPlan::Origin> origins;
  tree.reserve(plan.items.size());
  origins.reserve(plan.items.size());
  for (auto next = plan.items.begin(); next != plan.items.end(); next = plan.items.erase(next)) {
    tree.push_back(std::move(next->second.entry));
    origins.push_back(next->second.origin);
  }
  std::mutex mutex;
  const auto stream = [&](std::size_t index, const ByteSink& sink) {
    TreeEntry& file = tree[index];
    const ObjectSink keep = keeper ? keeper(file) : nullptr;
    PartHasher hasher(keep);
    const bool is_whole = stream_source_file(file, origins[index], [&](std::string_view bytes) {
      hasher.update(bytes);
      sink(bytes);
    });
    hasher.finish(file);
    if (is_whole) return;
    const std::lock_guard lock(mutex);
    plan.items.emplace(file.path, CopyPlan::Item{file, origins[index]});
  };
  write_tree(destination_in(session), tree, stream, Progress::Step::copying, options);
  std::erase_if(tree, [&](const TreeEntry& entry) { return plan.items.contains(entry.path); });
  return tree;
}

/// Writes the plan's files and adds its warnings to the session. Returns the entries that were written. `keeper` may be
/// null.
inline Tree write_copies(const Session& session, CopyPlan& plan, const ContentKeeper& keeper,
                         const TransferOptions& options) {
  const auto skip = [&](const CopyPlan::Item& item) {
    session.driver().remove(item.entry.path, false);
    plan.skipped.push_back({item.host_path(), "it was removed, changed or unreadable during the copy"});
  };
  Tree tree = write_items(session, plan, keeper, options);
  // An editor or a build may have been writing the files that failed, so they are tried once more.
  for (auto next = plan.items.begin(); next != plan.items.end();) {
    TreeEntry& entry = next->second.entry;
    const CopyPlan::HostSource& source = *next->second.origin.source;
    std::optional<FileInfo> now;
    ignoring_errors([&] { now = source.opened->stat(source.inner_path(entry.path)); });
    if (now && now->kind == FileKind::file) {
      now->path = next->first;
      entry = to_tree_entry(*now);
      ++next;
    } else {
      skip(next->second);
      next = plan.items.erase(next);
    }
  }
  if (!plan.items.empty()) {
    std::ranges::move(write_items(session, plan, keeper, {options.stop}), std::back_inserter(tree));
    std::ranges::sort(tree, PathOrder{}, &TreeEntry::path);
  }
  for (const auto& item : plan.items) skip(item.second);

  constexpr std::size_t most_named = 5;
  for (const auto& [path, reason] : std::span(plan.skipped).first(std::min(plan.skipped.size(), most_named))) {
    plan.warnings.push_back(concat({"the copy leaves out '", printable(path), "', since ", reason}));
  }
  if (plan.skipped.size() > most_named) {
    plan.warnings.push_back(
        concat({"the copy leaves out ", std::to_string(plan.skipped.size() - most_named), " more paths"}));
  }
  for (std::string& warning : plan.warnings) add_warning(session, std::move(warning));
  return tree;
}

/// Returns what a cache may keep of an item, as `SourceStamps::of` does.
using SourceFinder = std::function<std::optional<FileStamp>(const CopyPlan::Item&)>;

/// Writes a plan of the workspace's own entries. `source_of` may be null.
inline CopiedEntries copy_planned(const LockedWorkspace& workspace, CopyPlan& plan, const ContentKeeper& keeper,
                                  const TransferOptions& options, const SourceFinder& source_of = {}) {
  const Session& session = workspace.session();
  const Subtrees left_out = workspace.left_out();
  const auto is_left_out = [&](const TreeEntry& entry) { return entry.path == "." || left_out.hold(entry.path); };
  CopiedEntries copied{.revisions = std::move(plan.revisions), .withheld = plan.stubs()};
  for (const auto& item : plan.items) {
    if (source_of && !is_left_out(item.second.entry)) copied.sources.push_back(source_of(item.second));
  }
  const auto keep_unless_left_out = [&](const TreeEntry& file) { return is_left_out(file) ? nullptr : keeper(file); };
  // Under a mounted root, the files written here must not be mistaken for the user's credential files.
  const auto write = [&] { copied.tree = write_copies(session, plan, keep_unless_left_out, options); };
  root_mount(session.manifest()) != nullptr && !plan.items.empty() ? change_as_agent(session, write) : write();
  keep_stubs_out_of_commits(session, copied.withheld);
  warn_of_withheld(session, copied.withheld);
  std::erase_if(copied.tree, is_left_out);
  if (copied.sources.size() != copied.tree.size()) copied.sources.clear();  // some files could not be copied
  return copied;
}

/// Writes checked entries into the workspace, in one pass that also gives their content to `baseline`. All host folders
/// are listed, and all repositories fetched, before anything is written.
inline CopiedEntries copy_entries(const LockedWorkspace& workspace, std::span<const Entry> entries,
                                  ObjectWriter& baseline, const TransferOptions& options) {
  const Session& session = workspace.session();
  CopyPlan plan(session, options.stop);
  for (const auto& entry : entries) plan.add(entry);
  const auto keeper = [&](const TreeEntry& file) {
    return !session.driver().identity().host_path || belongs_in_baseline(file) ? baseline.sink() : nullptr;
  };
  return copy_planned(workspace, plan, keeper, options);
}

}  // namespace paddock::detail
