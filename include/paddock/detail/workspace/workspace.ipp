#pragma once

#include <paddock/sandbox/workspace.hpp>

#include <algorithm>

#include <paddock/detail/core/scratch_folder.hpp>
#include <paddock/detail/store/folder_store.hpp>
#include <paddock/detail/workspace/credentials/credential_search.hpp>
#include <paddock/detail/workspace/credentials/mounted_credentials.hpp>
#include <paddock/detail/workspace/credentials/stand_ins.hpp>
#include <paddock/detail/workspace/git/git_refs.hpp>
#include <paddock/detail/workspace/git/mounted_git.hpp>
#include <paddock/detail/workspace/ignore.hpp>
#include <paddock/detail/workspace/materialise.hpp>
#include <paddock/detail/workspace/merge/git_patch.hpp>
#include <paddock/detail/workspace/merge/write_back.hpp>
#include <paddock/detail/workspace/workspace_state.hpp>

namespace paddock {
namespace detail {

/// A live workspace against its baseline. It works on a copy of the changed files, which commands cannot disturb.
class LiveComparison {
 public:
  enum class Depth : std::uint8_t { hashes, content };

  LiveComparison(Ledger& ledger, ChangeFilter filter, Depth depth, const std::stop_token& stop)
      : ledger_(ledger),
        folder_(ledger.private_folder()),
        blobs_(std::make_shared<FolderStore>(folder_.path(), FolderStore::Sync::never)),
        copies_(blobs_),
        filter_(std::move(filter)) {
    filter_.hidden.add(ledger.notes().ephemeral).add(ledger.notes().reserved);
    filter_.withheld = ledger.notes().withheld;
    if (filter_.hidden.hold(".")) {
      comparison_.emplace(Tree{}, Tree{}, Contents{}, filter_);
      return;
    }
    const Tree baseline = ledger.baseline();
    const TransferOptions options{.stop = stop};
    ledger.walk(stop);
    filter_.hidden.add(ledger.left_out());

    // Ignore rules are read first, so that what they rule out, which is often most of what is new, never is.
    copy(GitIgnores::reads, options);
    filter_.finds_moves = false;
    compare(baseline);
    filter_.finds_moves = true;
    const auto may_be_moved = [&](const TreeEntry& file) {
      return std::ranges::binary_search(comparison_->possible_moves(), file.path, PathOrder{}, &TreeEntry::path);
    };
    if (!comparison_->possible_moves().empty()) copy(may_be_moved, options);
    const auto differs = [&](const TreeEntry& file) {
      return std::ranges::binary_search(comparison_->differences(), file.path, PathOrder{}, &Difference::path) ||
             find_entry(ledger.notes().applied, file.path) != nullptr;
    };
    if (depth == Depth::content) {
      copy(differs, options);
    } else {
      const auto must_hash = [&](const TreeEntry& file) { return file.is_unread() && differs(file); };
      ledger.hash(must_hash, options);
    }
    compare(baseline);
  }

  const Comparison& operator*() const { return *comparison_; }

 private:
  void copy(const ChangeTracker::Selector& selected, const TransferOptions& options) {
    ObjectWriter writer(copies_);
    const std::function in_baseline = [&](const Digest& part) { return ledger_.baseline_objects().has(part); };
    const auto is_needed = [&](const TreeEntry& file) {
      return selected(file) && (file.is_unread() || !all_parts(file, in_baseline));
    };
    ledger_.capture(is_needed, writer, options, blobs_.get());
    writer.flush();
  }

  void compare(const Tree& baseline) {
    const auto contents = [this](const Digest& part) {
      return copies_.has(part) ? copies_.get(part) : ledger_.baseline_objects().get(part);
    };
    filter_.gaps_after = ledger_.gaps();
    comparison_.emplace(baseline, ledger_.tracker().tree(), contents, filter_);
  }

  Ledger& ledger_;
  ScratchFolder folder_;
  std::shared_ptr<FolderStore> blobs_;
  ObjectStore copies_;
  ChangeFilter filter_;
  std::optional<Comparison> comparison_;
};

/// A tree that holds the workspace's git folders, those of inner mounts too.
inline Tree with_all_git_folders(const Session& session, const Tree& surveyed) {
  Tree mounted = list_mounted_git_folders(session);
  return mounted.empty() ? surveyed : overlay(surveyed, mounted);
}

/// Makes `git add -A` pass over a path, in the nearest git folder that is the sandbox's own.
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
  const Ledger ledger(session);
  return {ledger.notes().revisions.begin(), ledger.notes().revisions.end()};
}

}  // namespace detail

PADDOCK_INLINE Session open_sandbox(const AnySandboxClient& client, const ManifestSpec& manifest,
                                    const TransferOptions& options) {
  Session session = Session::create(client, manifest, options.stop);
  if (manifest.entries.empty()) return session;
  detail::Ledger ledger(session);
  detail::ObjectWriter writer(ledger.baseline_objects());
  auto written = detail::materialise(ledger, session.manifest().entries, writer, options);

  // The baseline is what a walk finds, which includes a mounted root and whatever the backend put there.
  detail::WorkspaceNotes notes;
  if (!detail::unchangeable_by(session.manifest()).hold(".")) {
    ledger.walk(options.stop);
    ledger.tracker().trust(written.tree);
    ledger.capture([](const auto& file) { return file.is_unread() && detail::belongs_in_baseline(file); }, writer,
                   options);
    notes.baseline = detail::Ledger::store_baseline(ledger.tracker().tree(), writer);
  }
  notes.revisions = std::move(written.revisions);
  notes.add_withheld(written.withheld);
  ledger.save(std::move(notes));
  return session;
}

PADDOCK_INLINE void add_entries(const Session& session, std::vector<Entry> entries, const TransferOptions& options) {
  if (std::ranges::any_of(entries,
                          [](const Entry& e) { return !e.options.owner.empty() || !e.options.group.empty(); })) {
    throw UserError("an entry with an owner or a group cannot be added to a live sandbox; put it in the manifest");
  }
  const ManifestSpec more = ManifestSpec{.entries = std::move(entries)}.checked();
  const auto is_mount = [](const Entry& entry) { return std::holds_alternative<source::Mount>(entry.source); };
  if (more.needs() != Feature::none || std::ranges::any_of(more.entries, is_mount))
    throw UserError("a mount cannot be added to a live sandbox; put it in the manifest");
  detail::Ledger ledger(session);
  detail::WorkspaceNotes notes = ledger.notes();
  for (const auto& entry : more.entries) {
    if (entry.options.ephemeral) notes.ephemeral.add(entry.path);
    if (!std::holds_alternative<source::Dir>(entry.source)) notes.added.add(entry.path);
  }
  ledger.save(notes);

  detail::ObjectWriter writer(ledger.baseline_objects());
  const auto written = detail::materialise(ledger, more.entries, writer, options);
  if (written.tree.empty()) return;
  notes.add_withheld(written.withheld);
  notes.baseline = detail::Ledger::store_baseline(detail::overlay(ledger.baseline(), written.tree), writer);
  ledger.save(std::move(notes));
}

PADDOCK_INLINE void reserve_path(const Session& session, PathArgument path, ReserveOptions options) {
  detail::Ledger ledger(session);
  detail::WorkspaceNotes notes = ledger.notes();
  (options.ephemeral ? notes.ephemeral : notes.reserved).add(path.normal());
  ledger.save(std::move(notes));
  try {
    detail::keep_out_of_commits(session, path.normal());
  } catch (const SandboxError&) {
    return;  // the git folder is read-only, so the agent cannot commit
  }
}

PADDOCK_INLINE std::vector<Change> changes(const Session& session, const DiffOptions& options) {
  detail::Ledger ledger(session);
  const detail::LiveComparison live(ledger, detail::filter_for(options, session.manifest()),
                                    detail::LiveComparison::Depth::hashes, options.stop);
  return (*live).changes();
}

PADDOCK_INLINE std::string diff(const Session& session, const DiffOptions& options) {
  detail::Ledger ledger(session);
  const detail::LiveComparison live(ledger, detail::filter_for(options, session.manifest()),
                                    detail::LiveComparison::Depth::content, options.stop);
  return detail::git_patch(*live, options);
}

PADDOCK_INLINE std::vector<ChangeSize> change_sizes(const Session& session, const DiffOptions& options) {
  detail::Ledger ledger(session);
  const detail::LiveComparison live(ledger, detail::filter_for(options, session.manifest()),
                                    detail::LiveComparison::Depth::content, options.stop);
  return detail::change_sizes(*live, options.stop);
}

PADDOCK_INLINE ChangeSummary summarize(const Session& session, const ApplyOptions& options) {
  detail::Ledger ledger(session);
  const detail::LiveComparison live(ledger, detail::filter_for(options, session.manifest()),
                                    detail::LiveComparison::Depth::hashes, options.stop);
  const detail::Tree tree = detail::with_all_git_folders(session, (*live).after());
  ChangeSummary summary = detail::deliver_commits(detail::WorkspaceFiles::live(tree, session.driver()),
                                                  (*live).before(), session.manifest(),
                                                  {detail::branch_group(options.name, session.id()), true,
                                                   (*live).folder(), ledger.private_folder(), options.stop});
  summary.changes = detail::with_reverted_changes(*live, ledger.apply_record(options.record));
  const auto read_live = [root = session.in(session.root())](const detail::TreeEntry& entry) {
    return root.read(entry.path);
  };
  summary.credentials = detail::find_credentials(*live, session.manifest(), options.stop, read_live);
  summary.left_out.insert(summary.left_out.begin(), (*live).left_out().begin(), (*live).left_out().end());
  return summary;
}

PADDOCK_INLINE ApplyReport apply(const Session& session, const ApplyOptions& options) {
  detail::Ledger ledger(session);
  const detail::LiveComparison live(ledger, detail::filter_for(options, session.manifest()),
                                    detail::LiveComparison::Depth::content, options.stop);
  ApplyOptions whole = options;
  whole.name = detail::branch_group(options.name, session.id());
  whole.record = ledger.apply_record(options.record);
  detail::WorkspaceNotes notes = ledger.notes();
  const detail::Tree tree = detail::with_all_git_folders(session, (*live).after());
  const auto files = detail::WorkspaceFiles::live(tree, session.driver());
  ApplyReport report = detail::write_back({*live, files, notes.added, {}, ledger.private_folder()}, session.manifest(),
                                          notes.applied, whole);
  report.skipped = ledger.tracker().skipped();
  ledger.save(std::move(notes));
  return report;
}

PADDOCK_INLINE ApplyReport undo(const Session& session, const UndoOptions& options) {
  if (detail::root_mount(session.manifest()) != nullptr) {
    throw UserError("the workspace is a mounted folder, so only Snapshots::undo knows which changes were the agent's");
  }
  detail::Ledger ledger(session);
  UndoOptions whole = options;
  whole.record = ledger.apply_record(options.record);
  detail::WorkspaceNotes notes = ledger.notes();
  ApplyReport report = detail::take_back(nullptr, session.manifest(), notes.applied, whole);
  ledger.save(std::move(notes));
  return report;
}

PADDOCK_INLINE std::vector<std::string> withheld_files(const Session& session) {
  detail::Subtrees all = detail::Ledger(session).notes().withheld;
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
