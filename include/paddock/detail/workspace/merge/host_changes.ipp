#pragma once

#include <paddock/detail/workspace/merge/host_changes.hpp>

#include <paddock/detail/workspace/copy_entries.hpp>
#include <paddock/detail/workspace/copy_plan.hpp>
#include <paddock/detail/workspace/credentials/mounted_credentials.hpp>
#include <paddock/detail/workspace/credentials/stubs.hpp>
#include <paddock/detail/workspace/git/agent_commits.hpp>
#include <paddock/detail/workspace/git/mounted_git.hpp>
#include <paddock/detail/workspace/merge/host_writer.hpp>
#include <paddock/detail/workspace/merge/state_merge.hpp>
#include <paddock/detail/workspace/roll_back.hpp>
#include <paddock/detail/workspace/snapshot_reader.hpp>
#include <paddock/detail/workspace/workspace_state.hpp>

namespace paddock::detail {

using PathStates = std::map<std::string, PathState, PathOrder>;

PADDOCK_INLINE std::string HostChanges::describe() const {
  const auto list = [](const std::vector<std::string>& paths) {
    constexpr std::size_t most_listed = 50;
    std::string text;
    for (const auto& path : std::span(paths).first(std::min(paths.size(), most_listed))) {
      text += concat({"\n- ", printable(to_utf8(path))});
    }
    return paths.size() > most_listed ? concat({text, "\n- and ", std::to_string(paths.size() - most_listed), " more"})
                                      : text;
  };
  std::string text;
  if (!taken.empty()) {
    text +=
        "\nThe user added, changed or removed these files. The workspace has those edits now, so read a file again "
        "before you change it:" +
        list(taken);
  }
  if (!conflicts.empty()) {
    text +=
        "\nThe user's edits to these files overlap yours, and are not in the workspace. Your changes to them cannot "
        "be applied as they are, so say that in your answer:" +
        list(conflicts);
  }
  if (ignored > 0) text += concat({"\n", std::to_string(ignored), " files that git ignores have changed too."});
  if (history_renewed)
    text += "\nThe user's repository has moved on, and the workspace's now has the same HEAD and branches.";
  return text.empty() ? text : concat({"[From the harness, not the user. While you were stopped:", text, "]"});
}

/// Returns `tree` with each of `states` applied. A folder is not removed while it has content.
inline Tree with_states(Tree tree, const PathStates& states) {
  Tree kept;
  for (TreeEntry& entry : std::views::reverse(tree)) {
    const auto state = states.find(entry.path);
    const bool has_content = !kept.empty() && is_within(kept.back().path, entry.path);
    if (state == states.end() || state->second || has_content) kept.push_back(std::move(entry));
  }
  std::ranges::reverse(kept);
  Tree changed;
  for (const auto& [path, state] : states) {
    if (state) changed.emplace_back(*state).path = path;
  }
  return overlay(std::move(kept), changed);
}

/// Adds a path to the changes that the model is told about, or counts it as ignored.
inline void note_taken(HostChanges& changes, GitIgnores& rules, const std::string& path, bool is_folder) {
  if (is_folder) return;
  if (!rules.ignores(path)) return changes.taken.push_back(path);
  ++changes.ignored;
}

/// One call of `merge_host_changes`.
class HostMerge {
 public:
  HostMerge(const Session& session, const std::filesystem::path& record, std::chrono::system_clock::time_point copied,
            const TransferOptions& options)
      : options_(options),
        trusted_before_ns_(std::chrono::nanoseconds((copied - coarsest_tick).time_since_epoch()).count()),
        workspace_(session),
        places_(session.manifest()),
        log_(exists(workspace_.apply_record(record)) ? workspace_.apply_record(record) : "", ApplyLog::Access::write,
             options.stop),
        notes_(workspace_.notes()),
        baseline_(workspace_.baseline()),
        writer_(workspace_.baseline_objects()),
        contents_(log_.contents_before(workspace_.baseline_contents())),
        rules_(baseline_, contents_) {
    recover_pending_edits(log_, places_, false);
    log_.seed(notes_.applied);
  }

  HostChanges run() {
    HostChanges changes = merge(changed_on_host());
    add_stubs();
    return changes;
  }

 private:
  static constexpr std::chrono::milliseconds coarsest_tick{2025};  // of a file system's clock

  HostChanges merge(PathStates on_host) {
    if (on_host.empty()) return {};
    workspace_.walk(options_.stop);
    workspace_.capture([&](const TreeEntry& file) { return on_host.contains(file.path); }, writer_, options_);
    writer_.flush();
    current_ = workspace_.tracker().tree();

    const Subtrees unreadable = workspace_.tracker().unreadable();
    const PathStates users_own = without_applied_changes(on_host);
    PathStates wanted;
    for (const auto& [path, state] : on_host) {
      const auto merged = unreadable.hold(path) ? std::nullopt : merge_path(path, state, users_own);
      if (merged) wanted.emplace(path, *merged);
    }
    writer_.flush();
    write(wanted);

    std::erase_if(on_host, [&](const auto& entry) {
      const auto& [path, state] = entry;
      const bool is_folder = state ? state->is_folder() : base_of(path) != nullptr && base_of(path)->is_folder();
      const auto merged = wanted.find(path);
      if (merged == wanted.end()) {
        if (!rules_.ignores(path)) changes_.conflicts.push_back(path);
      } else if (differ_to_git(entry_of(merged->second), find_entry(current_, path))) {
        note_taken(changes_, rules_, path, is_folder);
      }
      return merged == wanted.end();
    });
    for (auto& [path, state] : on_host) state = note_merged(path, state, users_own);
    std::erase_if(notes_.applied, [&](const TreeEntry& entry) { return on_host.contains(entry.path); });
    log_.save();
    notes_.baseline = LockedWorkspace::store_baseline(with_states(baseline_, on_host), writer_);
    workspace_.save(notes_);
    changes_.baseline_moved = !on_host.empty();
    return std::move(changes_);
  }

  /// Returns the host's files as they would be if nothing had been applied: the baseline, with the user's edits. It has
  /// no entry where an edit overlaps what was applied.
  PathStates without_applied_changes(const PathStates& on_host) {
    PathStates states;
    for (const auto& [path, state] : on_host) {
      const PathState* origin = log_.origin_of(path);
      if (origin == nullptr) continue;
      auto own = merge_states(base_of(path), entry_of(*origin), entry_of(state), contents_, writer_.sink());
      if (!own) continue;
      if (*own && !ignoring_errors([&] { add_missing_parts(writer_, **own, contents_); })) continue;
      states.emplace(path, *std::move(own));
    }
    writer_.flush();
    return states;
  }

  /// Whether the version that was applied last is a relative's, whose baseline has other edits of the user's.
  [[nodiscard]] bool has_other_origin(const std::string& path) const {
    const PathState* origin = log_.origin_of(path);
    return origin != nullptr && differ_to_git(entry_of(*origin), find_entry(baseline_, path));
  }

  std::optional<PathState> merge_path(const std::string& path, const PathState& host, const PathStates& users_own) {
    const TreeEntry* ours = find_entry(current_, path);
    if (!has_other_origin(path)) return merge_states(base_of(path), ours, entry_of(host), contents_, writer_.sink());
    const auto own = users_own.find(path);
    if (own == users_own.end()) return std::nullopt;
    return merge_states(find_entry(baseline_, path), ours, entry_of(own->second), contents_, writer_.sink());
  }

  /// Updates the log for a path whose edits the workspace has taken, and returns the path's new baseline. What was
  /// applied stays out of the baseline, so that a fork's `apply` can still take it back.
  PathState note_merged(const std::string& path, const PathState& host, const PathStates& users_own) {
    const auto own = users_own.find(path);
    if (own == users_own.end() || !differ_to_git(entry_of(own->second), entry_of(host))) {
      log_.applied.erase(path);
      log_.origins.erase(path);
      return host;
    }
    log_.keep(log_.applied[path] = host, contents_);
    log_.set_origin(path, own->second, contents_);
    return own->second;
  }

  /// Creates stubs for credential files that are new on the host. A file that the agent has at the same path is kept.
  void add_stubs() {
    const Session& session = workspace_.session();
    std::erase_if(new_credentials_, [&](const std::string& path) { return !add_stub(session, path); });
    if (new_credentials_.empty()) return;
    notes_.add_withheld(new_credentials_);
    workspace_.save(notes_);
    keep_stubs_out_of_commits(session, new_credentials_);
    warn_of_withheld(session, new_credentials_);
  }

  [[nodiscard]] const TreeEntry* base_of(const std::string& path) const {
    const auto applied = log_.applied.find(path);
    return applied != log_.applied.end() ? entry_of(applied->second) : find_entry(baseline_, path);
  }

  /// Whether the host's file need not be read. An edit can keep a file's size and mtime, but not its ctime.
  [[nodiscard]] bool seems_same(const CopyPlan::Item& host, const TreeEntry* base) const {
    const TreeEntry& seen = host.entry;
    return base != nullptr && seen.is_file() && base->is_file() && seen.size == base->size &&
           seen.mtime_ns == base->mtime_ns && seen.mode == base->mode &&
           host.origin.stamp.ctime_ns < trusted_before_ns_;
  }

  /// Returns the host's state at each path that differs from the merge base, and stores the content of those files.
  PathStates changed_on_host() {
    const Session& session = workspace_.session();
    Subtrees unseen = workspace_.left_out().add(notes_.reserved).add(notes_.added);
    CopyPlan listing(session, options_.stop, CopyPlan::GitFolders::left_out);
    for (const Entry& entry : session.manifest().entries) {
      if (!holds_alternative<source::LocalDir>(entry.source) && !holds_alternative<source::LocalFile>(entry.source))
        continue;
      try {
        listing.add(entry);
      } catch (const SandboxError&) {
        unseen.add(entry.path);  // the run may have moved to another machine
      }
    }
    std::ranges::copy_if(listing.stubs(), std::back_inserter(new_credentials_),
                         [&](const std::string& path) { return !unseen.hold(path) && base_of(path) == nullptr; });
    for (const std::string& path : listing.stubs()) unseen.add(path);
    std::set<std::string_view, PathOrder> paths;
    auto in_baseline = baseline_.cbegin();
    for (const auto& [path, item] : listing.items) {
      for (; in_baseline != baseline_.cend() && PathOrder{}(in_baseline->path, path); ++in_baseline) {
        paths.insert(paths.end(), in_baseline->path);
      }
      const TreeEntry* base = in_baseline != baseline_.cend() && in_baseline->path == path ? &*in_baseline++ : nullptr;
      if (!seems_same(item, base) || has_other_origin(path)) paths.insert(paths.end(), path);
    }
    for (; in_baseline != baseline_.cend(); ++in_baseline) paths.insert(paths.end(), in_baseline->path);
    for (const auto& entry : log_.applied) paths.insert(entry.first);

    PathStates changed;
    for (const std::string_view view : paths) {
      throw_if_stopped(options_.stop);
      const std::string path(view);
      const auto listed = listing.items.find(path);
      const TreeEntry* seen = listed == listing.items.end() ? nullptr : &listed->second.entry;
      const TreeEntry* base = base_of(path);
      const bool is_same = seen != nullptr && seems_same(listed->second, base);
      const bool lacks_edits = has_other_origin(path);
      if ((is_same && !lacks_edits) || unseen.hold(path) || is_in_git_folder(path)) continue;
      ignoring_errors([&] {
        const auto place = places_.find(path, seen);
        if (!place) return;
        const auto outer = changed.find(parent_path(path));
        const bool lost_its_folder = outer != changed.end() && !(outer->second && outer->second->is_folder());
        const auto info = lost_its_folder ? std::nullopt : place->folder->stat(place->path);
        if (info.has_value() != (seen != nullptr)) return;  // it is excluded or unreadable, not removed
        PathState now = info ? PathState(read_host_entry(*place, *info, writer_.sink())) : std::nullopt;
        if (now) now->path = path;
        if (lacks_edits || differ_to_git(entry_of(now), base)) changed.emplace(path, std::move(now));
      });
    }
    return changed;
  }

  /// Returns a time before the agent's first edit. Build outputs from the host must look older than the edits, or the
  /// next build would not see them.
  [[nodiscard]] std::int64_t time_before_edits() {
    std::int64_t earliest = INT64_MAX;
    zip_trees(baseline_, current_, [&](const TreeEntry* before, const TreeEntry* now) {
      if (now == nullptr || !now->is_file() || (before != nullptr && before->mtime_ns == now->mtime_ns)) return;
      if (!is_in_git_folder(now->path) && !rules_.ignores(now->path)) earliest = std::min(earliest, now->mtime_ns - 1);
    });
    return earliest;
  }

  /// Writes `wanted` to the workspace. A path is dropped from `wanted` if the workspace's own files block it.
  void write(PathStates& wanted) {
    SessionDriver& driver = workspace_.session().driver();
    std::set<std::string> removed;
    std::set<std::string> blocked;
    for (const auto& entry : std::views::reverse(wanted)) {
      const TreeEntry* now = find_entry(current_, entry.first);
      if (now == nullptr || (entry.second && entry.second->is_folder() == now->is_folder())) continue;
      const bool is_gone = ignoring_errors([&] { driver.remove(entry.first, false); });
      if (is_gone || entry.second || !now->is_folder()) (is_gone ? removed : blocked).insert(entry.first);
    }
    std::erase_if(wanted, [&](const auto& entry) {
      for (auto folder = parent_path(entry.first); entry.second && folder != "."; folder = parent_path(folder)) {
        const TreeEntry* outer = find_entry(current_, folder);
        if (outer != nullptr && !outer->is_folder() && !removed.contains(outer->path)) return true;
      }
      return blocked.contains(entry.first);
    });

    const std::int64_t before_edits = time_before_edits();
    std::vector<NewEntry> entries;
    for (const auto& [path, state] : wanted) {
      if (!state || !differ_to_git(&*state, find_entry(current_, path))) continue;
      NewEntry& made = entries.emplace_back(NewEntry{.path = path, .mode = state->mode, .size = state->size});
      if (state->is_file()) {
        if (rules_.ignores(path)) made.mtime_ns = std::min(state->mtime_ns, before_edits);
        made.content = [this, file = &*state](const ByteSink& sink) { stream_file(*file, contents_, sink); };
      } else {
        made.kind = state->is_folder() ? NewEntry::Kind::directory : NewEntry::Kind::symlink;
        made.target = state->target;
      }
    }
    if (!entries.empty()) driver.write(entries);
  }

  const TransferOptions& options_;
  std::int64_t trusted_before_ns_;
  LockedWorkspace workspace_;
  HostPlaces places_;
  ApplyLog log_;
  WorkspaceNotes notes_;
  Tree baseline_;
  Tree current_;
  ObjectWriter writer_;
  Contents contents_;
  GitIgnores rules_;
  HostChanges changes_;
  std::vector<std::string> new_credentials_;
};

PADDOCK_INLINE HostChanges merge_host_changes(const Session& session, const std::filesystem::path& record,
                                              std::chrono::system_clock::time_point copied,
                                              const TransferOptions& options) {
  return HostMerge(session, record, copied, options).run();
}

PADDOCK_INLINE HostChanges note_host_changes(const Session& session, const Snapshots& snapshots, std::string_view last,
                                             bool was_cut_off, const TransferOptions& options) {
  const Snapshot now = snapshots.take(session, options);
  LockedWorkspace workspace(session);
  const SnapshotReader reader(repository_in(snapshots), options.stop);
  const Comparison edits = reader.compare(last, now.id, {.include_ignored = true, .finds_moves = false});
  if (was_cut_off) {
    if (const auto changed = edits.changes(); !changed.empty()) {
      const std::string more =
          changed.size() == 1 ? "" : concat({" and ", std::to_string(changed.size() - 1), " more"});
      add_warning(session,
                  concat({"'", printable(changed.front().path), "'", more, " changed after a command was cut off. ",
                          "That counts as the command's work, so an undo would take it back, even if it was yours"}));
    }
    return {};
  }
  ObjectStore& own = workspace.baseline_objects();
  const Contents contents = [&](const Digest& part) { return own.has(part) ? own.get(part) : reader.contents(part); };
  const PartialTree baseline{
      .source = std::make_unique<StoredTree>(workspace.notes().baseline, workspace.baseline_contents())};
  GitIgnores rules(baseline, contents);
  ObjectWriter writer(own);
  HostChanges changes;
  PathStates states;
  for (const Difference& edit : edits.differences()) {
    note_taken(changes, rules, edit.path(), edit.entry().is_folder());
    auto merged = merge_states(edit.before, baseline.source->find(edit.path()), edit.after, contents, writer.sink());
    // If the user has edited the agent's lines, the whole file counts as the user's, so that `undo` does not revert it.
    if (!merged) merged = state_of(edit.after);
    if (*merged) add_missing_parts(writer, **merged, contents);
    states.emplace(edit.path(), *merged);
  }
  // The user's new repositories are part of the baseline too, so that no crash makes them look like the agent's.
  for (const TreeEntry& entry : edits.after()) {
    if (base_name(entry.path) == ".git" && find_entry(edits.before(), entry.path) == nullptr) {
      states.emplace(entry.path, TreeEntry{.kind = FileKind::directory, .mode = 0755});
    }
  }
  if (states.empty()) return changes;
  WorkspaceNotes notes = workspace.notes();
  notes.baseline = LockedWorkspace::store_baseline(with_states(workspace.baseline(), states), writer);
  workspace.save(std::move(notes));
  changes.baseline_moved = true;
  return changes;
}

/// The credential files that the copied and mounted host folders have now.
inline std::set<std::string, PathOrder> credentials_on_host(const Session& session, const std::stop_token& stop) {
  CopyPlan listing(session, stop, CopyPlan::GitFolders::left_out);
  for (const Entry& entry : session.manifest().entries) {
    const auto* dir = std::get_if<source::LocalDir>(&entry.source);
    if (dir != nullptr && host::is_folder(dir->host)) listing.add(entry);
  }
  for (std::string& path : withheld_in_mounts(session)) listing.withheld.insert(std::move(path));
  return std::move(listing.withheld);
}

PADDOCK_INLINE bool renew_git_folders(const Session& session, const std::string& name,
                                      const std::filesystem::path& record, const TransferOptions& options) {
  LockedWorkspace workspace(session);
  workspace.walk(options.stop);
  Tree tree = workspace.tracker().tree();
  if (const Tree mounted = list_mounted_git_folders(session); !mounted.empty())
    tree = overlay(std::move(tree), mounted);
  bool renewed = false;
  const DeliveryOptions delivery{
      .name = name, .dry_run = true, .scratch = workspace.private_folder(), .stop = options.stop};
  for (const auto& stale :
       stale_git_folders(WorkspaceFiles::live(tree, session.driver()), session.manifest(), delivery)) {
    CopyPlan plan(session, options.stop);
    plan.withheld = credentials_on_host(session, options.stop);
    for (const Entry& entry : session.manifest().entries) {
      if (is_within(stale.project, entry.path)) plan.use_exclusions(entry);
    }
    if (!plan.add_git_folder(stale.project, stale.host)) continue;
    // The new folder could not give the host those commits again, so `undo` must leave their branches.
    if (const auto kept = workspace.apply_record(record); exists(kept)) {
      ApplyLog log(kept, ApplyLog::Access::write, options.stop);
      for (auto& operation : log.operations) {
        std::erase_if(operation.branches, [&](const Branch& branch) { return branch.repository == stale.project; });
      }
      log.save();
    }
    const std::string folder = join_path(stale.project, ".git");
    for (const TreeEntry& entry : tree) {
      if (parent_path(entry.path) == folder) session.driver().remove(entry.path, true);
    }
    write_copies(session, plan, {}, options);
    std::vector<std::string> stubs = withheld_in_mounts(session);
    stubs.insert(stubs.end(), workspace.notes().withheld.begin(), workspace.notes().withheld.end());
    keep_stubs_out_of_commits(session, stubs);
    renewed = true;
  }
  return renewed;
}

PADDOCK_INLINE Snapshot store_baseline_snapshot(const Session& session, const Snapshots& snapshots,
                                                std::string_view earlier, const std::stop_token& stop) {
  const LockedWorkspace workspace(session);
  Repository& repository = repository_in(snapshots);
  const auto use = repository.use(Repository::Purpose::write, stop);
  const SnapshotRecord old = repository.load(earlier);
  Tree git_folders = load_tree(old.root, repository.objects().contents());
  const Tree baseline = workspace.baseline();
  std::erase_if(git_folders, [&](TreeEntry& entry) {
    if (entry.is_hard_link()) entry.target.clear();
    const TreeEntry* folder = find_entry(baseline, parent_path(entry.path));
    return !entry.is_file() || !is_in_git_folder(entry.path) || folder == nullptr || !folder->is_folder();
  });
  const Tree tree = overlay(baseline, git_folders);
  ObjectWriter writer(repository.objects());
  const Contents contents = workspace.baseline_contents();
  for (const TreeEntry& entry : tree) add_missing_parts(writer, entry, contents);
  SnapshotRecord record = store_snapshot(tree, old.reserved, old.absent, writer);
  record.withheld = old.withheld;
  const std::string id = repository.id_of(record);
  repository.save(record);
  return {.id = id, .new_bytes = writer.stored_bytes(), .pin = repository.store().pin(id)};
}

PADDOCK_INLINE std::vector<std::string> disable_repositories_after_crash(const ManifestSpec& manifest,
                                                                         const Snapshots& snapshots,
                                                                         std::string_view first,
                                                                         const std::stop_token& stop) {
  const ManifestSpec checked = manifest.checked();
  if (root_mount(checked) == nullptr) return {};
  return disable_new_repositories(checked, SnapshotReader(repository_in(snapshots), stop).load(first).tree);
}

}  // namespace paddock::detail
