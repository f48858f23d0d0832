#pragma once

#include <paddock/detail/engine/driver.hpp>

#include <algorithm>
#include <memory>

#include <paddock/detail/engine/answers.hpp>
#include <paddock/detail/engine/bearings/bearings.hpp>
#include <paddock/detail/engine/live.hpp>
#include <paddock/detail/engine/resume_options.hpp>
#include <paddock/detail/engine/workspaces.hpp>
#include <paddock/detail/workspace/credentials/maskers.hpp>

namespace paddock::detail {

PADDOCK_INLINE Driver::Driver(const Setup& setup, RunData run, RunJournal* journal, LiveModel* live)
    : setup_(setup),
      run_(std::move(run)),
      journal_(journal),
      live_(live),
      stop_(setup.options.stop, setup.options.timeout),
      context_(*this, stop_.token()),
      recorder_(&own_recorder_.emplace(setup.options.tracing, run_.at.trace_id, setup.team[0].name)),
      traced_items_(run_.items.size()) {}

PADDOCK_INLINE Driver::Driver(const Setup& setup, RunData run, CallContext& outer, bool shares_sandbox)
    : setup_(setup),
      run_(std::move(run)),
      journal_(outer.driver.journal_),
      outer_(&outer),
      shares_sandbox_(shares_sandbox),
      stop_(setup.options.stop, setup.options.timeout),
      context_(*this, stop_.token()),
      recorder_(outer.driver.recorder_),
      traced_items_(run_.items.size()) {}

PADDOCK_INLINE RunState Driver::execute() { return advance().value(); }

PADDOCK_INLINE RunState Driver::leave() {
  claim_.release(run_);
  leave_agent();
  run_span_.data = RunSpan{run_.at.usage};
  recorder_->end(std::move(run_span_));
  return RunState(std::move(run_), own_recorder_ ? own_recorder_->take() : Trace(), std::move(warnings_));
}

PADDOCK_INLINE std::optional<RunState> Driver::advance() {
  std::exception_ptr failure;
  try {
    if (!begun_) {
      if (!shares_sandbox_) recorder_->mask_with(mask_.fixed());
      mask_.mask_input(run_);
      run_span_ = recorder_->begin(outer_ != nullptr ? outer_->span : 0, RunSpan{});
      begin();
      begun_ = true;
      settle_interrupted_calls();
    }
    run_.at.status = loop();
    if (run_.at.status == RunStatus::running) return std::nullopt;
  } catch (...) {
    if (outer_ == nullptr && journal_ != nullptr && journal_->retries(std::current_exception())) throw;
    failure = note_failure();
  }
  if (begun_) conclude(failure);  // otherwise the store and the workspace stay as they were

  if (failure) run_span_.error = run_.at.error;
  RunState state = leave();
  if (!failure) return state;
  try {
    std::rethrow_exception(failure);
  } catch (Error& error) {
    error.set_state(std::make_shared<const RunState>(std::move(state)));
    throw;
  }
}

/// Stores may reorder an item's keys.
inline bool ends_with_items(std::span<const Item> items, std::span<const Item> tail) {
  const auto parsed = [](const Item& item) { return parse_json(item.json()); };
  return items.size() >= tail.size() && std::ranges::equal(items.last(tail.size()), tail, {}, parsed, parsed);
}

PADDOCK_INLINE void Driver::begin() {
  const bool crashed = run_.at.status == RunStatus::running;
  // The conversation may have taken these just before a crash or a lost connection.
  if (run_.at.input_checked && !run_.outbox.empty() &&
      ends_with_items(setup_.options.conversation->items(), run_.outbox)) {
    run_.outbox.clear();
  }
  if (run_.at.failure == Failure::max_turns) run_.at.allowance_start = run_.at.turns;
  run_.at.failure = Failure::none;
  run_.at.error.clear();
  enter_agent();
  if (const auto option = unused_sandbox_option(setup_.options.sandbox, run_); !option.empty()) {
    warn(concat(
        {"the run goes on with its own files, so sandbox.", option, " is not used. Only a new run starts from it"}));
  }
  if (run_.at.sandbox) surviving_expiry([&] { (void)sandbox(); });
  run_.at.status = RunStatus::running;
  // There may be nothing left to do but what capabilities do after a run.
  if (crashed && run_.at.final_output) start_agent(context_);
  save_and_release();
}

PADDOCK_INLINE RunStatus Driver::loop() {
  const auto* asked = root().setup_.halt;
  for (;;) {
    if (std::ranges::any_of(run_.calls, [](const Call& call) { return call.progress.stage == Stage::done; }))
      post_turn(run_);
    store_conversation();
    const Step next = next_step(run_);
    if (std::holds_alternative<step::Finish>(next)) return RunStatus::completed;
    if (std::holds_alternative<step::AwaitApproval>(next)) {
      if (live_ == nullptr || !live_->await_decision(live_run())) return RunStatus::paused;
    }

    const bool is_work = std::holds_alternative<step::CallModel>(next) || std::holds_alternative<step::RunTools>(next);
    if (is_work && outer_ == nullptr && journal_ != nullptr && journal_->ends_step(run_)) return RunStatus::running;

    const Halt halt = asked != nullptr ? asked->load() : Halt::none;
    if (halt == Halt::pause) return RunStatus::paused;
    if (halt == Halt::cancel_after_turn && outer_ == nullptr && run_.reply.empty()) throw CancelledError();
    throw_if_stopped(context_.stop());

    if (run_.reply.empty()) tell_of_restart();
    surviving_expiry([&] {
      std::visit(
          Overloaded{[&](step::TakeInput) { take_input(run_); }, [&](step::CallModel) { call_model(); },
                     [&](step::ScreenCalls) { screen_calls(); },
                     [&](const step::RunTools& batch) { run_tools(batch.calls); }, [&](step::HandOff) { hand_off(); },
                     [&](step::EndTurn) { end_turn(); }, [](step::AwaitApproval) {}, [](step::Finish) {}},
          next);
    });
  }
}

/// Cuts each absolute path to its last part. One in quotes may hold spaces.
inline std::string without_host_paths(std::string_view text) {
  std::string out;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char before = i == 0 ? ' ' : text[i - 1];
    if (text[i] == '/' && std::string_view(" \n'\"([=").find(before) != std::string_view::npos) {
      const auto end = before == '\'' || before == '"' ? text.find(before, i) : text.find_first_of(" \n)]", i);
      if (const auto last = text.substr(0, end).rfind('/'); last != i) {
        out += "...";
        i = last;
      }
    }
    out += text[i];
  }
  return out;
}

/// Records the exception being handled as the run's failure, and returns it as an Error.
PADDOCK_INLINE std::exception_ptr Driver::note_failure() {
  const auto note = [&](Failure kind, const Error& error, std::exception_ptr thrown = std::current_exception()) {
    run_.at.status = RunStatus::failed;
    run_.at.failure = kind;
    run_.at.error =
        without_host_paths(strict_masker(run_.session ? run_.session->manifest() : trusted_manifest())(error.what()));
    return thrown;
  };
  const auto instead = [&](Failure kind, const auto& error) {
    return note(kind, error, std::make_exception_ptr(error));
  };
  try {
    throw;
  } catch (const CancelledError& error) {
    if (!stop_.expired()) return note(Failure::cancelled, error);
    const auto limit = std::to_string(setup_.options.timeout->count());
    return instead(Failure::timeout, RunTimeoutError("the run timed out after " + limit + " ms"));
  } catch (const MaxTurnsError& error) {
    return note(Failure::max_turns, error);
  } catch (const BudgetError& error) {
    return note(Failure::budget, error);
  } catch (const TripwireError& error) {
    return note(Failure::guardrail, error);
  } catch (const Error& error) {
    return note(Failure::error, error);
  } catch (const std::exception& error) {
    return instead(Failure::error, CallbackError(mask_(error.what())));
  } catch (...) {
    return instead(Failure::error, CallbackError("a callback threw what is no std::exception"));
  }
}

inline std::string message_of(const std::exception_ptr& failure) {
  try {
    std::rethrow_exception(failure);
  } catch (const std::exception& error) {
    return error.what();
  }
}

/// Keeps all that can be kept. Each part is tried even if an earlier one fails.
PADDOCK_INLINE void Driver::conclude(std::exception_ptr& failure) {
  const auto attempt = [&](const auto& work) {
    try {
      work();
    } catch (const std::exception& error) {
      if (!failure) {
        failure = note_failure();
      } else if (error.what() != message_of(failure) && std::ranges::count(warnings_, mask_(error.what())) == 0) {
        warnings_.push_back(mask_(error.what()));
      }
    }
  };
  if (failure && !run_.calls.empty()) post_turn(run_);
  attempt([&] { store_conversation(); });

  std::optional<RunState> so_far;
  for (const AgentSpec* agent : started_agents_) {
    for (const auto& capability : agent->capabilities) {
      if (!capability.after_run) continue;
      if (!so_far) so_far.emplace(run_);
      attempt([&] {
        try {
          capability.after_run(context_, *so_far);
        } catch (const std::exception& error) {
          warn(concat({capability.name, ": ", error.what()}));
        }
      });
    }
  }
  bool is_saved = false;
  attempt([&] {
    failure ? checkpoint() : surviving_expiry([&] { checkpoint(); });
    checkpoint_outside(true);
    is_saved = true;
  });
  attempt([&] {
    stop_sandbox();
    if (is_saved && run_.at.status == RunStatus::failed && checkpoint_has_everything()) run_.at.sandbox->spare = true;
  });
  if (run_.at.status != RunStatus::completed) attempt([&] { keep_own_workspace(); });
  attempt([&] { save_and_release(); });
}

PADDOCK_INLINE void Driver::enter_agent() {
  const AgentSpec& spec = *find_agent(setup_.team, run_.at.agent);
  active_.emplace(spec, setup_.team);
  agent_settings_ = spec.options.settings;
  agent_settings_.override_with(setup_.options.settings);
  agent_span_ = recorder_->begin(run_span_.id, AgentSpan{spec.name});
  if (setup_.options.on_event) emit(AgentChanged{spec.name});
}

PADDOCK_INLINE void Driver::leave_agent() {
  if (agent_span_.id != 0) recorder_->end(std::exchange(agent_span_, {}));
}

inline bool has_shell(const AgentSpec& agent) {
  return std::ranges::count(agent.capabilities, "Shell", &CapabilitySpec::name) != 0;
}

/// Put off until the agent has work to do, so that a blocking guardrail or a pause costs no sandbox.
PADDOCK_INLINE void Driver::start_agent(RunContext& context) {
  if (active_->started()) return;
  const bool opens_sandbox = active_->spec().sandboxed && !run_.at.sandbox;
  const std::size_t known_bearings = run_.bearings.size();
  active_->start(context, [&] {
    const std::string user(context.sandbox().user());
    const auto known = std::ranges::find(run_.bearings, user, &Bearings::user);
    if (known != run_.bearings.end()) return known->text;
    std::string text = mask_(gather_bearings(context, std::ranges::any_of(setup_.team, has_shell)));
    const std::scoped_lock lock(mutex_);
    run_.bearings.push_back({user, text});
    return text;
  });
  if (opens_sandbox || run_.bearings.size() != known_bearings) save();
  if (std::ranges::count(started_agents_, &active_->spec()) == 0) started_agents_.push_back(&active_->spec());
  call_hooks(&Hooks::on_agent_start, context);
}

/// The final output that the open turn gives, if it gives one.
PADDOCK_INLINE std::optional<std::string> Driver::find_output() {
  const AgentSpec& spec = active_->spec();
  if (run_.at.handoff) return std::nullopt;
  if (!run_.calls.empty()) {
    if (!spec.options.tool_use_behavior) return std::nullopt;
    std::vector<ToolOutcome> outcomes;
    for (const Call& call : run_.calls) {
      if (run_.call(call).form == CallForm::approval) return std::nullopt;  // the server waits for the answer
      if (!call.progress.failed) outcomes.push_back({run_.call(call).name, call.result->as<ToolResult>()->text});
    }
    return outcomes.empty() ? std::nullopt : spec.options.tool_use_behavior(context_, outcomes);
  }
  // A live model's message only says that the talk is over, and may be empty.
  const Message* answer = live_ != nullptr ? run_.reply.back().as<Message>() : find_answer(run_.reply);
  if (answer == nullptr) return std::nullopt;  // only the server's own work, such as a compaction
  const std::string& text = answer->text;
  if (!spec.output.wrapped) return text;
  const Json wrapper = parse_json(text);
  if (!wrapper.contains("response")) throw JsonError("'response' is missing");
  return dump_json(member(wrapper, "response"));
}

/// The first rejection by an output guardrail, if any. A trip is thrown.
PADDOCK_INLINE Verdict Driver::judge_output(const std::string& output) {
  for (const auto* guardrails : {&setup_.options.output_guardrails, &active_->spec().output_guardrails}) {
    for (const auto& guardrail : *guardrails) {
      Verdict verdict = guard<OutputTripwireError>(guardrail.name, agent_span_.id, true,
                                                   [&] { return guardrail.check(context_, output); });
      if (verdict.kind != Verdict::Kind::allow) return verdict;
    }
  }
  return Verdict::allow();
}

/// `why` may quote a command's output, so it gets no role above the user's.
PADDOCK_INLINE void Driver::send_back(std::string_view why) {
  const std::size_t reply_begin = run_.items.size();
  const bool answer_only = run_.calls.empty();
  refuse_output(run_);
  traced_items_ = run_.items.size();
  tell_model(run_, {.text = abridge(mask_(concat({rejection_heading, why})), limits::rejection_bytes)});
  save();
  for (std::size_t i = answer_only ? reply_begin : traced_items_; i < run_.items.size(); ++i) announce(run_.items[i]);
}

PADDOCK_INLINE void Driver::end_turn() {
  const AgentSpec& spec = active_->spec();
  std::optional<std::string> output;
  try {
    output = find_output();
    if (output && spec.output.check) spec.output.check(*output);
  } catch (const JsonError& error) {
    refuse_output(run_);
    throw OutputSchemaError(concat({"the answer of '", spec.name, "' does not fit its output type: ", error.what()}));
  }
  Verdict verdict;
  try {
    if (output) verdict = judge_output(*output);
  } catch (const TripwireError&) {
    refuse_output(run_);  // after any other error, resuming makes the checks again
    throw;
  }
  if (verdict.kind != Verdict::Kind::allow) return send_back(verdict.message);

  const auto target = run_.at.handoff;
  const auto handoff = std::ranges::find(spec.handoffs, target, &HandoffSpec::agent);
  std::optional<std::vector<Item>> kept;
  if (handoff != spec.handoffs.end() && handoff->options.filter) {
    // The filter comes first: if it throws, the next agent must not get the whole history on resume.
    require_own_history(run_);
    std::vector<Item> whole(run_.history.begin(), run_.history.end());
    append_open_turn(run_, whole);
    kept = handoff->options.filter(whole);
  }

  const std::size_t reply_begin = run_.items.size();
  const bool answer_only = run_.calls.empty();
  traced_items_ = reply_begin + run_.reply.size();
  close_turn(run_);
  if (kept) rewrite_history(run_, *kept);
  run_.at.final_output = output;
  run_.at.agent = std::exchange(run_.at.handoff, {}).value_or(run_.at.agent);
  save();

  for (std::size_t i = reply_begin; answer_only && i < run_.items.size(); ++i) announce(run_.items[i]);
  if (output && !answer_only && run_.at.server) {
    warn("the server has not seen the last tool results: go on with add_input and resume, not with a new run");
  }
  if (output) call_hooks(&Hooks::on_agent_end, context_, *output);
  if (!target) return;
  recorder_->end(recorder_->begin(agent_span_.id, HandoffSpan{spec.name, *target}));
  call_hooks(&Hooks::on_handoff, context_, *target);
  leave_agent();
  enter_agent();
}

PADDOCK_INLINE Driver& Driver::root() { return outer_ != nullptr ? outer_->driver.root() : *this; }

/// A nested run is saved as part of the call that holds it. Without a journal, that matters only once it stops.
PADDOCK_INLINE void Driver::save() {
  if (journal_ == nullptr && (outer_ == nullptr || run_.at.status == RunStatus::running)) return;
  const std::scoped_lock lock(mutex_);
  if (outer_ == nullptr) return journal_->save(run_);
  {
    const std::scoped_lock outer_lock(outer_->driver.mutex_);
    outer_->entry.nested.assign(1, run_);
  }
  outer_->driver.save();
}

PADDOCK_INLINE std::optional<RunData> Driver::nested_run(const CallContext& call) const {
  const std::scoped_lock lock(mutex_);
  std::size_t depth = 1;
  for (const CallContext* around = outer_; around != nullptr; around = around->driver.outer_) ++depth;
  if (depth > limits::nested_runs) {
    throw UserError("agents used as tools are nested more than " + std::to_string(limits::nested_runs) + " deep");
  }
  return call.entry.nested.empty() ? std::nullopt : std::optional(call.entry.nested.front());
}

PADDOCK_INLINE void Driver::store_conversation() {
  if (run_.outbox.empty() || !run_.at.input_checked) return;
  save();  // so that after a crash, `begin` knows what to look for
  setup_.options.conversation->append(run_.outbox);
  run_.outbox.clear();
  save();
}

PADDOCK_INLINE void Driver::emit(const Event& event) {
  if (!setup_.options.on_event) return;
  const std::scoped_lock lock(event_mutex_);
  try {
    setup_.options.on_event(event);
  } catch (const Error&) {
    throw;
  } catch (const std::exception& error) {
    throw CallbackError(mask_(error.what()));  // so that a tool which reports progress does not seem to have failed
  }
}

PADDOCK_INLINE void Driver::announce(const Item& item) {
  if (setup_.options.on_event) emit(ItemAdded{run_.at.agent, item});
}

PADDOCK_INLINE void Driver::report(ToolNews kind, std::string_view call_id, std::string_view text) {
  if (outer_ == nullptr && !setup_.options.on_event) return;
  std::string masked = mask_(std::string(text));
  if (outer_ != nullptr) outer_->driver.report(kind, outer_->call().id, masked);
  if (!setup_.options.on_event) return;
  if (kind == ToolNews::progress) return emit(ToolProgress{std::string(call_id), std::move(masked)});
  emit(CommandOutput{std::string(call_id), std::move(masked)});
}

PADDOCK_INLINE void Driver::warn(std::string message) {
  message = mask_(std::move(message));
  if (outer_ != nullptr) outer_->driver.warn(message);
  {
    const std::scoped_lock lock(mutex_);
    warnings_.push_back(message);
  }
  emit(Warning{std::move(message)});
}

PADDOCK_INLINE void Driver::add_to_audit(decltype(audit::Entry::what) what) {
  Driver& top = root();
  const std::scoped_lock lock(top.mutex_);
  top.run_.audit.push_back({unix_ms(), std::move(what)});
}

PADDOCK_INLINE std::string Driver::conversation_key() const {
  if (run_.at.server && run_.at.server->conversation) return run_.at.server->id;
  if (run_.at.conversation) return *run_.at.conversation;
  return setup_.options.tracing.group_id.empty() ? run_.at.id : setup_.options.tracing.group_id;
}

PADDOCK_INLINE Usage Driver::usage() const {
  const std::scoped_lock lock(mutex_);
  return run_.at.usage;
}

}  // namespace paddock::detail
