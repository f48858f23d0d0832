#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <string>

#include <paddock/detail/workspace/credentials/credential_finder.hpp>
#include <paddock/detail/workspace/credentials/credential_search.hpp>
#include <paddock/detail/workspace/git/agent_commits.hpp>
#include <paddock/detail/workspace/merge/comparison.hpp>
#include <paddock/detail/workspace/merge/host_writer.hpp>
#include <paddock/detail/workspace/merge/merge_plan.hpp>
#include <paddock/detail/workspace/merge/state_merge.hpp>
#include <paddock/sandbox/manifest_spec.hpp>

namespace paddock::detail {

/// What WriteBack takes from a workspace.
struct WriteBackSource {
  const Comparison& comparison;
  const WorkspaceFiles& git_folders;
  Subtrees added{};        ///< Subtrees that came from no entry of the manifest.
  std::string snapshot{};  ///< The id of the later tree, if it is a snapshot.
  std::filesystem::path scratch{};
};

/// The entry of `applied` that records a difference.
inline TreeEntry applied_entry(const std::string& path, const TreeEntry* entry) {
  TreeEntry applied = entry != nullptr ? *entry : TreeEntry{.kind = FileKind::other};
  applied.path = path;
  return applied;
}

/// Stops `apply` and `undo` from overwriting the host's credential files. It checks the host's current state, so it
/// also protects files created after the copy.
class CredentialGuard {
 public:
  CredentialGuard(const ManifestSpec& manifest, std::stop_token stop) : manifest_(manifest), stop_(std::move(stop)) {}

  /// Gives the change to the plan, unless it would replace a credential file.
  void add(MergePlan& plan, const WantedChange& change) {
    if (!protects(change)) return plan.add(change);
    plan.kept.push_back({change.path, LeftOut::Reason::kept, "on the host it is a credential file, which is withheld"});
  }

 private:
  /// A file whose content the sandbox has seen is not protected, because an earlier `apply` wrote it for the agent.
  bool protects(const WantedChange& change) {
    const auto& [folder, path] = change.place;
    if (!searches_.contains(folder))
      searches_.try_emplace(folder, real_path_or_empty(folder->handle().proc_path()), stop_);
    CredentialFinder& search = searches_.at(folder);
    if (search.name_of(path) == CredentialName::none || is_revealed(manifest_, change.path)) return false;
    const auto names_it = [&](const Entry& entry) { return entry.path == change.path; };
    if (std::ranges::any_of(manifest_.entries, names_it)) return false;
    try {
      const auto info = folder->stat(path);
      if (!info || std::ranges::count(search.withheld_for(*info), path) == 0) return false;
      const TreeEntry host = read_host_entry(change.place, *info, {});
      return !same_content(&host, change.base) && !same_content(&host, change.target) &&
             !same_content(&host, change.original.value_or(nullptr));
    } catch (const SandboxError&) {
      return false;  // the plan fails on it too, and reports a conflict
    }
  }

  const ManifestSpec& manifest_;
  std::stop_token stop_;
  std::map<const HostFolder*, CredentialFinder> searches_;
};

/// The steps that `apply` and `undo` share: recovering the log and executing a plan.
class HostUpdate {
 public:
  template <class Options>
  HostUpdate(const ManifestSpec& manifest, Tree& applied, const Options& options)
      : places(manifest),
        log(options.record, options.dry_run ? ApplyLog::Access::read : ApplyLog::Access::write, options.stop),
        applied_(applied),
        dry_run_(options.dry_run),
        skip_conflicts_(options.skip_conflicts),
        stop_(options.stop) {
    log.seed(applied);
    if (log.pending.empty()) return;
    recover_pending_edits(log, places, dry_run_);
    log.save();
  }

  HostPlaces places;
  ApplyLog log;
  ApplyReport report;

  /// Throws ConflictError, unless the options say to go on.
  void check(MergePlan& plan) {
    report.conflicts = std::move(plan.conflicts);
    report.left_out.insert(report.left_out.end(), plan.kept.begin(), plan.kept.end());
    if (!report.conflicts.empty() && !skip_conflicts_ && !dry_run_) refuse_conflicts(report.conflicts);
  }

  void write(MergePlan& plan, const Contents& contents) {
    for (auto next = plan.edits.begin(); next != plan.edits.end();) {
      const PlannedEdit& edit = next++->second;
      const Difference done{entry_of(edit.before), entry_of(edit.after)};
      const bool has_content = next != plan.edits.end() && is_within(next->first, edit.path);
      const bool is_only_folder = done.entry().is_folder() && (!edit.before || !edit.after);
      if (edit.is_implied || (is_only_folder && has_content)) continue;
      report.written.push_back(done.change());
      report.written.back().path = edit.path;
      if (edit.merged) (edit.has_markers ? report.marked : report.merged).push_back(edit.path);
    }
    if (dry_run_ || plan.edits.empty()) return;
    try {
      HostWriter(plan, log, contents, stop_).write();
    } catch (...) {
      ignoring_errors([&] {
        recover_pending_edits(log, places, false);
        log.save();
      });
      throw;
    }
  }

  ApplyReport finish() {
    log.phase = ApplyLog::Phase::idle;
    drop_empty_operation();
    log.save();
    report.undoable = log.operations.size();
    if (dry_run_) return std::move(report);
    applied_.clear();
    for (const auto& [path, state] : log.applied) applied_.push_back(applied_entry(path, entry_of(state)));
    return std::move(report);
  }

  void drop_empty_operation() {
    auto& all = log.operations;
    if (!all.empty() && all.back().edits.empty() && all.back().branches.empty()) all.pop_back();
  }

  /// What the log says of a mounted folder is out of date once commands have changed the folder again.
  void forget_older_mounts(const std::string& snapshot) {
    if (log.mounted_snapshot.empty() || log.mounted_snapshot == snapshot) return;
    log.applied.clear();
    log.origins.clear();
    log.operations.clear();
    log.mounted_snapshot.clear();
    log.phase = ApplyLog::Phase::idle;
  }

 private:
  Tree& applied_;
  bool dry_run_;
  bool skip_conflicts_;
  std::stop_token stop_;
};

/// Merges a workspace's changes into the host folders and files of a checked manifest, and delivers its commits.
///
/// `applied` lists what earlier calls wrote, as in WorkspaceNotes. It is read only if the log is new, and is updated.
class WriteBack {
 public:
  WriteBack(const WriteBackSource& source, const ManifestSpec& manifest, Tree& applied, const ApplyOptions& options)
      : source_(source),
        comparison_(source.comparison),
        manifest_(manifest),
        options_(options),
        update_(manifest, applied, options),
        rebaser_(update_.log, update_.log.contents_before(comparison_.contents())),
        contents_(rebaser_.contents()),
        plan_(contents_, MergePlan::Modes::from_sandbox, options.mark_conflicts ? Overlaps::mark : Overlaps::fail),
        guard_(manifest, options.stop) {}

  ApplyReport run() {
    ApplyLog& log = update_.log;
    ApplyReport& report = update_.report;
    if (root_mount(manifest_) != nullptr) update_.forget_older_mounts(source_.snapshot);
    report.left_out = comparison_.left_out();
    for (const LeftOut& left : report.left_out) {
      if (left.reason == LeftOut::Reason::ignored) report.ignored.push_back(left.path);
    }
    report.credentials = find_credentials(comparison_, manifest_, options_.stop);
    const auto all = candidates();
    for (const auto& [path, difference] : all) plan(path, difference);
    plan_.finish();
    update_.check(plan_);

    // The edits of an interrupted call join this operation, so that one `undo` reverts both.
    const bool is_resumed = log.phase == ApplyLog::Phase::applying;
    if (!is_resumed) update_.drop_empty_operation();
    if (!is_resumed) log.operations.emplace_back();
    log.operations.back().name = options_.name;
    log.phase = ApplyLog::Phase::applying;
    for (const std::string& path : plan_.satisfied) {
      note(report.already_there, path, all.at(path));
      const PathState target = state_of(rebaser_.note_origin(path));
      log.keep(log.applied[path] = target, contents_);
    }
    for (const auto& edit : plan_.edits) rebaser_.note_origin(edit.first);
    update_.write(plan_, contents_);

    ChangeSummary commits =
        deliver_commits(source_.git_folders, comparison_.in_before(), manifest_,
                        {options_.name, options_.dry_run, comparison_.folder(), source_.scratch, options_.stop});
    std::ranges::copy_if(commits.branches, std::back_inserter(log.operations.back().branches),
                         [&](const Branch& branch) { return is_resumed || !branch.already_there; });
    report.branches = std::move(commits.branches);
    std::ranges::move(commits.left_out, std::back_inserter(report.left_out));
    return update_.finish();
  }

 private:
  /// The differences, and what was applied earlier but has since gone back to the baseline.
  [[nodiscard]] std::map<std::string, Difference, PathOrder> candidates() const {
    std::map<std::string, Difference, PathOrder> all;
    for (const auto& difference : comparison_.differences()) all.emplace(difference.path(), difference);
    for (const auto& [path, state] : update_.log.applied) {
      const Difference difference = comparison_.at(path);
      if (comparison_.covers(path) && same_content(difference.before, difference.after)) all.emplace(path, difference);
    }
    return all;
  }

  void note(std::vector<Change>& list, const std::string& path, const Difference& difference) const {
    const bool differs = std::ranges::binary_search(comparison_.differences(), path, PathOrder{}, &Difference::path);
    if (differs && comparison_.is_listed(difference)) list.push_back(difference.change());
  }

  [[nodiscard]] std::optional<HostPlace> place_of(const std::string& path, const TreeEntry* entry) {
    return source_.added.hold(path) ? std::nullopt : update_.places.find(path, entry);
  }

  void plan(const std::string& path, const Difference& difference) {
    throw_if_stopped(options_.stop);
    const bool was_applied = update_.log.applied.contains(path);
    // A mounted folder already has every change, unless `undo` has reverted it.
    if (update_.places.is_mounted(path) && (!was_applied || update_.log.mounted_snapshot.empty())) {
      return note(update_.report.already_there, path, difference);
    }
    const auto move = comparison_.moves().find(path);
    const std::string moved_to = move == comparison_.moves().end() ? "" : move->second;
    const auto place = place_of(path, difference.after);
    if (!place || (!moved_to.empty() && !place_of(moved_to, comparison_.in_after().find(moved_to)))) {
      return note(update_.report.unplaced, path, difference);
    }
    const auto loses_credential = [&](const CredentialInFile& file) { return file.overwritten && file.path == path; };
    if (std::ranges::any_of(update_.report.credentials, loses_credential)) {
      return plan_.conflicts.push_back(
          {path, concat({"the agent wrote ", mask_mark, " in the place of a credential"})});
    }
    const ChangeRebaser::Versions& versions = rebaser_.rebase(path, difference);
    guard_.add(plan_, {path, *place, versions.base, versions.target, versions.origin, moved_to});
  }

  const WriteBackSource& source_;
  const Comparison& comparison_;
  const ManifestSpec& manifest_;
  const ApplyOptions& options_;
  HostUpdate update_;
  ChangeRebaser rebaser_;
  Contents contents_;
  MergePlan plan_;
  CredentialGuard guard_;
};

/// The comparison's changes, and the files that went back to the baseline after they were applied. `record` may be
/// empty.
inline std::vector<Change> with_reverted_changes(const Comparison& comparison, const std::filesystem::path& record,
                                                 const std::string& name = {}) {
  std::vector<Change> changes = comparison.changes();
  const ApplyLog log(record, ApplyLog::Access::read, {});
  // What a relative has applied was never in this workspace.
  if (!log.operations.empty() && !log.operations.back().belongs_to(name)) return changes;
  for (const auto& [path, applied] : log.applied) {
    const TreeEntry* now = comparison.in_after().find(path);
    const Difference difference{entry_of(applied), now};
    const PathState* origin = log.origin_of(path);
    if (origin != nullptr && same_content(entry_of(*origin), entry_of(applied))) continue;
    if (!log.mounted_snapshot.empty() || same_content(difference.before, now) || difference.entry().is_folder() ||
        !comparison.covers(path) || !same_content(comparison.in_before().find(path), now)) {
      continue;
    }
    changes.push_back(difference.change());
    changes.back().path = relative_path(path, comparison.folder());
  }
  std::ranges::sort(changes, PathOrder{}, &Change::path);
  return changes;
}

/// Enters the changes of a mounted folder in the log, as if `apply` had written them.
inline void log_mounted_changes(HostUpdate& update, const Comparison& mounted, const std::string& snapshot,
                                const std::string& name) {
  update.forget_older_mounts(snapshot);
  ApplyLog& log = update.log;
  if (!log.mounted_snapshot.empty()) return;
  log.mounted_snapshot = snapshot;
  log.operations.push_back({.name = name});
  auto& edits = log.operations.back().edits;
  GitIgnores at_start(mounted.in_before(), mounted.contents());
  GitIgnores at_end(mounted.in_after(), mounted.contents());
  for (const Difference& difference : mounted.differences()) {
    const std::string& path = difference.path();
    const PathState before = state_of(difference.before);
    const PathState after = state_of(difference.after);
    edits.emplace(path, HostEdit{path, before, after, before, after});
    // A fork's `apply` merges against these, and leaves ignored files alone.
    GitIgnores& rules = before ? at_start : at_end;
    if (!rules.ignored_part(path, difference.entry().is_folder()).empty() && !rules.tracked(path)) continue;
    log.keep(log.applied[path] = after, mounted.contents());
    log.set_origin(path, before, mounted.contents());
  }
  zip_trees(mounted.before(), mounted.after(), [&](const TreeEntry* a, const TreeEntry* b) {
    if (a == nullptr || b == nullptr || !a->is_folder() || !b->is_folder() || a->mode == b->mode) return;
    if (mounted.covers(a->path)) edits.emplace(a->path, HostEdit{a->path, *a, *b, *a, *b});
  });
}

/// Later builds and tests often rewrite ignored files. Such files are left unchanged and are not conflicts.
inline void keep_ignored_conflicts(MergePlan& plan, const Comparison& mounted) {
  GitIgnores rules(mounted.in_before(), mounted.contents());
  std::erase_if(plan.conflicts, [&](const Conflict& conflict) {
    if (!rules.ignores(conflict.path)) return false;
    plan.kept.push_back({conflict.path, LeftOut::Reason::kept, conflict.reason});
    return true;
  });
}

/// Counts the operations that an `undo` with this name may take back.
inline std::size_t count_undoable(const ApplyLog& log, const std::string& name) {
  return static_cast<std::size_t>(std::ranges::count_if(
      log.operations, [&](const ApplyLog::Operation& operation) { return operation.belongs_to(name); }));
}

/// Reverts the last WriteBack in the log. `mounted`, which may be null, holds the changes made in a mounted root,
/// including ignored ones. They count as the first WriteBack.
inline ApplyReport undo_write_back(const WriteBackSource* mounted, const ManifestSpec& manifest, Tree& applied,
                                   const UndoOptions& options) {
  HostUpdate update(manifest, applied, options);
  ApplyLog& log = update.log;
  if (mounted != nullptr) log_mounted_changes(update, mounted->comparison, mounted->snapshot, options.name);
  const auto finish = [&] {
    ApplyReport report = update.finish();
    report.undoable = count_undoable(log, options.name);
    return report;
  };
  if (count_undoable(log, options.name) == 0) return finish();
  if (const ApplyLog::Operation& last = log.operations.back(); !last.belongs_to(options.name)) {
    throw UserError(concat({"the changes of ", printable(last.name), " were applied after those of ",
                            printable(options.name), ", so undo them first"}));
  }
  const auto edits = log.operations.back().edits;
  const Contents contents = log.contents_before(mounted != nullptr ? mounted->comparison.contents() : nullptr);
  MergePlan plan(contents, MergePlan::Modes::exact);
  CredentialGuard guard(manifest, options.stop);
  for (const auto& [path, edit] : edits) {
    throw_if_stopped(options.stop);
    if (const auto place = update.places.find(path, entry_of(edit.before))) {
      guard.add(plan, {path, *place, entry_of(edit.after), entry_of(edit.before)});
    }
  }
  plan.finish();
  if (mounted != nullptr) keep_ignored_conflicts(plan, mounted->comparison);
  update.check(plan);

  log.phase = ApplyLog::Phase::undoing;
  std::set<std::string_view> refused;
  for (const Conflict& conflict : update.report.conflicts) refused.insert(conflict.path);
  for (const auto& [path, edit] : edits) {
    if (const auto planned = plan.edits.find(path); planned != plan.edits.end()) {
      planned->second.next_base = edit.base;
    } else if (!refused.contains(path)) {
      log.applied[path] = edit.base;
      log.note_undone(path);
    }
  }
  update.write(plan, contents);
  if (options.dry_run)
    std::erase_if(log.operations.back().edits, [&](auto& edit) { return plan.edits.contains(edit.first); });
  for (const Branch& branch : std::exchange(log.operations.back().branches, {})) {
    if (withdraw_branch(branch, manifest, options.dry_run, options.stop)) update.report.branches.push_back(branch);
  }
  return finish();
}

}  // namespace paddock::detail
