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
/// so the engine reaches it only through these functions.
struct SandboxSupport {
  std::unique_ptr<SandboxLease> (*lease)(RunScope&);

  // Each of these calls the Session member or the free function of the same name.
  const ManifestSpec& (*manifest)(const Session&);
  Feature (*features)(const Session&);
  bool (*closed)(const Session&);
  std::string (*diff)(const Session&, const DiffOptions&);
  ApplyReport (*apply)(const Session&, const ApplyOptions&);
  ApplyReport (*undo)(const Session&, const UndoOptions&);
  Session (*attach)(const AnySandboxClient&, const SessionState&);
  void (*persist)(const Session&);
  void (*release)(const Session&);
  void (*discard)(const Session&);
};

/// Null until the program makes its first AnySandboxClient. It is therefore set wherever there is a backend or a
/// Session. It is visible so that shared libraries have one copy, even if they hide their symbols.
[[gnu::visibility("default")]] inline std::atomic<const SandboxSupport*> installed_sandbox_support = nullptr;

inline const SandboxSupport& sandbox_support() { return *installed_sandbox_support; }

}  // namespace paddock::detail
