#pragma once

#include <paddock/sandbox/client.hpp>

#include <memory>
#include <string>

#include <paddock/detail/engine/sandbox/session_lease.hpp>
#include <paddock/detail/engine/sandbox/spare_workspace.hpp>
#include <paddock/detail/engine/sandbox_lease.hpp>

namespace paddock::detail {

class SessionSupport final : public SandboxSupport {
 public:
  [[nodiscard]] std::unique_ptr<SandboxLease> lease(RunScope& scope) const override {
    return std::make_unique<SessionLease>(scope);
  }
  [[nodiscard]] const ManifestSpec& manifest(const Session& session) const override { return session.manifest(); }
  [[nodiscard]] Feature features(const Session& session) const override { return session.features(); }
  [[nodiscard]] bool closed(const Session& session) const override { return session.closed(); }
  [[nodiscard]] std::string diff(const Session& session, const DiffOptions& options) const override {
    return paddock::diff(session, options);
  }
  [[nodiscard]] ApplyReport apply(const Session& session, const ApplyOptions& options) const override {
    return paddock::apply(session, options);
  }
  [[nodiscard]] ApplyReport undo(const Session& session, const UndoOptions& options) const override {
    return paddock::undo(session, options);
  }
  [[nodiscard]] Session attach(const AnySandboxClient& backend, const SessionState& state) const override {
    return Session::attach(backend, state);
  }
  void persist(const Session& session) const override { session.persist(); }
  void release(const Session& session) const override { session.release(); }
  void discard(const Session& session) const override {
    cancel_keeping_if_edited(session);
    session.discard();
  }
};

PADDOCK_INLINE void install_sandbox_support() {
  static const auto* const support = new SessionSupport;  // a run on another thread may outlive static objects
  installed_sandbox_support = support;
}

}  // namespace paddock::detail
