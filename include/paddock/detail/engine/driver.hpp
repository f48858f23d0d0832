#pragma once

#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <paddock/detail/engine/active_agent.hpp>
#include <paddock/detail/engine/machine.hpp>
#include <paddock/detail/engine/run_journal.hpp>
#include <paddock/detail/engine/run_masker.hpp>
#include <paddock/detail/engine/sandbox_claim.hpp>
#include <paddock/detail/engine/setup.hpp>
#include <paddock/detail/io/timer.hpp>
#include <paddock/run/error.hpp>
#include <paddock/run/limits.hpp>

namespace paddock::detail {

/// `text`, and what a call had printed when it was cut off.
inline std::string with_output_so_far(std::string_view text, std::string_view output) {
  return concat({text, output.empty() ? "" : "\nOutput before it was cut off:\n", output});
}

class LiveModel;
struct LiveRun;

/// Does what the state machine asks, in this process, until the run completes, pauses or fails.
///
/// driver.ipp has the loop; driver_model.ipp, driver_tools.ipp and driver_sandbox.ipp each have one kind of work.
/// Only concurrent tools and parallel guardrails run on other threads, and they change `run_` under `mutex_`.
///
/// Each step that must not be repeated is saved before anyone is told of it, and a call's effect on the workspace is in
/// a checkpoint before its result is saved. So a crash at any point leaves a journal that agrees with its snapshot.
class Driver final : public RunServices {
 public:
  /// A ToolContext that knows its call, so that a tool can nest a run in it.
  struct CallContext : ToolContext {
    CallContext(Driver& owner, std::stop_token stop, const ToolCall& made, Call& open, std::uint64_t span_id, bool only)
        : ToolContext(owner, std::move(stop), made, idempotency_key_of(owner.run_, open)),
          driver(owner),
          entry(open),
          span(span_id),
          alone(only) {}

    Driver& driver;
    Call& entry;
    std::uint64_t span;
    bool alone;                          ///< Whether no other call runs beside it.
    std::vector<std::string> refused{};  ///< The hosts to ask an approver about.
    std::string latest_output{};         ///< As the tool last gave it to `output_so_far`.
    bool saves_output = false;           ///< Whether that goes into the journal too.
  };

  /// Unwinds a call that is to be made again: its nested run has paused, or `failure` ends the run.
  struct CallPutOff {
    std::exception_ptr failure{};
  };

  PADDOCK_INLINE Driver(const Setup& setup, RunData run, RunJournal* journal, LiveModel* live = nullptr);
  PADDOCK_INLINE Driver(const Setup& setup, RunData run, CallContext& outer, bool shares_sandbox);
  [[nodiscard]] PADDOCK_INLINE RunState execute();

  /// As `execute`, but gives nothing where the journal ends a step. The next call goes on from there.
  [[nodiscard]] PADDOCK_INLINE std::optional<RunState> advance();

  /// Gives the run up between steps, as it is.
  [[nodiscard]] PADDOCK_INLINE RunState leave();

  [[nodiscard]] const RunData& run() const { return run_; }
  [[nodiscard]] const Setup& setup() const { return setup_; }
  [[nodiscard]] PADDOCK_INLINE std::optional<RunData> nested_run(const CallContext& call) const;

  [[nodiscard]] const ContextRef& context() const override { return setup_.context; }
  [[nodiscard]] std::string_view run_id() const override { return run_.at.id; }
  [[nodiscard]] std::string_view agent() const override { return run_.at.agent; }
  [[nodiscard]] PADDOCK_INLINE std::string conversation_key() const override;
  [[nodiscard]] PADDOCK_INLINE Usage usage() const override;
  [[nodiscard]] PADDOCK_INLINE Session& sandbox() override;
  [[nodiscard]] bool owns_sandbox() const override { return run_.owns_session; }
  [[nodiscard]] PADDOCK_INLINE const AnyModel& model() const override;
  [[nodiscard]] const ModelSettings& settings() const override { return agent_settings_; }
  [[nodiscard]] const TraceOptions& tracing() const override { return recorder_->options(); }
  PADDOCK_INLINE ModelResponse ask(const ModelRequest& request) override;
  PADDOCK_INLINE void warn(std::string message) override;
  PADDOCK_INLINE void report(ToolNews kind, std::string_view call_id, std::string_view text) override;
  PADDOCK_INLINE void keep_output(ToolContext& call, std::string_view text) override;

 private:
  /// A session, and what the run is to record of it.
  struct Opened {
    Session session;
    SandboxPosition position;
    bool owned = true;
    std::string restored_from{};
  };

  // The loop.
  PADDOCK_INLINE void begin();
  PADDOCK_INLINE RunStatus loop();
  PADDOCK_INLINE void conclude(std::exception_ptr& failure);
  PADDOCK_INLINE std::exception_ptr note_failure();
  PADDOCK_INLINE void enter_agent();
  PADDOCK_INLINE void leave_agent();
  PADDOCK_INLINE void start_agent(RunContext& context);
  PADDOCK_INLINE void end_turn();
  PADDOCK_INLINE std::optional<std::string> find_output();
  PADDOCK_INLINE Verdict judge_output(const std::string& output);
  PADDOCK_INLINE void send_back(std::string_view why);
  PADDOCK_INLINE void save();
  PADDOCK_INLINE void store_conversation();
  PADDOCK_INLINE void emit(const Event& event);
  PADDOCK_INLINE void announce(const Item& item);
  PADDOCK_INLINE void add_to_audit(decltype(audit::Entry::what) what);
  [[nodiscard]] PADDOCK_INLINE Driver& root();

  // The model.
  PADDOCK_INLINE void call_model();
  PADDOCK_INLINE ModelResponse ask_beside_guardrails();
  PADDOCK_INLINE ModelResponse ask_active_agent(const std::stop_token& stop);
  PADDOCK_INLINE bool consult(const std::function<void(RunContext&, Turn&)>& adviser, RunContext& context);
  PADDOCK_INLINE ModelResponse respond(const ModelRequest& request, std::span<const Item> news);
  PADDOCK_INLINE void accept(const ModelResponse& response);
  [[nodiscard]] PADDOCK_INLINE LiveRun live_run();
  PADDOCK_INLINE void check_budget();
  PADDOCK_INLINE void count(const Usage& usage, const std::string& model);

  // Tools and handoffs.
  PADDOCK_INLINE void screen_calls();
  PADDOCK_INLINE void screen(Call& call, RunContext& context);
  PADDOCK_INLINE void run_tools(const std::vector<std::size_t>& calls);
  PADDOCK_INLINE void run_call(Call& call, bool alone, const std::stop_token& stop);
  PADDOCK_INLINE ToolOutput run_guarded(const ToolSpec& tool, CallContext& context, std::exception_ptr& fatal);
  PADDOCK_INLINE ToolOutput invoke(const ToolSpec& tool, CallContext& context, std::exception_ptr& fatal);
  PADDOCK_INLINE void answer(Call& call, ToolOutput output, std::vector<std::string> hosts_to_ask = {});
  PADDOCK_INLINE void apply_standing_decision(Call& call);
  PADDOCK_INLINE void hand_off();
  [[nodiscard]] static PADDOCK_INLINE Repeat repeat_of(const ToolSpec& tool, const CallContext& call);
  PADDOCK_INLINE void settle_interrupted_calls();

  // The sandbox.
  PADDOCK_INLINE Opened open_session();
  PADDOCK_INLINE void start_sandbox();
  PADDOCK_INLINE bool can_rebuild_sandbox();
  PADDOCK_INLINE void surviving_expiry(const std::function<void()>& work);
  PADDOCK_INLINE std::vector<std::string> report_refusals(std::uint64_t span, ToolOutput& output);
  PADDOCK_INLINE void admit_hosts(const std::vector<std::string>& hosts);
  [[nodiscard]] PADDOCK_INLINE ManifestSpec trusted_manifest() const;
  PADDOCK_INLINE Snapshot take_snapshot(const Session& session, const std::stop_token& stop);
  PADDOCK_INLINE void note_snapshot(Snapshot snapshot);
  PADDOCK_INLINE void checkpoint();
  [[nodiscard]] PADDOCK_INLINE const Snapshots* store_for_outside() const;
  PADDOCK_INLINE void checkpoint_outside(bool is_last);
  PADDOCK_INLINE void tell_of_restart();
  [[nodiscard]] PADDOCK_INLINE bool checkpoint_has_everything() const;
  PADDOCK_INLINE void keep_own_workspace();
  PADDOCK_INLINE void stop_sandbox();
  PADDOCK_INLINE void save_and_release();

  /// Calls one hook of the run, then that of the active agent.
  template <class Hook, class... Arguments>
  void call_hooks(Hook Hooks::* hook, Arguments&... arguments) {
    for (const Hooks* hooks : {&setup_.options.hooks, &active_->spec().options.hooks}) {
      if (hooks->*hook) (hooks->*hook)(arguments...);
    }
  }

  /// Asks a guardrail inside a span, and throws `Trip` if it trips. Without `may_reject`, a rejection trips too.
  template <class Trip, class Check>
  Verdict guard(const std::string& name, std::uint64_t parent, bool may_reject, const Check& check) {
    return recorder_->within(parent, GuardrailSpan{name}, [&](Span&, GuardrailSpan& span) {
      Verdict verdict = check();
      span.tripped = verdict.kind != Verdict::Kind::allow;
      if (span.tripped && (!may_reject || verdict.kind == Verdict::Kind::trip)) throw Trip(name, verdict.message);
      return verdict;
    });
  }

  const Setup& setup_;
  RunData run_;
  RunJournal* journal_;  // the root's
  LiveModel* live_ = nullptr;
  CallContext* outer_ = nullptr;
  bool shares_sandbox_ = false;
  bool begun_ = false;
  RunMasker mask_{setup_, run_, outer_ != nullptr ? &outer_->driver.mask_ : nullptr};
  StopScope stop_;
  RunContext context_;

  std::optional<Recorder> own_recorder_;
  Recorder* recorder_;
  Span run_span_;
  Span agent_span_;
  std::size_t traced_items_ = 0;

  std::optional<ActiveAgent> active_;
  std::vector<const AgentSpec*> started_agents_;
  ModelSettings agent_settings_;

  // Those of the model call being made.
  ModelSettings settings_;
  std::string instructions_;
  std::string_view reminder_;  // for a model that keeps giving no answer
  ModelTraits traits_;

  SandboxClaim claim_;
  std::optional<Session> view_;
  int rebuilds_ = 0;
  std::size_t audit_at_start_ = 0;             // the length of the root's audit record when the sandbox was taken up
  std::map<std::string, Session> user_views_;  // for agents with `run_as`
  std::vector<Skipped> skipped_;               // by the last snapshot
  std::vector<std::string> warnings_;
  mutable std::mutex mutex_;
  std::mutex sandbox_mutex_;  // for the views and snapshots; taken before `mutex_`
  std::mutex event_mutex_;
};

}  // namespace paddock::detail

#ifndef PADDOCK_COMPILED
#include <paddock/detail/engine/driver.ipp>
#include <paddock/detail/engine/driver_model.ipp>
#include <paddock/detail/engine/driver_sandbox.ipp>
#include <paddock/detail/engine/driver_tools.ipp>
#endif
