#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include <paddock/agent/guardrail.hpp>
#include <paddock/agent/hooks.hpp>
#include <paddock/run/conversation.hpp>
#include <paddock/run/error.hpp>
#include <paddock/run/event.hpp>
#include <paddock/run/state.hpp>
#include <paddock/sandbox/transfer.hpp>
#include <paddock/tracing/recorder.hpp>

namespace paddock {

class RunStore;

/// For a million tokens, in any one currency.
struct Price {
  double input = 0;
  double output = 0;
  std::optional<double> cached_input{};  ///< As `input` by default.
};

/// No model request is sent once a limit is reached. Nested runs, compaction and memory count, as do earlier resumes.
struct Budget {
  std::optional<std::int64_t> tokens{};
  std::optional<std::int64_t> requests{};
  std::optional<double> cost{};
  std::map<std::string, Price> prices{};  ///< By the longest key with which the model's name starts.
};

/// A run's sandbox is the first of: `session`; the resumed run's; `session_state`; a new one from `snapshot` or the
/// manifest.
struct SandboxOptions {
  std::optional<Session> session{};             ///< The caller's; the run leaves it running.
  std::optional<SessionState> session_state{};  ///< Of a sandbox that the caller persisted; the run leaves it so.
  std::optional<ManifestSpec> manifest{};       ///< In place of the runner's, which is in place of the agent's.
  std::string snapshot{};                       ///< What a new sandbox starts from; an id in the run's store.
  std::string cwd{};             ///< Where tools' relative paths start. It must exist, and does not confine.
  bool roll_back_mount = false;  ///< Lets a snapshot overwrite a host folder that is mounted as the root.
  ProgressCallback progress{};   ///< Told of long copies and snapshots.
  /// Whether a follow-up first merges in what has changed in the host folders that the run copied.
  bool sync_host_changes = true;
  std::filesystem::path apply_record{};  ///< The `record` that `apply` was given for this run, if any.
};

struct RunOptions {
  std::optional<int> max_turns{};  ///< 10 by default; 100 where a sandbox agent takes part.
  ModelSettings settings{};        ///< What it sets replaces each agent's.
  Budget budget{};
  std::optional<Duration> timeout{};  ///< For this `run` or `resume`.
  std::stop_token stop{};

  /// Called for each event, one at a time, on the run's thread or a concurrent tool's.
  std::function<void(const Event&)> on_event{};
  bool deltas = true;  ///< Whether a watched run streams its model calls.
  Hooks hooks{};
  std::vector<InputGuardrail> input_guardrails{};
  std::vector<OutputGuardrail<>> output_guardrails{};
  std::vector<ToolGuardrail> tool_guardrails{};

  // At most one of these three keeps the history of earlier runs.
  std::shared_ptr<Conversation> conversation{};
  std::optional<std::string> previous_response_id{};  ///< Empty to begin a chain of responses.
  std::optional<std::string> conversation_id{};
  std::optional<std::size_t> max_conversation_items{};  ///< The newest are read.

  SandboxOptions sandbox{};
  std::shared_ptr<RunStore> store{};  ///< Journals each step, so that the run survives a crash.
  std::string run_id{};               ///< Random by default. Up to 64 letters, digits, '_' or '-'.
  std::string task_id{};              ///< The application's name for the work, for the audit record.
  TraceOptions tracing{};
};

}  // namespace paddock
