#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include <paddock/detail/engine/active_agent.hpp>
#include <paddock/detail/engine/answers.hpp>
#include <paddock/detail/engine/budget.hpp>
#include <paddock/detail/engine/context_window.hpp>
#include <paddock/detail/engine/machine.hpp>
#include <paddock/detail/engine/prompt_cache.hpp>
#include <paddock/detail/engine/repairs.hpp>
#include <paddock/detail/engine/run_journal.hpp>
#include <paddock/detail/engine/run_masker.hpp>
#include <paddock/detail/engine/sandbox_lease.hpp>
#include <paddock/detail/engine/setup.hpp>
#include <paddock/detail/io/timer.hpp>
#include <paddock/run/error.hpp>
#include <paddock/run/limits.hpp>

namespace paddock::detail {

class RunScope;

/// A call that has no result yet, and will be made again: its nested run has paused, or `error` ends the run.
struct Deferred {
  std::exception_ptr error{};
};

/// The only kind of ToolContext that a run gives to its tools. It knows its call, so that a tool can nest a run in it.
struct CallContext : ToolContext {
  RunScope& scope;
  const Call& entry;
  std::uint64_t span;
  bool alone;                   ///< Whether no other call runs beside it.
  std::string latest_output{};  ///< As the tool last gave it to `output_so_far`.
  bool saves_output = false;    ///< Whether that goes into the journal too.
  /// Set by a nested run that could not complete. The tool's output is then unused.
  std::optional<Deferred> deferred{};
};

/// Where a nested run sits in the run around it.
struct Nesting {
  CallContext* call = nullptr;  ///< Null if the run is not nested.
  bool shares_sandbox = false;
};

/// What the parts of the engine share while one run is driven: the machine, the active agent, and the ways to save,
/// trace and report. It is also the run as callbacks see it.
class RunScope final : public RunServices {
 public:
  RunScope(const RunSetup& given, RunData data, RunJournal* root_journal, Nesting nested)
      : setup(given),
        nesting(nested),
        outer(nested.call != nullptr ? &nested.call->scope : nullptr),
        journal(root_journal),
        machine(std::move(data)),
        recorder(outer != nullptr ? outer->recorder
                                  : own_recorder_.emplace(options.tracing, run.at.trace_id, setup.team[0].name)) {}

  [[nodiscard]] RunScope& root() { return outer != nullptr ? outer->root() : *this; }
  [[nodiscard]] const AgentSpec& spec() const { return active->spec(); }

  void enter_agent() {
    active.emplace(*find_agent(setup.team, run.at.agent), setup.team);
    settings_ = spec().options.settings;
    settings_.override_with(options.settings);
    if (!run.at.cache_key) {
      const Position* around = outer != nullptr ? &outer->run.at : nullptr;
      machine.apply(set_cache_key, cache_key_for(run.at, options.tracing.group_id, around));
    }
    if (!settings_.prompt_cache_key) settings_.prompt_cache_key = run.at.cache_key;
    agent_span = recorder.begin(run_span.id, AgentSpan{spec().name});
    if (options.on_event) emit(AgentChanged{spec().name});
  }

  /// Starting is deferred until the agent has work to do, so that a blocking guardrail or a pause does not open a
  /// sandbox.
  void start_agent(RunContext& starter) {
    if (active->started()) return;
    const bool opens_sandbox = spec().sandboxed && !run.at.sandbox;
    const std::size_t known_overviews = run.bearings.size();
    active->start(starter, spec().sandboxed ? lease->prepare_agent(starter) : std::string());
    if (opens_sandbox || run.bearings.size() != known_overviews) save();
    if (std::ranges::count(started_agents, &spec()) == 0) started_agents.push_back(&spec());
    call_hooks(&Hooks::on_agent_start, starter);
  }

  /// Tells the model what has changed in its sandbox. Call it only between turns, since results must follow calls.
  void give_sandbox_notice() {
    if (!run.at.sandbox || !run.at.sandbox->news) return;
    machine.apply(tell_model, Message{.text = mask(machine.apply(take_restart_notice))});
  }

  void leave_agent() {
    if (agent_span.id != 0) recorder.end(std::exchange(agent_span, {}));
  }

  /// Ends the trace, and gives up the run.
  [[nodiscard]] RunState release() {
    lease->end();
    leave_agent();
    run_span.data = RunSpan{run.at.usage};
    recorder.end(std::move(run_span));
    return RunState(machine.release(), own_recorder_ ? own_recorder_->take() : Trace(), std::move(warnings_));
  }

  /// A nested run is saved as part of the call that holds it. Without a journal, that matters only once it stops.
  void save() {
    if (journal == nullptr && (outer == nullptr || run.at.status == RunStatus::running)) return;
    if (outer == nullptr) return machine.apply(save_to_journal, *journal);
    machine.read([&](const RunData& nested) {
      outer->machine.apply(keep_nested_run, nesting.call->entry, nested);
      outer->save();
    });
  }

  void store_conversation() {
    if (run.outbox.empty() || !run.at.input_checked) return;
    save();  // so that a resume after a crash knows what to look for
    options.conversation->append(run.outbox);
    machine.apply(clear_outbox);
    save();
  }

  void add_to_audit(decltype(audit::Entry::what) what) { root().machine.apply(record_audit, std::move(what)); }

  void emit(const Event& event) {
    if (!options.on_event) return;
    const std::scoped_lock lock(event_mutex_);
    try {
      options.on_event(event);
    } catch (const Error&) {
      throw;
    } catch (const std::exception& error) {
      throw CallbackError(mask(error.what()));  // so that a tool which reports progress does not seem to have failed
    }
  }

  void announce(std::span<const Item> items) {
    if (!options.on_event) return;
    for (const Item& item : items) emit(ItemAdded{run.at.agent, item});
  }

  /// Adds a warning to the result, unless it is there already. It sends no event, and so it cannot fail.
  void warn_quietly(std::string message) {
    message = mask(std::move(message));
    const std::scoped_lock lock(warnings_mutex_);
    if (std::ranges::count(warnings_, message) == 0) warnings_.push_back(std::move(message));
  }

  /// Calls one hook of the run, then that of the active agent.
  template <class Hook, class... Arguments>
  void call_hooks(Hook Hooks::* hook, Arguments&... arguments) {
    for (const Hooks* hooks : {&options.hooks, &spec().options.hooks}) {
      if (hooks->*hook) (hooks->*hook)(arguments...);
    }
  }

  /// Asks a guardrail inside a span, and throws `Trip` if it trips. Without `may_reject`, a rejection trips too.
  template <class Trip, class Check>
  Verdict guard(const std::string& name, std::uint64_t parent, bool may_reject, const Check& check) {
    return recorder.within(parent, GuardrailSpan{name}, [&](Span&, GuardrailSpan& span) {
      Verdict verdict = check();
      span.tripped = verdict.kind != Verdict::Kind::allow;
      if (span.tripped && (!may_reject || verdict.kind == Verdict::Kind::trip)) throw Trip(name, verdict.message);
      return verdict;
    });
  }

  /// Every model call of a run passes here, to be limited, traced and counted. The span shows `new_input`.
  ModelResponse respond(const ModelRequest& request, std::span<const Item> new_input) {
    throw_if_stopped(request.stop);
    budget.check();
    return recorder.within(agent_span.id, ModelSpan{}, [&](Span&, ModelSpan& span) {
      if (recorder.keeps_content()) span.input.assign(new_input.begin(), new_input.end());
      span.model = request.settings.model ? *request.settings.model : model().traits().name;
      ModelResponse response = respond_with_repairs(request, span.model);
      for (Item& item : response.items) mask.mask(item);
      if (response.model.empty()) response.model = span.model;
      budget.charge(response.usage, response.model);
      span.model = response.model;
      span.response_id = response.id;
      span.usage = response.usage;
      if (recorder.keeps_content()) span.output = response.items;
      for (Repair& repair : response.repairs) keep_repair(repair);
      return response;
    });
  }

  [[nodiscard]] const ContextRef& context() const override { return setup.context; }
  [[nodiscard]] std::string_view run_id() const override { return run.at.id; }
  [[nodiscard]] std::string_view agent() const override { return run.at.agent; }
  [[nodiscard]] Session& sandbox() override { return lease->session(); }
  [[nodiscard]] bool owns_sandbox() const override { return run.owns_session; }
  [[nodiscard]] const ModelSettings& settings() const override { return settings_; }
  [[nodiscard]] const TraceOptions& tracing() const override { return recorder.options(); }

  [[nodiscard]] const AnyModel& model() const override {
    return spec().options.model ? *spec().options.model : setup.host.model;
  }

  [[nodiscard]] Usage usage() const override {
    return machine.read([](const RunData& data) { return data.at.usage; });
  }

  [[nodiscard]] std::string conversation_key() const override {
    if (run.at.server && run.at.server->conversation) return run.at.server->id;
    if (run.at.conversation) return *run.at.conversation;
    return options.tracing.group_id.empty() ? run.at.id : options.tracing.group_id;
  }

  ModelResponse ask(const ModelRequest& request) override {
    ModelSettings merged{.model = settings_.model,
                         .store = settings_.store,
                         .prompt_cache_key = settings_.prompt_cache_key,
                         .extra_headers = settings_.extra_headers};
    merged.override_with(request.settings);
    StopScope either(run_context.stop());
    const std::stop_callback link(request.stop, [&] { either.request_stop(); });
    return ask_until_answered(
        {request.input, merged, request.instructions, request.tools, request.output_schema, request.prompt,
         request.previous_response_id, request.conversation_id, request.stream, request.on_event, either.token()},
        [this](const ModelRequest& attempt) {
          ModelResponse response = respond(attempt, attempt.input.items());
          if (!DroppedInputCheck::applies(attempt, response)) return response;
          if (const auto error = DroppedInputCheck(attempt, response).error()) throw ContextLengthError(*error);
          return response;
        });
  }

  [[nodiscard]] std::string first_text(std::string_view part, std::string text) override {
    return machine.apply(keep_first_text, part, std::move(text));
  }

  void warn(std::string message) override {
    message = mask(std::move(message));
    if (outer != nullptr) outer->warn(message);
    {
      const std::scoped_lock lock(warnings_mutex_);
      warnings_.push_back(message);
    }
    emit(Warning{std::move(message)});
  }

  void report(ToolEventKind kind, std::string_view call_id, std::string_view text) override {
    if (outer == nullptr && !options.on_event) return;
    std::string masked = mask(std::string(text));
    if (outer != nullptr) outer->report(kind, nesting.call->call().id, masked);
    if (!options.on_event) return;
    if (kind == ToolEventKind::progress) return emit(ToolProgress{std::string(call_id), std::move(masked)});
    emit(CommandOutput{std::string(call_id), std::move(masked)});
  }

  void keep_output(ToolContext& tool_context, std::string_view text) override {
    auto& call = static_cast<CallContext&>(tool_context);
    call.latest_output = to_utf8(text);
    if (!call.saves_output || call.stop().stop_requested()) return;
    machine.apply(keep_partial_output, call.entry, abridge(mask(call.latest_output), limits::saved_output_bytes));
    ignoring_errors([&] { save(); });  // a store that stays broken fails the call's own save
  }

 private:
  /// The root run keeps the repairs, so that they outlast a nested run.
  ModelResponse respond_with_repairs(const ModelRequest& request, const std::string& name) {
    try {
      const auto known = root().repairs_.current();
      if (!known) return model().respond(request);
      ModelRequest informed = request;
      informed.repairs = *known;
      return model().respond(informed);
    } catch (const SpentUsage& spent) {
      budget.charge(spent.usage, name);
      throw;
    }
  }

  void keep_repair(Repair& repair) {
    repair.description = abridge(mask(std::move(repair.description)), limits::repair_description_bytes);
    if (root().machine.apply(remember_repair, repair) && !repair.description.empty()) warn(repair.description);
  }

  std::optional<Recorder> own_recorder_;  // it comes first, since `recorder` refers to it

  ModelSettings settings_;
  std::vector<std::string> warnings_;
  std::mutex warnings_mutex_;
  std::mutex event_mutex_;

 public:
  const RunSetup& setup;
  const RunOptions& options = setup.options;
  const Nesting nesting;
  RunScope* const outer;      ///< Null if the run is not nested.
  RunJournal* const journal;  ///< The root run's journal. Null if that run has no store.

  Machine machine;
  const RunData& run = machine.run();
  BudgetMeter budget{options.budget, machine, outer != nullptr ? &outer->budget : nullptr};
  RunMasker mask{setup, run, outer != nullptr ? &outer->mask : nullptr};
  StopScope stop{options.stop, options.timeout};
  RunContext run_context{*this, stop.token()};

  Recorder& recorder;
  Span run_span;
  Span agent_span;
  std::size_t traced_items = run.items.size();  ///< How many items earlier model spans have shown.

  std::optional<ActiveAgent> active;
  std::vector<const AgentSpec*> started_agents;
  const bool may_have_sandbox =
      setup.host.backend || options.sandbox.session || run.session || (outer != nullptr && outer->may_have_sandbox);
  std::unique_ptr<SandboxLease> lease =
      may_have_sandbox ? sandbox_support().lease(*this) : std::make_unique<SandboxLease>();

 private:
  RepairList repairs_{machine};
};

}  // namespace paddock::detail
