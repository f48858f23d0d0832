#pragma once

#include <paddock/detail/engine/driver.hpp>

#include <algorithm>

#include <paddock/detail/engine/checkpoint_news.hpp>
#include <paddock/detail/engine/outside.hpp>
#include <paddock/detail/engine/spare_workspace.hpp>
#include <paddock/detail/engine/workspaces.hpp>
#include <paddock/detail/workspace/git/mounted_git.hpp>
#include <paddock/detail/workspace/merge/host_changes.hpp>
#include <paddock/sandbox/workspace.hpp>

namespace paddock::detail {

inline ManifestSpec given_manifest(const Setup& setup) {
  if (setup.options.sandbox.manifest) return *setup.options.sandbox.manifest;
  if (setup.host.manifest) return *setup.host.manifest;
  for (const AgentSpec& agent : setup.team) {
    if (agent.manifest) return *agent.manifest;
  }
  return {};
}

PADDOCK_INLINE ManifestSpec Driver::trusted_manifest() const {
  ManifestSpec manifest = given_manifest(setup_);
  for (const AgentSpec& agent : setup_.team) {
    if (!agent.run_as.empty()) manifest.users.push_back(agent.run_as);
  }
  return manifest;
}

PADDOCK_INLINE Driver::Opened Driver::open_session() {
  const SandboxOptions& options = setup_.options.sandbox;
  SandboxPosition position = run_.at.sandbox.value_or(SandboxPosition{});
  position.shared = shares_sandbox_;
  if (shares_sandbox_) return {outer_->driver.sandbox(), position, false};
  if (options.session && (!run_.session || run_.session->id() != options.session->id())) {
    if (position.keeper == Keeper::run && position.id != options.session->id()) {
      warn(concat({"the run goes on in the given session, and its own sandbox ", position.id, " stays on disk"}));
    }
    position.id.clear();
    position.keeper = Keeper::nobody;
    return {*options.session, position, false};
  }
  if (options.session) return {*options.session, position, run_.owns_session};
  if (run_.session && !run_.session->closed()) return {*run_.session, position, run_.owns_session};

  if (!setup_.host.backend) throw UserError("the run has no sandbox, since its runner has no backend");
  const AnySandboxClient& backend = *setup_.host.backend;
  const auto own = [&](const Session& session, Keeper keeper, std::string restored_from = {}) {
    Opened opened{session, position, true, std::move(restored_from)};
    opened.position.backend = session.backend();
    opened.position.id = backend.can_attach() ? session.id() : "";
    opened.position.keeper = keeper;
    return opened;
  };
  const auto restore = [&](const std::string& snapshot) {
    if (journal_ == nullptr) throw UserError("a sandbox can start from a snapshot only if the run has a store");
    const RestoreOptions how{options.roll_back_mount, position.first_snapshot, context_.stop(), options.progress};
    return own(journal_->snapshots().open(backend, snapshot, trusted_manifest(), how), Keeper::nobody, snapshot);
  };
  const auto attach = [&](const SessionState& state, Keeper keeper, const std::string& snapshot) {
    try {
      return own(Session::attach(backend, state, trusted_manifest(), context_.stop()), keeper);
    } catch (const SandboxGoneError& error) {
      if (snapshot.empty() || journal_ == nullptr) throw;
      Opened restored = restore(snapshot);
      if (position.spare) return restored;
      warn(concat({"the workspace comes from its last snapshot, without any later change, since ", error.what()}));
      return restored;
    }
  };

  if (position.keeper == Keeper::run && journal_ != nullptr && position.backend != backend.name()) {
    // Falling back to the snapshot would lose the edits of a pause, and strand the workspace.
    throw UserError(
        concat({"the run keeps its workspace on the backend ", printable(position.backend), ", and must go on there"}));
  }
  if (position.keeper != Keeper::nobody) return attach(position.session_state(), position.keeper, position.snapshot);
  if (!position.snapshot.empty()) {
    if (journal_ != nullptr && run_.at.status == RunStatus::running) {
      const auto& first = position.first_snapshot;
      for (auto& text : disarm_after_crash(trusted_manifest(), journal_->snapshots(), first, context_.stop())) {
        warn(std::move(text));
      }
    }
    Opened restored = restore(position.snapshot);
    if (position.behind) warn("a snapshot failed, so the workspace may lack the changes of the run's last call");
    // The crash may have come just after the old one was persisted, or just before it was released.
    if (position.is_own() && run_.at.status != RunStatus::completed) {
      ignoring_errors([&] { delete_workspace(backend, position.session_state()); });
    }
    return restored;
  }
  if (const auto& state = options.session_state) return attach(*state, Keeper::caller, state->snapshot_id.value_or(""));
  if (run_.at.sandbox)
    throw UserError("the run's sandbox was not kept with it: give its session in RunOptions::sandbox");
  if (!options.snapshot.empty()) return restore(options.snapshot);
  return own(open_sandbox(backend, trusted_manifest(), {.stop = context_.stop(), .progress = options.progress}),
             Keeper::nobody);
}

inline Session in_folder_of_run(const Session& session, const std::string& cwd) {
  if (cwd.empty()) return session;
  const auto folder = session.stat(cwd);
  if (!folder || folder->kind != FileKind::directory) {
    throw UserError(concat({"the run's cwd '", cwd, "' is no folder of the workspace"}));
  }
  return session.in(cwd);
}

/// Saved state is untrusted: it adds single hosts, and only to a sandbox whose own policy leaves that to an approver.
inline void allow_approved_hosts(const Session& session, const std::vector<std::string>& hosts) {
  if (!session.network().asks()) return;
  for (const auto& host : hosts) {
    if (const auto target = HostPort::parse(host)) session.allow_host(*target);
  }
}

PADDOCK_INLINE Session& Driver::sandbox() {
  const std::scoped_lock starting(sandbox_mutex_);
  if (!view_) start_sandbox();
  const std::string& user = active_->spec().run_as;
  return user.empty() ? *view_ : user_views_.try_emplace(user, view_->as(user)).first->second;
}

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

/// The run takes the session only once nothing can fail, so that a bad start changes nothing.
PADDOCK_INLINE void Driver::start_sandbox() {
  Opened opened = recorder_->within(agent_span_.id, SandboxSpan{"start"}, [&](Span&, SandboxSpan& span) {
    Opened made = open_session();
    span.backend = made.session.backend();
    span.sandbox_id = made.session.id();
    return made;
  });
  const Session& session = opened.session;
  if (opened.owned) claim_.take(session, run_, journal_ != nullptr);
  const Session view = in_folder_of_run(session, setup_.options.sandbox.cwd);
  if (opened.position.hosts) allow_approved_hosts(session, *opened.position.hosts);
  const Snapshots* snapshots = journal_ != nullptr ? &journal_->snapshots() : nullptr;
  HostChanges changes;
  if (outer_ == nullptr && opened.owned && opened.position.keeper != Keeper::caller) {
    changes = take_host_changes(session, run_, snapshots, setup_.options.sandbox, context_.stop());
  }
  if (changes.baseline_moved && snapshots != nullptr && !opened.position.first_snapshot.empty()) {
    Snapshot baseline = store_baseline_snapshot(session, *snapshots, opened.position.first_snapshot, context_.stop());
    opened.position.first_snapshot = baseline.id;
    add_to_audit(audit::Snapshot{baseline.id, session.id()});
    run_.pins.push_back(std::move(baseline.pin));
  }
  std::optional<Snapshot> snapshot;
  if (journal_ != nullptr && !shares_sandbox_) snapshot = take_snapshot(session, context_.stop());
  if (SandboxPosition& position = opened.position; opened.owned) {
    const std::string before = run_.at.sandbox ? run_.at.sandbox->id : "";
    const bool is_new = !opened.restored_from.empty() || (!before.empty() && before != session.id());
    const std::string news = restore_outside(session, store_for_outside(), position.outside, is_new, context_.stop());
    if (!news.empty()) position.news = position.news ? concat({*position.news, "\n", news}) : news;
    if (position.spare) cancel_keeping_if_edited(session);
  }
  opened.position.spare.reset();
  {
    const std::scoped_lock lock(root().mutex_);
    audit_at_start_ = root().run_.audit.size();
  }

  if (!shares_sandbox_ && (!run_.session || run_.session->id() != session.id())) {
    audit::Sandbox entry{
        std::string(session.backend()), session.id(), session.manifest().hash(), {}, opened.restored_from};
    for (auto& [path, commit] : revisions(session)) entry.repositories.push_back({std::move(path), std::move(commit)});
    add_to_audit(std::move(entry));
  }
  {
    const std::scoped_lock lock(mutex_);
    if (!shares_sandbox_) settle_repeats(run_, !opened.restored_from.empty() && session.contained());
    run_.at.sandbox = std::move(opened.position);
    run_.session = session;
    run_.owns_session = opened.owned;
  }
  view_ = view;
  if (snapshot) note_snapshot(std::move(*snapshot));
  for (std::string& warning : take_warnings(session)) warn(std::move(warning));
  if (!changes.conflicts.empty()) {
    const auto more = changes.conflicts.size() - 1;
    warn(concat({"the agent does not see your edits to '", printable(changes.conflicts.front()), "'",
                 more == 0 ? "" : concat({" and ", std::to_string(more), " more"}), ", since they overlap its own"}));
  }
  // The model's last call must be followed by its result.
  if (std::string news = changes.describe(); !news.empty() && run_.reply.empty()) {
    tell_model(run_, {.text = mask_(std::move(news))});
  }
}

/// Whether the run's own sandbox has expired, and a checkpoint can take its place.
PADDOCK_INLINE bool Driver::can_rebuild_sandbox() {
  if (journal_ == nullptr || shares_sandbox_ || !run_.session || !run_.owns_session) return false;
  if (run_.at.sandbox->snapshot.empty() || rebuilds_ == limits::sandbox_rebuilds) return false;
  try {
    (void)run_.session->driver().stat(".");  // the error may have been about another sandbox
    return false;
  } catch (const SandboxError& error) {
    return dynamic_cast<const SandboxGoneError*>(&error) != nullptr;
  }
}

/// If the sandbox expires under `work`, which is then left unfinished, a new one is made from the last checkpoint.
PADDOCK_INLINE void Driver::surviving_expiry(const std::function<void()>& work) {
  try {
    work();
  } catch (const SandboxGoneError& error) {
    if (!can_rebuild_sandbox()) throw;
    ++rebuilds_;
    warn(concat({"the workspace comes from its last snapshot, without any later change, since ", error.what()}));
    ignoring_errors([&] { run_.session->discard(); });
    run_.session.reset();
    view_.reset();
    user_views_.clear();
    SandboxPosition& position = *run_.at.sandbox;
    position.id.clear();
    position.keeper = Keeper::nobody;
    position.behind = false;
    (void)sandbox();
    if (!active_->started() || !active_->spec().sandboxed) return;
    for (const auto& capability : active_->spec().capabilities) {
      if (capability.on_start) capability.on_start(context_);
    }
  }
}

/// Tells the model and the trace what the sandbox has refused. Returns the hosts that an approver could add.
PADDOCK_INLINE std::vector<std::string> Driver::report_refusals(std::uint64_t span, ToolOutput& output) {
  const Session& session = sandbox();
  std::vector<std::string> hosts;
  for (const Refusal& refusal : session.take_refusals()) {
    Span refused = recorder_->begin(
        span, SandboxSpan{"refuse " + refusal.target.text(), std::string(session.backend()), session.id()});
    refused.error = refusal.message();
    recorder_->end(std::move(refused));
    output.text += concat({"\n[", refusal.message(), "]"});
    if (session.network().asks() && refusal.reason == Refusal::Reason::not_listed)
      hosts.push_back(refusal.target.text());
  }
  return hosts;
}

PADDOCK_INLINE void Driver::admit_hosts(const std::vector<std::string>& hosts) {
  if (shares_sandbox_) return outer_->driver.admit_hosts(hosts);
  allow_approved_hosts(sandbox(), hosts);
  const std::scoped_lock lock(mutex_);
  auto& approved = run_.at.sandbox->hosts;
  if (!approved) approved.emplace();
  for (const auto& host : hosts) {
    if (std::ranges::count(*approved, host) == 0) approved->push_back(host);
  }
}

PADDOCK_INLINE Snapshot Driver::take_snapshot(const Session& session, const std::stop_token& stop) {
  if (journal_->snapshots().discards()) return {};
  const SandboxSpan data{"snapshot", std::string(session.backend()), session.id()};
  return recorder_->within(agent_span_.id, data, [&](Span&, SandboxSpan&) {
    return journal_->snapshots().take(session, {.stop = stop, .progress = setup_.options.sandbox.progress});
  });
}

/// An empty snapshot is one that could not be had. The workspace itself is then kept, as the only copy.
PADDOCK_INLINE void Driver::note_snapshot(Snapshot snapshot) {
  if (!snapshot.id.empty() && snapshot.id != run_.at.sandbox->snapshot) {
    Driver& top = root();
    const std::scoped_lock lock(top.mutex_);
    top.run_.audit.push_back({unix_ms(), audit::Snapshot{snapshot.id, run_.session->id()}});
    top.run_.pins.push_back(std::move(snapshot.pin));
  }
  {
    const std::scoped_lock lock(mutex_);
    SandboxPosition& position = *run_.at.sandbox;
    position.behind = snapshot.id.empty();
    if (position.behind) return keep_own_workspace();
    position.snapshot = snapshot.id;
    if (position.first_snapshot.empty()) position.first_snapshot = snapshot.id;
  }
  skipped_ = std::move(snapshot.skipped);
  if (std::string warning = run_.session->local<CheckpointNews>()->update(skipped_); !warning.empty())
    warn(std::move(warning));
}

/// It cannot be cancelled, since the step before it is over and must not be lost.
PADDOCK_INLINE void Driver::checkpoint() {
  if (journal_ == nullptr) return;
  if (shares_sandbox_) return outer_->driver.checkpoint();
  std::unique_lock lock(sandbox_mutex_);
  if (!view_) return;
  Snapshot snapshot;
  try {
    snapshot = take_snapshot(*run_.session, {});
  } catch (...) {
    ignoring_errors([&] { note_snapshot({}); });
    throw;
  }
  note_snapshot(std::move(snapshot));
  lock.unlock();
  checkpoint_outside(false);
}

PADDOCK_INLINE const Snapshots* Driver::store_for_outside() const {
  return journal_ != nullptr && !journal_->snapshots().discards() ? &journal_->snapshots() : nullptr;
}

PADDOCK_INLINE void Driver::checkpoint_outside(bool is_last) {
  const std::scoped_lock sandbox_lock(sandbox_mutex_);
  if (!view_ || shares_sandbox_ || !run_.owns_session || run_.session->closed()) return;
  Driver& top = root();
  OutsideLook look{.is_last = is_last};
  {
    const std::scoped_lock lock(top.mutex_);
    look.ran_commands = ran_commands(top.run_.audit, audit_at_start_);
  }
  SavedOutside saved = save_outside(*run_.session, store_for_outside(), run_.at.sandbox->outside, look);
  if (saved.pin && store_for_outside() != nullptr) {
    const std::scoped_lock lock(top.mutex_);
    top.run_.pins.push_back(std::move(saved.pin));
  }
  const std::scoped_lock lock(mutex_);
  run_.at.sandbox->outside = std::move(saved.outside);
}

/// Only between turns, since the model's calls must be followed by their results.
PADDOCK_INLINE void Driver::tell_of_restart() {
  if (!run_.at.sandbox || !run_.at.sandbox->news) return;
  tell_model(run_, {.text = mask_(*std::exchange(run_.at.sandbox->news, std::nullopt))});
}

/// Whether a new sandbox from the last checkpoint would be as good as this one.
PADDOCK_INLINE bool Driver::checkpoint_has_everything() const {
  if (outer_ != nullptr || !view_ || store_for_outside() == nullptr || !journal_->keeps_workspaces()) return false;
  const SandboxPosition& position = *run_.at.sandbox;
  if (!position.is_own() || position.behind || !skipped_.empty()) return false;
  if (position.outside && !position.outside->whole) return false;
  const auto is_ephemeral = [](const Entry& entry) { return entry.options.ephemeral; };
  const auto is_command = [](const audit::Entry& entry) { return std::holds_alternative<audit::Command>(entry.what); };
  return std::ranges::none_of(run_.session->manifest().entries, is_ephemeral) ||
         std::ranges::none_of(run_.audit, is_command);
}

PADDOCK_INLINE void Driver::keep_own_workspace() {
  if (journal_ != nullptr && journal_->keeps_workspaces()) keep_workspace(run_);
}

/// A paused run keeps its processes, so that an approval does not cost the agent its servers and shells.
PADDOCK_INLINE void Driver::stop_sandbox() {
  if (!run_.session) return;
  const Session& session = *run_.session;
  if (!run_.owns_session || run_.at.status == RunStatus::paused) {
    session.flush();
  } else {
    const SandboxSpan data{"stop", std::string(session.backend()), session.id()};
    recorder_->within(run_span_.id, data, [&](Span&, SandboxSpan&) { session.stop(); });
  }
  if (!shares_sandbox_) settle_mounted_git(session, root().run_.at.id);
  for (std::string& warning : take_warnings(session)) warn(std::move(warning));
}

/// Saves. Only then does it let go of a workspace that the run no longer needs kept: the run is complete, or it is
/// under way and a checkpoint has all of the files.
PADDOCK_INLINE void Driver::save_and_release() {
  auto& position = run_.at.sandbox;
  const bool checkpointed =
      run_.at.status == RunStatus::running && journal_ != nullptr && position && !position->behind;
  const bool releases = position && position->is_own() && (checkpointed || run_.at.status == RunStatus::completed);
  if (releases) position->keeper = Keeper::nobody;
  save();
  if (releases) ignoring_errors([&] { release_workspace(run_); });  // failing costs disk space, not the run
  if (position && position->spare && run_.session) ignoring_errors([&] { keep_only_if_edited(*run_.session); });
}

}  // namespace paddock::detail
