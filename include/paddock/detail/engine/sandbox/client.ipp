#pragma once

#include <paddock/sandbox/client.hpp>

#include <memory>

#include <paddock/detail/engine/sandbox/session_lease.hpp>
#include <paddock/detail/engine/sandbox_lease.hpp>

namespace paddock::detail {

inline void discard_even_if_edited(const Session& session) {
  cancel_keeping_if_edited(session);
  session.discard();
}

PADDOCK_INLINE void install_sandbox_support() {
  static constexpr SandboxSupport support{
      .lease = [](RunScope& scope) -> std::unique_ptr<SandboxLease> { return std::make_unique<SessionLease>(scope); },
      .manifest = [](const Session& session) -> const ManifestSpec& { return session.manifest(); },
      .features = [](const Session& session) { return session.features(); },
      .closed = [](const Session& session) { return session.closed(); },
      .diff = paddock::diff,
      .apply = paddock::apply,
      .undo = paddock::undo,
      .attach = [](const AnySandboxClient& client, const SessionState& kept) { return Session::attach(client, kept); },
      .persist = keep_sandbox,
      .release = [](const Session& session) { session.release(); },
      .discard = discard_even_if_edited};
  installed_sandbox_support = &support;
}

}  // namespace paddock::detail
