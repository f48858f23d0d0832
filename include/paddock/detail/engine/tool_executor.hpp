#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <exception>
#include <mutex>
#include <optional>
#include <stop_token>
#include <string>
#include <thread>
#include <utility>
#include <variant>
#include <vector>

#include <paddock/detail/engine/approvals.hpp>
#include <paddock/detail/engine/repeats.hpp>
#include <paddock/detail/engine/run_scope.hpp>
#include <paddock/detail/engine/tool_invocation.hpp>
#include <paddock/detail/engine/workspaces.hpp>
#include <paddock/detail/io/timer.hpp>

namespace paddock::detail {

/// Keeps the head and the tail of a text that is longer than `max_tokens`, at four bytes for a token.
inline void limit_output(std::string& text, std::optional<std::size_t> max_tokens) {
  constexpr std::size_t token_bytes = 4;
  constexpr std::size_t least_bytes = 64;  // enough to say that something is left out
  if (!max_tokens || *max_tokens >= (text.size() + token_bytes - 1) / token_bytes) return;
  const std::size_t room = std::max(*max_tokens * token_bytes, least_bytes);
  std::string notice;
  if (room >= limits::kib) {
    const auto lines = std::ranges::count(text, '\n') + (text.ends_with('\n') ? 0 : 1);
    notice = concat({"[Total lines: ", std::to_string(lines),
                     ". The middle of this result is left out. To see it, ask the tool for less at a time.]\n"});
  }
  text = notice + abridge(text, room - notice.size());
}

/// Gives each call of the open turn its result: finds its tool, asks for approval, runs it, or makes its handoff.
///
/// A call's effect on the workspace is in a checkpoint before its result is saved, and the result is saved before
/// anyone is told of it. So a crash at any point leaves a journal that agrees with its snapshot.
class ToolExecutor {
 public:
  explicit ToolExecutor(RunScope& scope) : scope_(scope) {}

  void screen_calls() {
    scope_.start_agent(scope_.run_context);
    for (const Call& call : run_.calls) {
      if (call.progress.stage == Stage::proposed) screen(call);
      if (call.progress.stage != Stage::rejected) continue;
      if (call.progress.hosts) scope_.lease->allow_hosts(*call.progress.hosts);
      scope_.machine.apply(set_stage, call, Stage::done);
      scope_.announce({&*call.result, 1});
    }
  }

  /// A failure that ends the run lets the calls under way finish, and starts no more.
  void run_calls(const std::vector<std::size_t>& calls) {
    scope_.start_agent(scope_.run_context);
    if (calls.size() == 1) {
      run_call(run_.calls[calls[0]], true);
      return apply_standing_decision(run_.calls[calls[0]]);
    }
    std::atomic<std::size_t> next = 0;
    std::exception_ptr failure;
    std::once_flag first;
    const auto work = [&] {
      try {
        for (auto i = next++; i < calls.size(); i = next++) run_call(run_.calls[calls[i]], false);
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

  /// The first handoff that is accepted wins.
  void hand_off() {
    scope_.start_agent(scope_.run_context);
    // The answer to a hosted server must be sent in a request of the agent that uses that server.
    const bool server_waits =
        std::ranges::any_of(run_.calls, [&](const Call& call) { return run_.call(call).form == CallForm::approval; });
    for (const Call& call : run_.calls) {
      if (call.progress.stage == Stage::done) continue;
      const Route* route = route_of(call);
      if (route == nullptr || route->handoff == nullptr) {
        answer_unknown_tool(call);
      } else if (server_waits) {
        answer(call, failed_output({"Ignored: an MCP call in the same reply must end first. Ask again after it."}));
      } else if (run_.at.handoff) {
        answer(call, failed_output({"Ignored: an earlier handoff in the same reply was made instead."}));
      } else {
        try_handoff(call, *route->handoff);
      }
    }
  }

  /// Decides, on resuming, what becomes of calls that began and never ended.
  void settle_interrupted_calls() {
    for (const Call& call : run_.calls) {
      if (call.progress.stage != Stage::started) continue;
      const ToolCall& made = run_.call(call);
      if (const Route* route = route_of(call);
          route != nullptr && route->tool != nullptr && route->tool->options.effect == Effect::workspace) {
        scope_.add_to_audit(audit::Command{made.id, made.name, made.arguments, true});
      }
      if (call.progress.repeat == Repeat::always) {
        scope_.machine.apply(set_stage, call, Stage::approved);
      } else {
        answer(call, unknown_outcome(call.progress.output.value_or("")), {.interrupted = true});
      }
    }
  }

 private:
  /// How a call came by its output.
  struct Circumstances {
    const ToolSpec* tool = nullptr;  ///< Null unless the call reached its tool.
    bool interrupted = false;        ///< The run is stopping or had stopped, so a failure is not the model's doing.
    std::vector<std::string> refused_hosts{};
  };

  [[nodiscard]] const Route* route_of(const Call& call) const { return scope_.active->find(run_.call(call)); }

  void screen(const Call& call) {
    const Route* route = route_of(call);
    if (route == nullptr) return answer_unknown_tool(call);
    scope_.machine.apply(route_call, call, *route);
    bool ask = false;
    try {
      if (route->tool != nullptr && (call.progress.text_key || !route->tool->options.needs_approval.never())) {
        ask = route->tool->options.needs_approval(scope_.run_context, call_for_tool(run_, call).arguments);
      }
    } catch (const ArgumentsError& error) {
      return answer(call, bad_arguments(run_.call(call).name, error));
    }
    scope_.machine.apply(set_stage, call, ask ? Stage::awaiting_approval : Stage::approved);
    apply_standing_decision(call);
  }

  void apply_standing_decision(const Call& call) {
    if (call.progress.stage != Stage::awaiting_approval) return;
    for (const auto& standing : scope_.root().run.at.standing) {
      if (!settles(standing, run_, call)) continue;
      const bool rejects_call = !standing.approved && !call.progress.hosts;
      scope_.add_to_audit(scope_.machine.apply(decide, call, standing, std::nullopt).what);
      if (rejects_call) watch_for_repeats(call, {.failed = true});
      return;
    }
  }

  void run_call(const Call& call, bool alone) {
    const std::stop_token& stop = scope_.run_context.stop();
    throw_if_stopped(stop);
    const Route* route = route_of(call);
    if (route == nullptr || route->tool == nullptr || route->source != call.progress.source) {
      return answer_unknown_tool(call);
    }
    const ToolSpec& tool = *route->tool;
    std::optional<ToolCall> unwrapped;
    const ToolCall& made = call.progress.text_key ? unwrapped.emplace(call_for_tool(run_, call)) : run_.call(call);

    scope_.recorder.within(scope_.agent_span.id, ToolSpan{made.name, made.id}, [&](Span& span, ToolSpan& data) {
      if (scope_.recorder.keeps_content()) data.call = unwrapped ? Item(made) : run_.reply[call.item];
      if (scope_.spec().sandboxed) data.sandbox_id = scope_.lease->id();
      std::optional<StopScope> timer;
      if (tool.options.timeout) timer.emplace(stop, tool.options.timeout);
      CallContext context{
          {scope_, timer ? timer->token() : stop, made, idempotency_key_of(run_, call)}, scope_, call, span.id, alone};

      ToolInvocation invocation(tool, context);
      CallOutcome outcome = invocation.run();
      if (const auto* deferred = std::get_if<Deferred>(&outcome)) {
        scope_.machine.apply(set_stage, call, Stage::approved);
        if (deferred->error) std::rethrow_exception(deferred->error);
        return;
      }
      Answered answered = std::get<Answered>(std::move(outcome));
      ToolOutput& output = answered.output;
      if (tool.options.effect == Effect::workspace || output.exit_code) {
        scope_.add_to_audit(audit::Command{made.id, made.name, made.arguments, output.failed, output.exit_code});
      }
      if (call.progress.stage == Stage::started && tool.options.effect != Effect::idempotent) {
        answered = checkpointed(std::move(answered), !invocation.output_is_guarded());
      }
      if (output.failed) span.error = output.text;
      const bool hooked = scope_.options.hooks.on_tool_end || scope_.spec().options.hooks.on_tool_end;
      answer(call, hooked ? output : std::exchange(output, {}),
             {&tool, answered.error != nullptr, std::move(answered.refused_hosts)});
      if (scope_.recorder.keeps_content()) data.result = call.result;
      if (answered.error) std::rethrow_exception(answered.error);
      scope_.call_hooks(&Hooks::on_tool_end, context, output);
    });
  }

  /// Takes the checkpoint that follows a call, and adds any notes about it to the call's result.
  Answered checkpointed(Answered answered, bool names_paths) {
    try {
      scope_.lease->checkpoint();
      answered.output.text += scope_.lease->notes_on_checkpoint(names_paths);
    } catch (const SandboxGoneError&) {
      answered.output.text +=
          "\n[The sandbox has expired. Any new one has the files from before this call, and none of the processes.]";
      if (!answered.error) answered.error = std::current_exception();
    } catch (...) {
      if (!answered.error) answered.error = std::current_exception();
    }
    return answered;
  }

  void try_handoff(const Call& call, const HandoffSpec& handoff) {
    const ToolCall& made = run_.call(call);
    Verdict verdict;
    try {
      if (handoff.options.on_handoff) verdict = handoff.options.on_handoff(scope_.run_context, made.arguments);
    } catch (const ArgumentsError& error) {
      verdict = Verdict::reject(bad_arguments(made.name, error).text);
    }
    if (verdict.kind == Verdict::Kind::allow) {
      scope_.machine.apply(accept_handoff, handoff.agent);
      return answer(call, {.text = dump_json({{"assistant", handoff.agent}})});
    }
    if (verdict.message.empty()) verdict.message = "This handoff was refused, so you are still the active agent.";
    answer(call, failed_output({verdict.message}));
    if (verdict.kind == Verdict::Kind::trip) throw ToolInputTripwireError(made.name, verdict.message);
  }

  void answer_unknown_tool(const Call& call) {
    answer(call, failed_output({scope_.active->unknown_tool_message(run_.call(call).name)}));
  }

  void watch_for_repeats(const Call& call, repeats::Ending ending) {
    if (scope_.options.max_repeats != 0) scope_.machine.apply(repeats::watch_call, call, ending);
  }

  void answer(const Call& call, ToolOutput output) { answer(call, std::move(output), Circumstances{}); }

  void answer(const Call& call, ToolOutput output, Circumstances how) {
    output.text = scope_.mask(std::move(output.text));
    // Masking comes first, since it would not recognise half of a credential.
    if (how.tool != nullptr) limit_output(output.text, how.tool->options.max_output_tokens);
    const repeats::Ending ending{output.failed || output.exit_code.value_or(0) != 0,
                                 how.tool != nullptr && !output.failed ? how.tool->options.effect : Effect::unknown};
    const auto ended = scope_.machine.apply(answer_call, call, std::move(output), std::move(how.refused_hosts));
    if (!how.interrupted) watch_for_repeats(call, ending);
    scope_.save();
    for (const RunData& nested : ended) for_each_run(nested, release_workspace);  // one that failed has kept its own
    if (call.progress.stage == Stage::done) scope_.announce({&*call.result, 1});
  }

  RunScope& scope_;
  const RunData& run_ = scope_.run;
};

}  // namespace paddock::detail
