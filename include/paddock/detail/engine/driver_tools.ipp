#pragma once

#include <paddock/detail/engine/driver.hpp>

#include <algorithm>

#include <atomic>
#include <paddock/detail/workspace/credentials/mounted_credentials.hpp>
#include <thread>

#include <paddock/detail/engine/approvals.hpp>
#include <paddock/detail/engine/checkpoint_news.hpp>
#include <paddock/detail/engine/workspaces.hpp>
#include <paddock/detail/io/timer.hpp>
#include <paddock/detail/workspace/credentials/maskers.hpp>

namespace paddock::detail {

inline ToolOutput failed_output(std::initializer_list<std::string_view> parts) {
  return {.text = concat(parts), .failed = true};
}

inline ToolOutput bad_arguments(std::string_view tool, const ArgumentsError& error) {
  return failed_output({"Error: invalid arguments for ", tool, ": ", error.what(), ". The tool was not run."});
}

inline bool judges_output(const std::vector<ToolGuardrail>& guardrails) {
  return std::ranges::any_of(guardrails, [](const ToolGuardrail& guardrail) { return guardrail.after != nullptr; });
}

inline ToolOutput unknown_outcome(std::string_view output_so_far) {
  return failed_output(
      {with_output_so_far("The run was interrupted during this call, so its outcome is unknown: it may have done all, "
                          "part or none of its work. Check before you repeat it.",
                          output_so_far)});
}

PADDOCK_INLINE void Driver::keep_output(ToolContext& call, std::string_view text) {
  auto& context = static_cast<CallContext&>(call);  // the only kind that a driver gives to tools
  context.latest_output = to_utf8(text);
  if (!context.saves_output || context.stop().stop_requested()) return;
  {
    const std::scoped_lock lock(mutex_);
    context.entry.progress.output = abridge(mask_(context.latest_output), limits::saved_output_bytes);
  }
  ignoring_errors([&] { save(); });  // a store that stays broken fails the call's own save
}

PADDOCK_INLINE void Driver::answer(Call& call, ToolOutput output, std::vector<std::string> hosts_to_ask) {
  output.text = mask_(std::move(output.text));
  std::vector<RunData> ended;
  {
    const std::scoped_lock lock(mutex_);
    finish_call(run_, call, std::move(output));
    ended.swap(call.nested);
    if (!hosts_to_ask.empty()) {
      call.progress.hosts = std::move(hosts_to_ask);
      call.progress.source.reset();  // the question is no longer about the tool
      call.progress.stage = Stage::awaiting_approval;
    }
  }
  save();
  for (const RunData& nested : ended) for_each_run(nested, release_workspace);  // one that failed has kept its own
  if (call.progress.stage == Stage::done) announce(*call.result);
}

PADDOCK_INLINE void Driver::screen_calls() {
  start_agent(context_);
  for (Call& call : run_.calls) {
    if (call.progress.stage == Stage::proposed) screen(call, context_);
    if (call.progress.stage != Stage::rejected) continue;
    if (call.progress.hosts) admit_hosts(*call.progress.hosts);
    call.progress.stage = Stage::done;
    announce(*call.result);
  }
}

PADDOCK_INLINE void Driver::screen(Call& call, RunContext& context) {
  const ToolCall& made = run_.call(call);
  const Route* route = active_->find(made);
  if (route == nullptr) return answer(call, {.text = active_->unknown_tool_message(made.name), .failed = true});
  call.progress.handoff = route->handoff != nullptr;
  call.progress.source = route->source;
  bool ask = false;
  if (const ToolSpec* tool = route->tool) {
    call.progress.concurrent = tool->options.concurrent;
    const auto* text = std::get_if<TextInput>(&tool->definition.input);
    if (text != nullptr && made.form == CallForm::function) call.progress.text_key = text->parameter;
    try {
      if (call.progress.text_key || !tool->options.needs_approval.never()) {
        ask = tool->options.needs_approval(context, call_for_tool(run_, call).arguments);
      }
    } catch (const ArgumentsError& error) {
      return answer(call, bad_arguments(made.name, error));
    }
  }
  call.progress.stage = ask ? Stage::awaiting_approval : Stage::approved;
  apply_standing_decision(call);
}

PADDOCK_INLINE void Driver::apply_standing_decision(Call& call) {
  if (call.progress.stage != Stage::awaiting_approval) return;
  for (const auto& standing : root().run_.at.standing) {
    if (settles(standing, run_, call)) return add_to_audit(decide(run_, call, standing).what);
  }
}

PADDOCK_INLINE void Driver::run_tools(const std::vector<std::size_t>& calls) {
  start_agent(context_);
  if (calls.size() == 1) {
    run_call(run_.calls[calls[0]], true, context_.stop());
    return apply_standing_decision(run_.calls[calls[0]]);
  }

  // A failure that ends the run lets the calls under way finish, and starts no more.
  std::atomic<std::size_t> next = 0;
  std::exception_ptr failure;
  std::once_flag first;
  const auto work = [&] {
    try {
      for (auto i = next++; i < calls.size(); i = next++) run_call(run_.calls[calls[i]], false, context_.stop());
    } catch (...) {
      next = calls.size();
      std::call_once(first, [&] { failure = std::current_exception(); });
    }
  };
  {
    std::vector<std::jthread> workers(std::min(calls.size(), limits::concurrent_tools) - 1);
    for (auto& worker : workers) worker = std::jthread(work);
    work();
  }
  for (const auto index : calls) apply_standing_decision(run_.calls[index]);
  if (failure) std::rethrow_exception(failure);
}

PADDOCK_INLINE void Driver::run_call(Call& call, bool alone, const std::stop_token& stop) {
  throw_if_stopped(stop);
  const Route* route = active_->find(run_.call(call));
  if (route == nullptr || route->tool == nullptr || route->source != call.progress.source) {
    return answer(call, {.text = active_->unknown_tool_message(run_.call(call).name), .failed = true});
  }
  const ToolSpec& tool = *route->tool;
  std::optional<ToolCall> unwrapped;
  const ToolCall& made = call.progress.text_key ? unwrapped.emplace(call_for_tool(run_, call)) : run_.call(call);

  recorder_->within(agent_span_.id, ToolSpan{made.name, made.id}, [&](Span& span, ToolSpan& data) {
    if (recorder_->keeps_content()) data.call = unwrapped ? Item(made) : run_.reply[call.item];
    if (active_->spec().sandboxed) data.sandbox_id = sandbox().id();
    std::optional<StopScope> timer;
    if (tool.options.timeout) timer.emplace(stop, tool.options.timeout);
    CallContext context(*this, timer ? timer->token() : stop, made, call, span.id, alone);

    std::exception_ptr fatal;
    ToolOutput output;
    try {
      output = run_guarded(tool, context, fatal);
    } catch (const CallPutOff& put_off) {
      {
        const std::scoped_lock lock(mutex_);
        call.progress.stage = Stage::approved;
      }
      if (put_off.failure) std::rethrow_exception(put_off.failure);
      return;
    }
    if (tool.options.effect == Effect::workspace || output.exit_code) {
      add_to_audit(audit::Command{made.id, made.name, made.arguments, output.failed, output.exit_code});
    }
    try {
      if (call.progress.stage == Stage::started && tool.options.effect != Effect::idempotent) {
        checkpoint();
        const bool is_judged = judges_output(tool.options.guardrails) ||
                               judges_output(setup_.options.tool_guardrails) ||
                               judges_output(active_->spec().tool_guardrails);
        if (journal_ != nullptr && active_->spec().sandboxed) {
          const Session& session = sandbox();
          output.text += session.local<CheckpointNews>()->take_for_model(session, !is_judged);
        }
      }
    } catch (const SandboxGoneError&) {
      output.text +=
          "\n[The sandbox has expired. Any new one has the files from before this call, and none of the processes.]";
      if (!fatal) fatal = std::current_exception();
    } catch (...) {
      if (!fatal) fatal = std::current_exception();
    }
    if (output.failed) span.error = output.text;
    const bool hooked = setup_.options.hooks.on_tool_end || active_->spec().options.hooks.on_tool_end;
    answer(call, hooked ? output : std::exchange(output, {}), std::move(context.refused));
    if (recorder_->keeps_content()) data.result = call.result;
    if (fatal) std::rethrow_exception(fatal);
    call_hooks(&Hooks::on_tool_end, context, output);
  });
}

/// An error that must end the run goes to `fatal`, so that the call gets its result first.
PADDOCK_INLINE ToolOutput Driver::run_guarded(const ToolSpec& tool, CallContext& context, std::exception_ptr& fatal) {
  const auto first_objection = [&](const auto& ask) -> std::optional<ToolOutput> {
    for (const auto* list :
         {&setup_.options.tool_guardrails, &active_->spec().tool_guardrails, &tool.options.guardrails}) {
      for (const ToolGuardrail& guardrail : *list) {
        const Verdict verdict = ask(guardrail);
        if (verdict.kind != Verdict::Kind::allow) return failed_output({verdict.message});
      }
    }
    return std::nullopt;
  };

  try {
    auto objection = first_objection([&](const ToolGuardrail& guardrail) {
      if (!guardrail.before) return Verdict::allow();
      return guard<ToolInputTripwireError>(guardrail.name, context.span, true,
                                           [&] { return guardrail.before(context); });
    });
    if (objection && objection->text.empty()) objection->text = "A guardrail blocked this call, so it was not run.";
    if (objection) return *objection;
  } catch (const ToolInputTripwireError&) {
    fatal = std::current_exception();
    return failed_output({"A guardrail blocked this call, so it was not run."});
  }
  call_hooks(&Hooks::on_tool_start, context);
  if (setup_.options.on_event) emit(ToolStarted{context.call()});

  ToolOutput output = invoke(tool, context, fatal);
  // A command chooses the names that it is refused, so guardrails must see them as they see its output.
  if (active_->spec().sandboxed) context.refused = report_refusals(context.span, output);
  if (active_->spec().sandboxed) output.text += news_of_withheld(sandbox());
  std::optional<ToolOutput> objection;
  try {
    objection = first_objection([&](const ToolGuardrail& guardrail) {
      if (!guardrail.after || context.call().form == CallForm::approval) return Verdict::allow();
      return guard<ToolOutputTripwireError>(guardrail.name, context.span, true,
                                            [&] { return guardrail.after(context, output.text); });
    });
  } catch (...) {
    fatal = std::current_exception();
    objection = failed_output({"The call ran, but a guardrail withheld its output."});
  }
  if (!objection) return output;
  if (objection->text.empty()) objection->text = "The call ran, but a guardrail withheld its output.";
  context.refused.clear();
  objection->exit_code = output.exit_code;
  return *objection;
}

PADDOCK_INLINE ToolOutput Driver::invoke(const ToolSpec& tool, CallContext& context, std::exception_ptr& fatal) {
  const std::string& name = tool.definition.name;
  const bool idempotent = tool.options.effect == Effect::idempotent;
  const auto timed_out = [&] { return context.stop().stop_requested() && !context_.stop().stop_requested(); };
  const auto failure = [&]<class Thrown>(std::type_identity<Thrown>, std::string_view why) {
    if (tool.options.errors_end_run) fatal = std::make_exception_ptr(Thrown(concat({"the tool ", name, " ", why})));
    const std::string_view so_far = timed_out() ? std::string_view(context.latest_output) : "";
    return failed_output({with_output_so_far(concat({"Error: ", name, " ", why}), so_far)});
  };
  const auto time_out = [&](std::string_view late) {
    return failure(std::type_identity<ToolTimeoutError>(),
                   concat({"timed out after ", std::to_string(tool.options.timeout->count()), " ms.",
                           late.empty() ? "" : " It then returned: ", late}));
  };
  const auto interrupted = [&](std::exception_ptr cause = std::current_exception()) {
    if (idempotent) throw CallPutOff{cause};
    fatal = std::move(cause);
    return unknown_outcome(context.latest_output);
  };

  const Repeat repeat = repeat_of(tool, context);
  {
    const std::scoped_lock lock(mutex_);
    context.entry.progress.stage = Stage::started;
    context.entry.progress.repeat = repeat;
  }
  // After a crash no guardrail would see the output. A call that will then run again has no use for it.
  context.saves_output = journal_ != nullptr && repeat == Repeat::never && !judges_output(tool.options.guardrails) &&
                         !judges_output(setup_.options.tool_guardrails) &&
                         !judges_output(active_->spec().tool_guardrails);
  try {
    save();
  } catch (...) {
    throw CallPutOff{std::current_exception()};
  }
  try {
    ToolOutput output = tool.invoke(context, context.call().arguments);
    context.latest_output.clear();
    return timed_out() ? time_out(output.text) : std::move(output);
  } catch (const ArgumentsError& error) {
    return bad_arguments(name, error);
  } catch (const SandboxUnavailableError&) {
    return interrupted();
  } catch (const CallbackError&) {
    return interrupted();
  } catch (const std::exception& error) {
    if (timed_out()) return time_out({});
    if (context_.stop().stop_requested()) return interrupted(std::make_exception_ptr(CancelledError()));
    if (const auto* tripwire = dynamic_cast<const TripwireError*>(&error)) {
      // One of this run's guardrails has tripped in a nested run.
      const auto& own = setup_.options.tool_guardrails;
      if (std::ranges::count(own, tripwire->guardrail(), &ToolGuardrail::name) != 0) return interrupted();
    }
    if (dynamic_cast<const BudgetError*>(&error) != nullptr) {
      try {
        check_budget();  // this run's, rather than only a nested run's own
      } catch (const BudgetError&) {
        return interrupted();
      }
    }
    return failure(std::type_identity<ToolError>(), "failed: " + strict_masker()(error.what()));
  } catch (const CallPutOff&) {
    throw;
  } catch (...) {
    return interrupted();
  }
}

/// Going back to the checkpoint undoes a call only if it acted on nothing else, and nothing else acted beside it.
PADDOCK_INLINE Repeat Driver::repeat_of(const ToolSpec& tool, const CallContext& call) {
  if (tool.options.effect == Effect::idempotent) return Repeat::always;
  const Driver& driver = call.driver;
  if (tool.options.effect != Effect::workspace || driver.journal_ == nullptr || !call.alone) return Repeat::never;
  if (driver.shares_sandbox_) return repeat_of(tool, *driver.outer_);
  const std::scoped_lock lock(driver.mutex_);
  const RunData& run = driver.run_;
  return run.session && run.session->contained() && !run.at.sandbox->behind ? Repeat::from_checkpoint : Repeat::never;
}

/// The first handoff that is accepted wins.
PADDOCK_INLINE void Driver::hand_off() {
  start_agent(context_);
  // The answer to a hosted server must go in a request of the agent that has the server.
  const bool server_waits =
      std::ranges::any_of(run_.calls, [&](const Call& call) { return run_.call(call).form == CallForm::approval; });
  for (Call& call : run_.calls) {
    if (call.progress.stage == Stage::done) continue;
    const ToolCall& made = run_.call(call);
    const Route* route = active_->find(made);
    if (route == nullptr || route->handoff == nullptr) {
      answer(call, {.text = active_->unknown_tool_message(made.name), .failed = true});
      continue;
    }
    if (server_waits) {
      answer(call, failed_output({"Ignored: an MCP call in the same reply must end first. Ask again after it."}));
      continue;
    }
    if (run_.at.handoff) {
      answer(call, failed_output({"Ignored: an earlier handoff in the same reply was made instead."}));
      continue;
    }
    const HandoffSpec& handoff = *route->handoff;
    Verdict verdict;
    try {
      if (handoff.options.on_handoff) verdict = handoff.options.on_handoff(context_, made.arguments);
    } catch (const ArgumentsError& error) {
      verdict = Verdict::reject(bad_arguments(made.name, error).text);
    }
    const bool allowed = verdict.kind == Verdict::Kind::allow;
    if (allowed) run_.at.handoff = handoff.agent;
    if (!allowed && verdict.message.empty())
      verdict.message = "This handoff was refused, so you are still the active agent.";
    answer(call, {.text = allowed ? dump_json({{"assistant", handoff.agent}}) : verdict.message, .failed = !allowed});
    if (verdict.kind == Verdict::Kind::trip) throw ToolInputTripwireError(made.name, verdict.message);
  }
}

/// Decides, on resuming, what becomes of calls that began and never ended.
PADDOCK_INLINE void Driver::settle_interrupted_calls() {
  for (Call& call : run_.calls) {
    if (call.progress.stage != Stage::started) continue;
    const ToolCall& made = run_.call(call);
    if (const Route* route = active_->find(made);
        route != nullptr && route->tool != nullptr && route->tool->options.effect == Effect::workspace) {
      add_to_audit(audit::Command{made.id, made.name, made.arguments, true});
    }
    if (call.progress.repeat == Repeat::always) {
      call.progress.stage = Stage::approved;
    } else {
      answer(call, unknown_outcome(call.progress.output.value_or("")));
    }
  }
}

}  // namespace paddock::detail
