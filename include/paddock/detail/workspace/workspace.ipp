#pragma once

#include <paddock/sandbox/workspace.hpp>

#include <algorithm>

#include <paddock/detail/sandbox/scratch_folder.hpp>
#include <paddock/detail/store/folder_store.hpp>
#include <paddock/detail/workspace/baseline.hpp>
#include <paddock/detail/workspace/copy_entries.hpp>
#include <paddock/detail/workspace/credentials/credential_search.hpp>
#include <paddock/detail/workspace/credentials/mounted_credentials.hpp>
#include <paddock/detail/workspace/credentials/stubs.hpp>
#include <paddock/detail/workspace/git/git_refs.hpp>
#include <paddock/detail/workspace/git/mounted_git.hpp>
#include <paddock/detail/workspace/ignore.hpp>
#include <paddock/detail/workspace/merge/git_patch.hpp>
#include <paddock/detail/workspace/merge/write_back.hpp>
#include <paddock/detail/workspace/workspace_state.hpp>

namespace paddock {
namespace detail {

enum class CompareBy : std::uint8_t { hashes, content };

/// Compares a live workspace with its baseline, and keeps the workspace locked. The changed files are copied first, so
/// running commands cannot affect the result.
class LiveComparison {
 public:
  template <class Options>
  LiveComparison(const Session& session, const Options& what, CompareBy depth)
      : workspace(session),
        folder_(workspace.private_folder()),
        blobs_(std::make_shared<FolderStore>(folder_.path(), FolderStore::Sync::never)),
        copies_(blobs_),
        filter_(filter_for(what, session.manifest())) {
    filter_.hidden.add(workspace.notes().ephemeral).add(workspace.notes().reserved);
    filter_.withheld = workspace.notes().withheld;
    if (filter_.hidden.hold(".")) {
      comparison_.emplace(Tree{}, Tree{}, Contents{}, filter_);
      return;
    }
    Tree baseline = workspace.baseline();
    const TransferOptions options{.stop = what.stop};
    workspace.walk(what.stop);
    filter_.hidden.add(workspace.left_out());

    // Ignore rules are read first so that ignored files, which are often most of the new ones, are never read.
    const auto has_new_rules = [&](const TreeEntry& file) {
      return GitIgnores::reads(file) && !same_content(&file, find_entry(baseline, file.path));
    };
    copy(has_new_rules, options);
    filter_.finds_moves = false;
    compare(std::move(baseline));
    filter_.finds_moves = true;
    const auto may_be_moved = [&](const TreeEntry& file) {
      return std::ranges::binary_search(comparison_->possible_moves(), file.path, PathOrder{}, &TreeEntry::path);
    };
    if (!comparison_->possible_moves().empty()) copy(may_be_moved, options);
    const auto differs = [&](const TreeEntry& file) {
      return std::ranges::binary_search(comparison_->differences(), file.path, PathOrder{}, &Difference::path) ||
             find_entry(workspace.notes().applied, file.path) != nullptr;
    };
    if (depth == CompareBy::content) {
      copy(differs, options);
    } else {
      const auto must_hash = [&](const TreeEntry& file) { return file.is_unread() && differs(file); };
      workspace.hash(must_hash, options);
    }
    compare(std::move(*comparison_).take_before());
  }

  const Comparison& operator*() const { return *comparison_; }

  LockedWorkspace workspace;

 private:
  void copy(const ChangeTracker::Selector& selected, const TransferOptions& options) {
    ObjectWriter writer(copies_);
    const std::function in_baseline = [&](const Digest& part) { return workspace.baseline_objects().has(part); };
    const auto is_needed = [&](const TreeEntry& file) {
      return selected(file) && (file.is_unread() || !all_parts(file, in_baseline));
    };
    workspace.capture(is_needed, writer, options, blobs_.get());
    writer.flush();
  }

  void compare(Tree baseline) {
    comparison_.reset();
    const auto contents = [this](const Digest& part) {
      return copies_.has(part) ? copies_.get(part) : workspace.baseline_contents()(part);
    };
    filter_.gaps_after = workspace.gaps();
    comparison_.emplace(std::move(baseline), workspace.tracker().tree(), contents, filter_);
  }

  ScratchFolder folder_;
  std::shared_ptr<FolderStore> blobs_;
  ObjectStore copies_;
  ChangeFilter filter_;
  std::optional<Comparison> comparison_;
};

/// Returns `scanned` together with the git folders of all mounts.
inline Tree with_all_git_folders(const Session& session, const Tree& scanned) {
  Tree mounted = list_mounted_git_folders(session);
  return mounted.empty() ? scanned : overlay(scanned, mounted);
}

/// Makes `git add -A` skip a path, by adding a rule to the nearest git folder that belongs to the sandbox.
inline void keep_out_of_commits(const Session& session, const std::string& path) {
  for (std::string_view folder = path; folder != ".";) {
    folder = parent_path(folder);
    const std::string git = join_path(folder, ".git");
    if (!session.stat(join_path(git, git_start_file))) continue;
    const std::string rule = ignore_rule_for(relative_path(path, folder));
    const std::string file = join_path(git, "info/exclude");
    const std::string rules = session.stat(file) ? session.read(file) : "";
    if (!ascii::contains(rules, rule)) session.write(file, rules + rule);
    return;
  }
}

PADDOCK_INLINE std::vector<std::pair<std::string, std::string>> revisions(const Session& session) {
  const LockedWorkspace workspace(session);
  return {workspace.notes().revisions.begin(), workspace.notes().revisions.end()};
}

}  // namespace detail

PADDOCK_INLINE Session open_sandbox(const AnySandboxClient& client, const ManifestSpec& manifest,
                                    const TransferOptions& options) {
  Session session = Session::create(client, manifest, options.stop);
  if (manifest.entries.empty()) return session;
  detail::LockedWorkspace workspace(session);
  detail::ObjectWriter writer(workspace.baseline_objects());
  auto written = detail::copy_entries(workspace, session.manifest().entries, writer, options);

  // The baseline is what a walk finds, which includes a mounted root and whatever the backend put there.
  detail::WorkspaceNotes notes;
  if (!detail::unchangeable_by(session.manifest()).hold(".")) {
    workspace.tracker().expect(std::move(written.tree));
    notes.baseline = detail::capture_baseline(workspace, writer, options);
  }
  notes.revisions = std::move(written.revisions);
  notes.add_withheld(written.withheld);
  workspace.save(std::move(notes));
  return session;
}

PADDOCK_INLINE void add_entries(const Session& session, std::vector<Entry> entries, const TransferOptions& options) {
  const auto has_owner = [](const Entry& e) { return !e.options.owner.empty() || !e.options.group.empty(); };
  if (std::ranges::any_of(entries, has_owner)) {
    throw UserError("an entry with an owner or a group cannot be added to a live sandbox; put it in the manifest");
  }
  const ManifestSpec more = ManifestSpec{.entries = std::move(entries)}.checked();
  const auto is_mount = [](const Entry& entry) { return std::holds_alternative<source::Mount>(entry.source); };
  if (more.needs() != Feature::none || std::ranges::any_of(more.entries, is_mount))
    throw UserError("a mount cannot be added to a live sandbox; put it in the manifest");
  detail::LockedWorkspace workspace(session);
  detail::WorkspaceNotes notes = workspace.notes();
  for (const auto& entry : more.entries) {
    if (entry.options.ephemeral) notes.ephemeral.add(entry.path);
    if (!std::holds_alternative<source::Dir>(entry.source)) notes.added.add(entry.path);
  }
  workspace.save(notes);

  detail::ObjectWriter writer(workspace.baseline_objects());
  const auto written = detail::copy_entries(workspace, more.entries, writer, options);
  if (written.tree.empty()) return;
  notes.add_withheld(written.withheld);
  notes.baseline = detail::LockedWorkspace::store_baseline(detail::overlay(workspace.baseline(), written.tree), writer);
  workspace.save(std::move(notes));
}

PADDOCK_INLINE void reserve_path(const Session& session, PathArgument path, ReserveOptions options) {
  detail::LockedWorkspace workspace(session);
  detail::WorkspaceNotes notes = workspace.notes();
  (options.ephemeral ? notes.ephemeral : notes.reserved).add(path.normal());
  workspace.save(std::move(notes));
  try {
    detail::keep_out_of_commits(session, path.normal());
  } catch (const SandboxError&) {
    return;  // the git folder is read-only, so the agent cannot commit
  }
}

PADDOCK_INLINE std::vector<Change> changes(const Session& session, const DiffOptions& options) {
  return (*detail::LiveComparison(session, options, detail::CompareBy::hashes)).changes();
}

PADDOCK_INLINE std::string diff(const Session& session, const DiffOptions& options) {
  return detail::git_patch(*detail::LiveComparison(session, options, detail::CompareBy::content), options);
}

PADDOCK_INLINE std::vector<ChangeSize> change_sizes(const Session& session, const DiffOptions& options) {
  return detail::change_sizes(*detail::LiveComparison(session, options, detail::CompareBy::content), options.stop);
}

PADDOCK_INLINE ChangeSummary summarize(const Session& session, const ApplyOptions& options) {
  detail::LiveComparison live(session, options, detail::CompareBy::hashes);
  detail::LockedWorkspace& workspace = live.workspace;
  const detail::Tree tree = detail::with_all_git_folders(session, (*live).after());
  ChangeSummary summary = detail::deliver_commits(detail::WorkspaceFiles::live(tree, session.driver()),
                                                  (*live).before(), session.manifest(),
                                                  {detail::branch_group(options.name, session.id()), true,
                                                   (*live).folder(), workspace.private_folder(), options.stop});
  summary.changes = detail::with_reverted_changes(*live, workspace.apply_record(options.record));
  const auto read_live = [root = session.in(session.root())](const detail::TreeEntry& entry) {
    return root.read(entry.path);
  };
  summary.credentials = detail::find_credentials(*live, session.manifest(), options.stop, read_live);
  summary.left_out.insert(summary.left_out.begin(), (*live).left_out().begin(), (*live).left_out().end());
  return summary;
}

PADDOCK_INLINE ApplyReport apply(const Session& session, const ApplyOptions& options) {
  detail::LiveComparison live(session, options, detail::CompareBy::content);
  detail::LockedWorkspace& workspace = live.workspace;
  ApplyOptions whole = options;
  whole.name = detail::branch_group(options.name, session.id());
  whole.record = workspace.apply_record(options.record);
  detail::WorkspaceNotes notes = workspace.notes();
  const detail::Tree tree = detail::with_all_git_folders(session, (*live).after());
  const auto files = detail::WorkspaceFiles::live(tree, session.driver());
  const detail::WriteBackSource source{*live, files, notes.added, {}, workspace.private_folder()};
  ApplyReport report = detail::WriteBack(source, session.manifest(), notes.applied, whole).run();
  report.skipped = workspace.tracker().skipped();
  workspace.save(std::move(notes));
  return report;
}

PADDOCK_INLINE ApplyReport undo(const Session& session, const UndoOptions& options) {
  if (detail::root_mount(session.manifest()) != nullptr) {
    throw UserError("the workspace is a mounted folder, so only Snapshots::undo knows which changes were the agent's");
  }
  detail::LockedWorkspace workspace(session);
  UndoOptions whole = options;
  whole.record = workspace.apply_record(options.record);
  detail::WorkspaceNotes notes = workspace.notes();
  ApplyReport report = detail::undo_write_back(nullptr, session.manifest(), notes.applied, whole);
  workspace.save(std::move(notes));
  return report;
}

PADDOCK_INLINE std::vector<std::string> withheld_files(const Session& session) {
  detail::Subtrees all = detail::LockedWorkspace(session).notes().withheld;
  for (std::string& path : detail::withheld_in_mounts(session)) all.add(std::move(path));
  return {all.begin(), all.end()};
}

PADDOCK_INLINE std::vector<std::string> take_warnings(const Session& session) {
  if (session.closed()) return {};
  for (const std::string& warning : session.driver().identity().warnings) detail::add_warning(session, warning);
  // A mount that cannot be searched fails the next command.
  detail::ignoring_errors([&] { detail::warn_of_withheld(session, detail::withheld_in_mounts(session)); });
  const auto workspace = detail::workspace_of(session);
  for (std::string& notice : workspace->warnings.cloud_notices()) workspace->warnings.add(std::move(notice));
  return workspace->warnings.take();
}

}  // namespace paddock
