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
#include <paddock/sandbox/workspace_cache.hpp>
#include <paddock/tracing/recorder.hpp>

namespace paddock {

class RunStore;

/// The price of a million tokens, in any one currency.
struct Price {
  double input = 0;
  double output = 0;
  std::optional<double> cached_input{};  ///< Defaults to `input`.
  std::optional<double> cache_write{};   ///< For input written to the cache. Defaults to 1.25 times `input`.
};

/// No model request is sent once a limit is reached. Nested runs, compaction and memory count toward the limits, as
/// does the usage before a resume.
struct Budget {
  std::optional<std::int64_t> tokens{};
  std::optional<std::int64_t> requests{};
  std::optional<double> cost{};
  std::map<std::string, Price> prices{};  ///< The longest key that is a prefix of the model's name applies.
};

/// A run uses the first of these that exists: `session`, the resumed run's sandbox, and `session_state`. Otherwise it
/// makes a new sandbox from `snapshot` or the manifest.
struct SandboxOptions {
  std::optional<Session> session{};             ///< The caller's own session, which the run leaves running.
  std::optional<SessionState> session_state{};  ///< A sandbox that the caller persisted. It stays persisted.
  std::optional<ManifestSpec> manifest{};       ///< Overrides the runner's manifest, which overrides the agent's.
  std::string snapshot{};                       ///< What a new sandbox starts from; an id in the run's store.
  std::string cwd{};             ///< Where tools' relative paths start. It must exist, and does not confine.
  bool roll_back_mount = false;  ///< Lets a snapshot overwrite a host folder that is mounted as the root.
  ProgressCallback progress{};   ///< Reports on long copies and snapshots.
  /// Whether a follow-up first merges in what has changed in the host folders that the run copied.
  bool sync_host_changes = true;
  std::filesystem::path apply_record{};   ///< The `record` that `apply` was given for this run, if any.
  std::optional<WorkspaceCache> cache{};  ///< Makes later runs on the same folders start sooner. It needs a store.
};

struct RunOptions {
  std::optional<int> max_turns{};  ///< 10 by default; 100 where a sandbox agent takes part.
  ModelSettings settings{};        ///< These override each agent's settings.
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
  std::optional<std::string> previous_response_id{};  ///< Set it to "" to begin a chain of responses.
  std::optional<std::string> conversation_id{};
  std::optional<std::size_t> max_conversation_items{};  ///< The newest are read.

  SandboxOptions sandbox{};
  std::shared_ptr<RunStore> store{};  ///< Journals each step, so that the run survives a crash.
  std::string run_id{};               ///< Random by default. Up to 64 letters, digits, '_' or '-'.
  std::string task_id{};              ///< The application's name for the work, for the audit record.
  TraceOptions tracing{};
  /// How many turns in a row may only repeat earlier calls, of which one fails, before RepeatedCallError. It is 7 by
  /// default, and at least 3. With 0, repeats are neither pointed out to the model nor stopped.
  std::optional<int> max_repeats{};
};

}  // namespace paddock
