#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <paddock/agent/turn.hpp>
#include <paddock/core/history.hpp>
#include <paddock/detail/sandbox/session_class.hpp>
#include <paddock/run/audit.hpp>
#include <paddock/sandbox/snapshot_store.hpp>

// The state of a run, as a value. The plain structs here are stored field by field, and their enums by name.

namespace paddock {

/// A stored run that is still `running` either has an owner or has lost it in a crash.
enum class RunStatus : std::uint8_t { running, paused, completed, failed };

/// Why a run failed.
enum class Failure : std::uint8_t { none, error, cancelled, max_turns, budget, timeout, guardrail };

/// Where a fork came from. That run may have been removed since.
struct RunParent {
  std::string run_id{};
  int step = 0;

  bool operator==(const RunParent&) const = default;
};

namespace detail {

enum class Stage : std::uint8_t { proposed, awaiting_approval, rejected, approved, started, done };

/// Whether a call may run again if a crash finds it `started`.
enum class Repeat : std::uint8_t { never, from_checkpoint, always };

struct CallProgress {
  Stage stage = Stage::proposed;
  bool handoff = false;
  bool concurrent = false;
  Repeat repeat = Repeat::never;
  bool failed = false;
  bool edited = false;
  bool posted = false;                    ///< Whether its result has gone to the outbox.
  std::optional<std::string> text_key{};  ///< For a text tool called as a function: the parameter that holds the text.
  /// The hosts that the sandbox refused while the call ran, as `host:port`. The call then has its result, but waits for
  /// approval. Either decision moves it to `rejected`, which here means answered but not yet announced. This member
  /// stays set only after an approval.
  std::optional<std::vector<std::string>> hosts{};
  std::optional<std::string> source{};  ///< The tool's source, since another source may take over the name.
  std::optional<std::string> output{};  ///< What a `started` call had printed when it was last saved.
  std::optional<bool> search{};  ///< Set for a call of paddock's tool search, which does none of the agent's work.

  bool operator==(const CallProgress&) const = default;
};

/// History that the server keeps.
struct ServerHistory {
  bool conversation = false;  ///< Whether `id` names a conversation, rather than the previous response.
  std::string id{};
  std::size_t seen = 0;                   ///< How many leading items of history the server has.
  std::optional<std::string> first_id{};  ///< The previous response that the run began from. Version 1 did not keep it.
};

/// A decision for the rest of the run.
struct StandingDecision {
  std::string agent{};
  std::string tool{};
  bool approved = false;
  std::string by{};
  std::string message{};
  std::optional<std::string> source{};

  /// Returns the value of `tool` for a decision on `call`. For refused hosts, it is a name that no tool can have.
  static std::string_view subject(const ToolCall& call, const CallProgress& progress) {
    return progress.hosts ? std::string_view("(network)") : call.name;
  }

  [[nodiscard]] bool covers(const std::string& caller, const ToolCall& call, const CallProgress& progress) const {
    return agent == caller && tool == subject(call, progress) && source == progress.source;
  }
};

/// One of the latest distinct calls.
struct RecentCall {
  std::int64_t digest = 0;  ///< Of the tool, the arguments and the result.
  int failures = 0;         ///< In how many turns it has failed. It goes back to 1 when the model does something new.
  int turn = 0;             ///< The last turn that made the call.
};

/// What a run remembers in order to notice a model that repeats failing calls.
struct RecentCalls {
  std::vector<RecentCall> calls{};  ///< The latest is last.
  int repeats = 0;                  ///< How many turns in a row have only repeated these calls.
  int turn = 0;                     ///< The last turn that made a call.
  std::string tool{};               ///< The tool that failed last.
};

/// Says who needs a workspace to stay persisted.
enum class KeptFor : std::uint8_t { nobody, run, caller };

/// What a sandbox held outside its workspace at its latest checkpoint.
struct OutsideState {
  std::string snapshot{};  ///< Holds the home folders and /tmp. Empty if there was nothing to save.
  /// What the snapshot lacks, described for the model: what is lost with the sandbox, and what is lost when it stops.
  std::vector<std::string> lost_with_sandbox{};
  std::vector<std::string> lost_on_stop{};
  bool whole = true;                   ///< Whether the snapshot has all of the home folders, apart from caches.
  std::vector<std::string> running{};  ///< The command lines of the running processes.
  bool knows_processes = true;         ///< If not, `running` is empty whatever was running.

  bool operator==(const OutsideState&) const = default;
};

/// Where the run stood that was forked or rewound. It is kept until a sandbox has been opened at the chosen step.
struct Restart {
  std::string run{};
  std::string first_snapshot{};
  std::string snapshot{};
  bool may_be_mounted = false;  ///< Whether that run worked in the user's folder, if its manifest mounts one.
  bool crashed = false;
};

struct SandboxPosition {
  bool shared = false;  ///< Whether this is the outer run's sandbox. If so, that run holds the members below.
  std::string backend{};
  std::string id{};  ///< Empty for the caller's live session, or where the backend cannot attach.
  KeptFor keeper = KeptFor::nobody;
  std::string first_snapshot{};  ///< What `diff` and `apply` compare with.
  std::string snapshot{};        ///< The latest checkpoint.
  bool behind = false;           ///< Whether that checkpoint may lack the work of a finished call.
  /// The approved hosts. They apply only if the backend uses `Network::ask`.
  std::optional<std::vector<std::string>> hosts{};
  std::optional<OutsideState> outside{};  ///< Empty if there was nothing.
  std::optional<std::string> news{};      ///< A notice of a restart, which the model has not yet been given.
  /// Set if the run failed and its checkpoint is complete. The workspace is then kept only if it was edited since.
  std::optional<bool> spare{};
  /// While it is set, `snapshot` is that of the chosen step, and `id` names only a workspace that is to be deleted.
  std::optional<Restart> restart{};

  /// Whether the run is responsible for keeping, releasing or deleting the sandbox.
  [[nodiscard]] bool is_own() const { return !id.empty() && keeper != KeptFor::caller; }
  [[nodiscard]] SessionState session_state() const { return {.backend = backend, .id = id}; }
};

/// The most input tokens that a model's server has been found to take.
struct TokenLimit {
  std::string model{};
  std::int64_t tokens = 0;
};

/// The last request that a server read whole, kept to notice a server that drops part of a later one.
struct MeasuredRequest {
  std::string model{};
  std::int64_t tokens = 0;  ///< By the server's count.
  std::size_t preamble_bytes = 0;
  std::size_t history_bytes = 0;
  std::size_t items = 0;
  std::int64_t rewrites = 0;
  bool counts_follow_size = false;  ///< Whether the server's count has been seen to grow with the history.
};

/// The part of a run's state that has a fixed size.
struct Position {
  std::string id{};
  std::string task_id{};
  std::string title{};
  std::string trace_id{};
  std::string library_version{};
  std::int64_t started_unix_ms = 0;
  std::int64_t revision = 0;  ///< How many entries its journal has.
  RunStatus status = RunStatus::paused;
  Failure failure = Failure::none;
  std::string error{};

  std::vector<std::string> team{};
  std::string agent{};
  std::vector<std::string> tool_users{};  ///< Agents that have called a tool, and so are no longer forced to.
  std::vector<StandingDecision> standing{};

  int turns = 0;
  int allowance_start = 0;  ///< The turn limit counts from here.
  Usage usage{};
  double cost = 0;
  std::optional<std::string> unpriced_model{};
  std::string model{};  ///< The model that answered last.
  TokenCount reported{};
  /// Those of nested runs too. It only grows, and a journal's entry holds only what is new in it.
  std::optional<std::vector<Repair>> repairs{};

  // Indices into `items`.
  std::size_t run_begin = 0;
  std::size_t task_begin = 0;
  std::size_t task_end = 0;
  std::size_t tail_begin = 0;
  std::int64_t rewrites = 0;  ///< How often `base` has changed.
  bool input_checked = true;

  std::string reply_id{};
  bool reply_posted = false;
  std::optional<std::string> handoff{};  ///< The agent that takes over when this turn ends.
  std::optional<std::string> final_output{};

  std::optional<ServerHistory> server{};
  std::optional<std::string> conversation{};
  std::optional<SandboxPosition> sandbox{};
  std::optional<RecentCalls> recent{};  ///< Unset unless a recent call has failed.

  std::optional<std::string> cache_key{};  ///< It is stored, so that a copy of the run under another id keeps it.
  std::optional<std::vector<TokenLimit>> token_limits{};
  std::optional<MeasuredRequest> measured{};

  std::optional<RunParent> parent{};
  std::optional<int> rewinds{};
  std::optional<std::string> family{};  ///< For a fork, the trace id of its first ancestor.
};

inline bool is_forked_or_rewound(const Position& at) { return at.parent || at.rewinds; }

/// Returns what a run has in common with all its forks, and with theirs.
inline const std::string& family_of(const Position& at) { return at.family ? *at.family : at.trace_id; }

/// The description of the workspace for the agents that run as one user. It never changes, so that prompt caches stay
/// valid.
struct WorkspaceOverview {
  std::string user{};
  std::string text{};
  std::optional<std::string> part{};  ///< If set, `text` is this other part of the prompt, and `user` is empty.
};

struct RunData;

/// One call of the open turn.
struct Call {
  std::size_t item = 0;  ///< Its index in the reply.
  CallProgress progress{};
  std::optional<Item> result{};
  std::vector<RunData> nested;  ///< The run of an agent that is used as a tool; at most one.
};

struct RunData {
  Position at{};
  std::vector<Item> items{};          ///< Every item of every closed turn. It only grows.
  std::vector<audit::Entry> audit{};  ///< It only grows.
  std::vector<Item> base{};           ///< History as it was last rewritten.
  std::vector<Item> staged{};         ///< Input that waits for the open turn to close.
  std::vector<Item> reply{};          ///< The open turn, which an approver may still edit.
  std::vector<Call> calls{};
  std::vector<Item> outbox{};                 ///< Items not yet written to the conversation store.
  std::vector<WorkspaceOverview> bearings{};  ///< It only grows.

  // Not stored.
  History history{};  ///< `base`, then `items` from `tail_begin` on.
  std::optional<Session> session{};
  bool owns_session = true;
  std::vector<SnapshotStore::Hold> pins{};  ///< These protect the snapshots that the journal does not name yet.

  [[nodiscard]] const ToolCall& call(const Call& entry) const { return *reply[entry.item].as<ToolCall>(); }
  /// The part of `items` that the caller gave last.
  [[nodiscard]] std::span<const Item> task() const {
    return std::span(items).first(at.task_end).subspan(at.task_begin);
  }
};

/// Calls `visit` with `run` and with each run nested in it.
template <class Data, class Visit>
void for_each_run(Data& run, const Visit& visit) {
  visit(run);
  for (auto& call : run.calls) {
    for (auto& nested : call.nested) for_each_run(nested, visit);
  }
}

}  // namespace detail
}  // namespace paddock
