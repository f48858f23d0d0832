#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <variant>

#include <paddock/core/text.hpp>
#include <paddock/detail/engine/sandbox_lease.hpp>
#include <paddock/detail/engine/setup.hpp>
#include <paddock/run/data.hpp>

// Some options say how a run begins. A resume may give them again or leave them out, but it cannot change them.

namespace paddock::detail {

/// Throws UserError for an option that names another run, task or history than that of `run`.
inline void check_start_options_unchanged(const RunOptions& options, const RunData& run) {
  const auto refuse_if = [&](bool changed, std::string_view option) {
    if (!changed) return;
    throw UserError(concat({"the run ", run.at.id, " did not begin with this ", option,
                            ", and a resume cannot change it. Leave it out, or start a new run"}));
  };
  refuse_if(!options.run_id.empty() && options.run_id != run.at.id, "run_id");
  refuse_if(!options.task_id.empty() && options.task_id != run.at.task_id, "task_id");
  if (!run.at.server) return;
  const ServerHistory& server = *run.at.server;
  if (const auto& id = options.conversation_id) refuse_if(!server.conversation || *id != server.id, "conversation_id");
  if (const auto& id = options.previous_response_id) {
    const bool is_other = !id->empty() && *id != server.id && server.first_id && id != server.first_id;
    refuse_if(server.conversation || is_other, "previous_response_id");
  }
}

/// A sandbox that is still open keeps the path rules that it was opened with. Throws UserError if the manifest of a
/// resume would protect more.
inline void refuse_stricter_path_rules(const RunSetup& setup, const RunData& run) {
  const SandboxOptions& options = setup.options.sandbox;
  const auto& given = options.manifest ? options.manifest : setup.host.manifest;
  if (!given || given->policy.empty() || options.session) return;
  if (!run.session || !run.owns_session || sandbox_support().closed(*run.session)) return;
  const PathPolicy wanted = given->checked().policy;
  const PathPolicy& in_force = sandbox_support().manifest(*run.session).policy;
  const auto refuse = [&](const std::string& path) {
    throw UserError(concat({"the sandbox of the run ", run.at.id, " is still open, and cannot take the new rule on '",
                            printable(path), "'. Resume from saved state once no result holds the sandbox"}));
  };
  for (const std::string& path : wanted.denied) {
    if (in_force.can_read(path)) refuse(path);
  }
  for (const std::string& path : wanted.read_only) {
    if (in_force.can_write(path)) refuse(path);
  }
}

/// Returns the name of an option that is ignored because it selects another sandbox than the run's own, or an empty
/// string.
inline std::string_view unused_sandbox_option(const SandboxOptions& options, const RunData& run) {
  const auto& own = run.at.sandbox;
  // The audit of a nested run is kept by the outer one.
  if (!own || run.audit.empty() || options.session) return {};
  const auto was_used = [&](const std::string& id) {
    return !id.empty() && std::ranges::any_of(run.audit, [&](const audit::Entry& entry) {
      const auto* opened = std::get_if<audit::Sandbox>(&entry.what);
      return opened != nullptr && (opened->sandbox_id == id || opened->restored_from == id);
    });
  };
  if (const auto& state = options.session_state) {
    const bool has_own = (run.session && !sandbox_support().closed(*run.session)) || own->keeper != KeptFor::nobody ||
                         !own->snapshot.empty();
    return has_own && !was_used(state->id) && !was_used(state->snapshot_id.value_or("")) ? "session_state" : "";
  }
  return options.snapshot.empty() || options.snapshot == own->snapshot || was_used(options.snapshot) ? "" : "snapshot";
}

}  // namespace paddock::detail
