#pragma once

#include <paddock/run/driver.hpp>

#include <paddock/sandbox/workspace.hpp>

namespace paddock::detail {

PADDOCK_INLINE ManifestSpec Driver::trusted_manifest() const {
  const AgentSpec& agent = *find_agent(setup_.team, run_.at.sandbox ? run_.at.sandbox->agent : run_.at.agent);
  for (const auto* manifest : {&setup_.options.sandbox.manifest, &setup_.host.manifest, &agent.manifest}) {
    if (*manifest) return **manifest;
  }
  return {};
}

PADDOCK_INLINE Session Driver::open_session() {
  const SandboxOptions& options = setup_.options.sandbox;
  if (options.session) return *options.session;
  if (shares_sandbox_) return outer_->driver.sandbox();
  if (run_.session) return *run_.session;
  if (!setup_.host.backend) throw UserError("the run has no sandbox, since its runner has no backend");
  const AnySandboxClient& backend = *setup_.host.backend;
  if (const auto& earlier = run_.at.sandbox) {
    if (!earlier->session) {
      throw UserError("the run's sandbox was not kept with it: give its session in RunOptions::sandbox");
    }
    return Session::attach(backend, SessionState::from_json(parse_json(*earlier->session)), trusted_manifest(),
                           context_.stop());
  }
  if (options.session_state)
    return Session::attach(backend, *options.session_state, trusted_manifest(), context_.stop());
  return open_sandbox(backend, trusted_manifest(), {.stop = context_.stop(), .progress = options.progress});
}

PADDOCK_INLINE Session& Driver::sandbox() {
  const std::scoped_lock starting(sandbox_mutex_);
  if (view_) return *view_;
  const SandboxOptions& options = setup_.options.sandbox;
  const Session session = recorder_->within(agent_span_.id, SandboxSpan{"start"}, [&](Span&, SandboxSpan& span) {
    Session opened = open_session();
    span.backend = opened.backend();
    span.sandbox_id = opened.id();
    return opened;
  });
  const bool is_new = !run_.session || run_.session->id() != session.id();
  {
    const std::scoped_lock lock(mutex_);
    if (is_new) run_.owns_session = !options.session && !shares_sandbox_;
    if (!run_.at.sandbox) run_.at.sandbox = SandboxPosition{.agent = run_.at.agent};
    run_.session = session;
  }
  if (is_new && !shares_sandbox_) {
    audit::Sandbox entry{std::string(session.backend()), session.id(), session.manifest().hash()};
    for (auto& [path, commit] : revisions(session)) entry.repositories.push_back({std::move(path), std::move(commit)});
    add_to_audit(std::move(entry));
  }
  if (options.cwd.empty()) return view_.emplace(session);
  const auto folder = session.stat(options.cwd);
  if (!folder || folder->kind != FileKind::directory) {
    throw UserError(concat({"the run's cwd '", options.cwd, "' is no folder of the workspace"}));
  }
  return view_.emplace(session.in(options.cwd));
}

/// A paused run keeps its processes, so that an approval does not cost the agent its servers and shells.
PADDOCK_INLINE void Driver::end_sandbox() {
  if (!run_.session || !run_.owns_session || run_.at.status == RunStatus::paused) return;
  const Session& session = *run_.session;
  const SandboxSpan data{"stop", std::string(session.backend()), session.id()};
  recorder_->within(run_span_.id, data, [&](Span&, SandboxSpan&) { session.stop(); });
}

}  // namespace paddock::detail
