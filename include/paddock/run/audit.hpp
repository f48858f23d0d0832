#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace paddock {
namespace audit {

struct Revision {
  std::string path{};  ///< In the workspace.
  std::string commit{};
};

/// The run began to use a sandbox.
struct Sandbox {
  std::string backend{};
  std::string sandbox_id{};
  std::string manifest_hash{};
  std::vector<Revision> repositories{};
  std::string restored_from{};  ///< The snapshot's id, if the sandbox was restored from one.
};

struct Snapshot {
  std::string snapshot_id{};
  std::string sandbox_id{};
};

/// A call that acted on the sandbox.
struct Command {
  std::string call_id{};
  std::string tool{};
  std::string arguments{};
  bool failed = false;
  std::optional<int> exit_code{};  ///< None for a patch, or for a command that was interrupted or still running.
};

struct Decision {
  std::string call_id{};
  std::string agent{};
  std::string tool{};
  std::string arguments{};  ///< As the model gave them.
  bool approved = false;
  std::optional<std::string> edited_arguments{};
  std::string by{};
  std::string message{};
  std::optional<std::vector<std::string>> hosts{};  ///< Set if the decision was about these hosts, and not the call.
};

struct Entry {
  std::int64_t unix_ms = 0;
  std::variant<Sandbox, Snapshot, Command, Decision> what{};
};

}  // namespace audit

/// Records what a run and its nested runs did, and who approved it. `paddock::encode` converts it to JSON.
struct AuditRecord {
  std::string run_id{};
  std::string task_id{};
  std::string library_version{};  ///< The version that started the run.
  std::vector<audit::Entry> entries{};
};

}  // namespace paddock
