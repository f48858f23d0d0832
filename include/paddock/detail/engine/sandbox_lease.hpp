#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include <paddock/agent/context.hpp>
#include <paddock/run/data.hpp>
#include <paddock/sandbox/change.hpp>

namespace paddock::detail {

class RunScope;

/// What the sandbox adds to a call's output.
struct SandboxNotes {
  std::string text{};
  std::vector<std::string> refused_hosts{};  ///< Those that an approver could allow.
};

/// A run's use of its sandbox while it is driven: it opens the sandbox on first use, takes checkpoints, and decides
/// what is left of it when the run stops. This base class serves a run that cannot have a sandbox.
class SandboxLease {
 public:
  virtual ~SandboxLease() = default;

  /// The sandbox as the active agent's user sees it. It is opened if need be.
  [[nodiscard]] virtual Session& session() {
    throw UserError("the run has no sandbox, since its runner has no backend");
  }
  [[nodiscard]] virtual std::string id() { return {}; }

  /// Starts the active agent's capabilities, and returns what its model is told about them and about the workspace.
  virtual std::string prepare_agent(RunContext& /*context*/) {
    (void)session();
    return {};
  }

  /// Opens a new sandbox from the last checkpoint, if the run's own has expired. Returns whether it did.
  virtual bool replace_expired(const SandboxGoneError& /*error*/) { return false; }

  /// Whether going back to the last checkpoint would undo all that a command does now.
  [[nodiscard]] virtual bool can_undo_commands() const { return false; }

  virtual SandboxNotes notes_on_call(std::uint64_t /*span*/) { return {}; }
  virtual void allow_hosts(const std::vector<std::string>& /*hosts*/) { (void)session(); }

  /// Takes a snapshot, if the run has a store. It cannot be cancelled, since the step before it must not be lost.
  virtual void checkpoint() {}

  /// Tells the model what checkpoints leave out. A command chooses the paths, so they appear only if `names_paths`.
  virtual std::string notes_on_checkpoint(bool /*names_paths*/) { return {}; }

  // When the run stops, the driver calls these in this order.

  virtual void save_outside_files() {}
  /// `is_checkpointed` says whether the last `checkpoint` and `save_outside_files` both succeeded.
  virtual void stop(bool /*is_checkpointed*/) {}
  virtual void keep_workspace_for_resume() {}
  /// Call it after the run is saved. `is_unneeded` says whether a resume can do without the workspace.
  virtual void release_after_save(bool /*is_unneeded*/) {}
  /// Lets another copy of the run use the sandbox.
  virtual void end() {}
};

/// All that the engine needs of the sandbox's code. A header-only program without a sandbox does not include that code,
/// so the engine reaches it only through this interface.
class SandboxSupport {
 public:
  virtual ~SandboxSupport() = default;

  [[nodiscard]] virtual std::unique_ptr<SandboxLease> lease(RunScope& scope) const = 0;

  // Each of these is the member of Session, or the function, that has its name.
  [[nodiscard]] virtual const ManifestSpec& manifest(const Session& session) const = 0;
  [[nodiscard]] virtual Feature features(const Session& session) const = 0;
  [[nodiscard]] virtual bool closed(const Session& session) const = 0;
  [[nodiscard]] virtual std::string diff(const Session& session, const DiffOptions& options) const = 0;
  [[nodiscard]] virtual ApplyReport apply(const Session& session, const ApplyOptions& options) const = 0;
  [[nodiscard]] virtual ApplyReport undo(const Session& session, const UndoOptions& options) const = 0;
  [[nodiscard]] virtual Session attach(const AnySandboxClient& backend, const SessionState& state) const = 0;
  virtual void persist(const Session& session) const = 0;
  virtual void release(const Session& session) const = 0;
  virtual void discard(const Session& session) const = 0;
};

/// Null until the program makes its first AnySandboxClient. It is therefore set wherever there is a backend or a
/// Session.
inline std::atomic<const SandboxSupport*> installed_sandbox_support = nullptr;

inline const SandboxSupport& sandbox_support() { return *installed_sandbox_support; }

}  // namespace paddock::detail
