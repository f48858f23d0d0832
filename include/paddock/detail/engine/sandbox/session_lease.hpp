#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <stop_token>
#include <string>
#include <utility>
#include <vector>

#include <paddock/detail/engine/overview/overview.hpp>
#include <paddock/detail/engine/prompt_cache.hpp>
#include <paddock/detail/engine/run_scope.hpp>
#include <paddock/detail/engine/sandbox/checkpointer.hpp>
#include <paddock/detail/engine/sandbox/claim.hpp>
#include <paddock/detail/engine/sandbox/description.hpp>
#include <paddock/detail/engine/sandbox/opener.hpp>
#include <paddock/detail/engine/sandbox/stable_instructions.hpp>
#include <paddock/detail/workspace/credentials/mounted_credentials.hpp>

namespace paddock::detail {

inline Session in_folder_of_run(const Session& session, const std::string& cwd) {
  if (cwd.empty()) return session;
  const auto folder = session.stat(cwd);
  if (!folder || folder->kind != FileKind::directory) {
    throw UserError(concat({"the run's cwd '", cwd, "' is not a directory in the workspace"}));
  }
  return session.in(cwd);
}

/// Saved state is untrusted, so it can add only single hosts, and only if the sandbox's own policy lets an approver add
/// them.
inline void allow_approved_hosts(const Session& session, const std::vector<std::string>& hosts) {
  if (!session.network().asks()) return;
  for (const auto& host : hosts) {
    if (const auto target = HostPort::parse(host)) session.allow_host(*target);
  }
}

/// The lease of a run that has a backend, or a session of the caller's.
class SessionLease final : public SandboxLease {
 public:
  explicit SessionLease(RunScope& scope) : scope_(scope) {}

  [[nodiscard]] Session& session() override {
    const std::scoped_lock lock(mutex_);
    if (!view_) start();
    const std::string& user = scope_.spec().run_as;
    return user.empty() ? *view_ : user_views_.try_emplace(user, view_->as(user)).first->second;
  }

  [[nodiscard]] std::string id() override { return session().id(); }

  std::string prepare_agent(RunContext& context) override {
    const Session& view = session();
    start_capabilities(context);
    const StableInstructions stable(scope_, std::string(view.root()));
    std::string text;
    for (const auto& capability : scope_.spec().capabilities) {
      if (!capability.instructions) continue;
      const std::string own = capability.instructions(context);
      const std::string part = concat({capability.name, " of ", scope_.spec().name});
      append_paragraph(text, capability.name == "Memory"   ? stable.first_memory(part, own)
                             : capability.name == "Skills" ? stable.first_with_notice(part, own)
                                                           : own);
    }
    append_paragraph(text, describe_workspace(view));
    append_paragraph(text, stable.first_with_notice(concat({"sandbox of ", view.user()}), describe_conditions(view)));
    if (scope_.spec().options.bearings) append_paragraph(text, overview_for(std::string(view.user()), context));
    return text;
  }

  bool replace_expired(const SandboxGoneError& error) override {
    if (!can_rebuild()) return false;
    ++rebuilds_;
    scope_.warn(restored_sandbox_warning(error));
    ignoring_errors([&] { run_.session->discard(); });
    scope_.machine.apply(lose_sandbox);
    view_.reset();
    user_views_.clear();
    (void)session();
    if (scope_.active->started() && scope_.spec().sandboxed) start_capabilities(scope_.run_context);
    return true;
  }

  [[nodiscard]] bool can_undo_commands() const override {
    return scope_.machine.read(
        [](const RunData& run) { return run.session && run.session->contained() && !run.at.sandbox->behind; });
  }

  /// The trace gets a span for each refused connection too.
  SandboxNotes notes_on_call(std::uint64_t span) override {
    const Session& view = session();
    SandboxNotes notes;
    for (const Refusal& refusal : view.take_refusals()) {
      Span refused = scope_.recorder.begin(span, span_of("refuse " + refusal.target.text(), view));
      refused.error = refusal.message();
      scope_.recorder.end(std::move(refused));
      notes.text += concat({"\n[", refusal.message(), "]"});
      if (view.network().asks() && refusal.reason == Refusal::Reason::not_listed) {
        notes.refused_hosts.push_back(refusal.target.text());
      }
    }
    notes.text += withheld_files_notice(view);
    return notes;
  }

  void allow_hosts(const std::vector<std::string>& hosts) override {
    if (is_shared_) return scope_.outer->lease->allow_hosts(hosts);
    allow_approved_hosts(session(), hosts);
    scope_.machine.apply(approve_hosts, hosts);
  }

  void checkpoint() override {
    if (scope_.journal == nullptr) return;
    if (is_shared_) return scope_.outer->lease->checkpoint();
    const std::scoped_lock lock(mutex_);
    if (view_) checkpointer_.checkpoint();
  }

  std::string notes_on_checkpoint(bool names_paths) override {
    if (scope_.journal == nullptr || !scope_.spec().sandboxed) return {};
    const Session& view = session();
    return view.local<CheckpointNotices>()->take_for_model(view, names_paths);
  }

  void save_outside_files() override {
    const std::scoped_lock lock(mutex_);
    if (view_ && !is_shared_) checkpointer_.save_outside_files(true);
  }

  /// A paused run keeps its processes, so that an approval does not cost the agent its servers and shells.
  void stop(bool is_checkpointed) override {
    if (!run_.session) return;
    const Session& whole = *run_.session;
    if (!run_.owns_session || run_.at.status == RunStatus::paused) {
      whole.flush();
    } else {
      scope_.recorder.within(scope_.run_span.id, span_of("stop", whole), [&](Span&, SandboxSpan&) { whole.stop(); });
    }
    if (!is_shared_) deliver_mounted_commits(whole, scope_.root().run.at.id);
    if (scope_.outer == nullptr) forking::update_record_of_mount(scope_, whole);
    pass_on_warnings(whole);
    if (is_checkpointed && run_.at.status == RunStatus::failed && view_ && checkpointer_.has_everything()) {
      scope_.machine.apply(mark_workspace_disposable);
    }
  }

  void keep_workspace_for_resume() override { checkpointer_.keep_workspace(); }

  /// A failure here costs disk space, and not the run.
  void release_after_save(bool is_unneeded) override {
    if (is_unneeded) ignoring_errors([&] { release_workspace(run_); });
    if (run_.session && run_.at.sandbox->spare) ignoring_errors([&] { keep_only_if_edited(*run_.session); });
  }

  void end() override { claim_.release(run_); }

 private:
  static SandboxSpan span_of(std::string operation, const Session& sandbox) {
    return {std::move(operation), std::string(sandbox.backend()), sandbox.id()};
  }

  /// The run takes the session only once nothing can fail, so that a bad start changes nothing.
  void start() {
    auto opened = scope_.recorder.within(scope_.agent_span.id, SandboxSpan{"start"}, [&](Span&, SandboxSpan& span) {
      OpenedSandbox made = SandboxOpener(scope_).open();
      span = span_of("start", made.session);
      return made;
    });
    const Session& whole = opened.session;
    SandboxPosition& position = opened.position;
    const std::stop_token& stop_token = scope_.run_context.stop();
    if (opened.owned) claim_.take(whole, run_, scope_.journal != nullptr);
    const Session view = in_folder_of_run(whole, scope_.options.sandbox.cwd);
    if (position.hosts) allow_approved_hosts(whole, *position.hosts);

    const Snapshots* snapshots = scope_.journal != nullptr ? &scope_.journal->snapshots() : nullptr;
    HostChanges changes;
    if (scope_.outer == nullptr && opened.owned && position.keeper != KeptFor::caller &&
        !forking::has_files_for_input(scope_)) {
      changes = take_host_changes(whole, run_, snapshots, scope_.options.sandbox, stop_token);
    }
    if (changes.baseline_moved && snapshots != nullptr && !position.first_snapshot.empty()) {
      Snapshot baseline = store_baseline_snapshot(whole, *snapshots, position.first_snapshot, stop_token);
      position.first_snapshot = baseline.id;
      scope_.add_to_audit(audit::Snapshot{baseline.id, whole.id()});
      scope_.machine.apply(pin_snapshot, std::move(baseline.pin));
    }
    std::optional<Snapshot> snapshot;
    if (snapshots != nullptr && !is_shared_) snapshot = checkpointer_.take(whole, stop_token);
    if (snapshot && opened.owned && position.first_snapshot.empty()) checkpointer_.keep_baseline(whole, *snapshot);

    const bool is_restored = !opened.restored_from.empty();
    if (opened.owned) {
      const bool is_other = run_.at.sandbox && !run_.at.sandbox->id.empty() && run_.at.sandbox->id != whole.id();
      const std::string notice =
          restore_outside(whole, checkpointer_.store(), position.outside, is_restored || is_other, stop_token);
      if (!notice.empty()) append_notice(position, notice);
      if (position.spare) cancel_keeping_if_edited(whole);
    }
    if (!is_shared_) {
      checkpointer_.restart();
      if (!run_.session || run_.session->id() != whole.id()) scope_.add_to_audit(audit_entry_of(opened));
      scope_.machine.apply(decide_reruns, is_restored && whole.contained());
    }
    scope_.machine.apply(take_sandbox, whole, std::move(position), opened.owned);
    view_ = view;
    if (snapshot) checkpointer_.record(std::move(*snapshot));
    pass_on_warnings(whole);
    report(changes);
  }

  static audit::Sandbox audit_entry_of(const OpenedSandbox& opened) {
    const Session& whole = opened.session;
    audit::Sandbox entry{std::string(whole.backend()), whole.id(), whole.manifest().hash(), {}, opened.restored_from};
    for (auto& [path, commit] : revisions(whole)) entry.repositories.push_back({std::move(path), std::move(commit)});
    return entry;
  }

  void report(const HostChanges& changes) {
    if (!changes.conflicts.empty()) {
      const auto more = changes.conflicts.size() - 1;
      scope_.warn(
          concat({"the agent does not see your edits to '", printable(changes.conflicts.front()), "'",
                  more == 0 ? "" : concat({" and ", std::to_string(more), " more"}), ", since they overlap its own"}));
    }
    // The model's last call must be followed by its result.
    if (std::string notice = changes.describe(); !notice.empty() && run_.reply.empty()) {
      scope_.machine.apply(tell_model, Message{.text = scope_.mask(std::move(notice))});
    }
  }

  void pass_on_warnings(const Session& whole) {
    for (std::string& warning : take_warnings(whole)) scope_.warn(std::move(warning));
  }

  void start_capabilities(RunContext& context) {
    for (const auto& capability : scope_.spec().capabilities) {
      if (capability.on_start) capability.on_start(context);
    }
  }

  /// It is gathered once for each user, and saved with the run.
  std::string overview_for(const std::string& user, const RunContext& context) {
    const auto known = std::ranges::find_if(
        run_.bearings, [&](const WorkspaceOverview& kept) { return !kept.part && kept.user == user; });
    if (known != run_.bearings.end()) return known->text;
    const bool team_has_shell = std::ranges::any_of(scope_.setup.team, [](const AgentSpec& agent) {
      return std::ranges::count(agent.capabilities, "Shell", &CapabilitySpec::name) != 0;
    });
    std::string text = scope_.mask(gather_overview(context, team_has_shell));
    scope_.machine.apply(record_overview, WorkspaceOverview{user, text});
    return text;
  }

  /// Whether the run's own sandbox has expired, and a checkpoint can take its place.
  [[nodiscard]] bool can_rebuild() const {
    if (scope_.journal == nullptr || is_shared_ || !run_.session || !run_.owns_session) return false;
    if (run_.at.sandbox->snapshot.empty() || rebuilds_ == limits::sandbox_rebuilds) return false;
    try {
      (void)run_.session->driver().stat(".");  // the error may have been about another sandbox
      return false;
    } catch (const SandboxError& error) {
      return dynamic_cast<const SandboxGoneError*>(&error) != nullptr;
    }
  }

  RunScope& scope_;
  const RunData& run_ = scope_.run;
  const bool is_shared_ = scope_.nesting.shares_sandbox;
  SandboxClaim claim_;
  int rebuilds_ = 0;

  std::mutex mutex_;  // guards the members below, and is taken before any machine's lock
  Checkpointer checkpointer_{scope_};
  std::optional<Session> view_;
  std::map<std::string, Session> user_views_;  // for agents with `run_as`
};

}  // namespace paddock::detail
