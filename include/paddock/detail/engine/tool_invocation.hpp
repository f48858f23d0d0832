#pragma once

#include <algorithm>
#include <array>
#include <exception>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include <paddock/detail/core/fatal_error.hpp>
#include <paddock/detail/engine/run_scope.hpp>
#include <paddock/detail/sandbox/maskers.hpp>

namespace paddock::detail {

inline ToolOutput failed_output(std::initializer_list<std::string_view> parts) {
  return {.text = concat(parts), .failed = true};
}

inline ToolOutput bad_arguments(std::string_view tool, const ArgumentsError& error) {
  return failed_output({"Error: invalid arguments for ", tool, ": ", error.what(), ". The tool was not run."});
}

inline ToolOutput unknown_outcome(std::string_view output_so_far) {
  return failed_output(
      {with_output_so_far("The run was interrupted during this call, so its outcome is unknown: it may have done all, "
                          "part or none of its work. Check before you repeat it.",
                          output_so_far)});
}

/// A call that has a result.
struct Answered {
  ToolOutput output;
  std::exception_ptr error{};                ///< It ends the run, once the result is saved.
  std::vector<std::string> refused_hosts{};  ///< An approver is asked about these.
};

using CallOutcome = std::variant<Answered, Deferred>;

/// One call of one tool, between its guardrails.
class ToolInvocation {
 public:
  ToolInvocation(const ToolSpec& tool, CallContext& call) : tool_(tool), call_(call) {}

  /// Whether a guardrail reads the output. Nothing that a command has chosen may then reach the model in another way.
  [[nodiscard]] bool output_is_guarded() const { return output_is_guarded_; }

  [[nodiscard]] CallOutcome run() {
    if (auto blocked = check_input()) return *std::move(blocked);
    scope_.call_hooks(&Hooks::on_tool_start, call_);
    if (scope_.options.on_event) scope_.emit(ToolStarted{call_.call()});

    CallOutcome outcome = invoke();
    if (call_.deferred) return *call_.deferred;
    auto* answered = std::get_if<Answered>(&outcome);
    if (answered == nullptr) return outcome;
    if (scope_.spec().sandboxed) {
      // A command chooses the host names that are refused, so guardrails must check those names as they check its
      // output.
      SandboxNotes notes = scope_.lease->notes_on_call(call_.span);
      answered->output.text += notes.text;
      answered->refused_hosts = std::move(notes.refused_hosts);
    }
    if (!output_is_guarded_ || call_.call().form == CallForm::approval) return outcome;
    return check_output(std::move(*answered));
  }

 private:
  /// The message of the first guardrail that rejects the call, if any does. A trip is thrown.
  template <class Trip, class Check, class... Arguments>
  std::optional<std::string> first_rejection(Check ToolGuardrail::* check, const Arguments&... arguments) {
    for (const auto* guardrails : guardrails_) {
      for (const ToolGuardrail& guardrail : *guardrails) {
        if (!(guardrail.*check)) continue;
        Verdict verdict = scope_.guard<Trip>(guardrail.name, call_.span, true,
                                             [&] { return (guardrail.*check)(call_, arguments...); });
        if (verdict.kind != Verdict::Kind::allow) return std::move(verdict.message);
      }
    }
    return std::nullopt;
  }

  std::optional<Answered> check_input() {
    constexpr std::string_view blocked = "A guardrail blocked this call, so it was not run.";
    try {
      const auto why = first_rejection<ToolInputTripwireError>(&ToolGuardrail::before);
      if (!why) return std::nullopt;
      return Answered{failed_output({why->empty() ? blocked : *why})};
    } catch (const ToolInputTripwireError&) {
      return Answered{failed_output({blocked}), std::current_exception()};
    }
  }

  Answered check_output(Answered answered) {
    std::optional<std::string> why;
    try {
      why = first_rejection<ToolOutputTripwireError>(&ToolGuardrail::after, answered.output.text);
      if (!why) return answered;
    } catch (...) {
      answered.error = std::current_exception();
      why.emplace();
    }
    if (why->empty()) why = "The call ran, but a guardrail withheld its output.";
    return {{.text = *std::move(why), .failed = true, .exit_code = answered.output.exit_code}, answered.error};
  }

  CallOutcome invoke() {
    const Repeat repeat = repeat_rule(call_);
    scope_.machine.apply(start_call, call_.entry, repeat);
    // After a crash no guardrail would see the output. A call that will then run again has no use for it.
    call_.saves_output = scope_.journal != nullptr && repeat == Repeat::never && !output_is_guarded_;
    try {
      scope_.save();
    } catch (...) {
      return Deferred{std::current_exception()};
    }
    try {
      ToolOutput output = tool_.invoke(call_, call_.call().arguments);
      call_.latest_output.clear();
      return timed_out() ? time_out(output.text) : Answered{std::move(output)};
    } catch (const ArgumentsError& error) {
      return Answered{bad_arguments(tool_.definition.name, error)};
    } catch (const SandboxUnavailableError&) {
      return interrupted(std::current_exception());
    } catch (const FatalError&) {
      return interrupted(std::current_exception());
    } catch (const CallbackError&) {
      return interrupted(std::current_exception());
    } catch (const std::exception& error) {
      return outcome_of(error);
    } catch (...) {
      return interrupted(std::current_exception());
    }
  }

  /// `error` is the exception that is being handled.
  CallOutcome outcome_of(const std::exception& error) {
    if (timed_out()) return time_out({});
    if (scope_.run_context.stop().stop_requested()) return interrupted(std::make_exception_ptr(CancelledError()));
    // One of this run's guardrails may have tripped in a nested run.
    if (const auto* tripwire = dynamic_cast<const TripwireError*>(&error);
        tripwire != nullptr &&
        std::ranges::count(scope_.options.tool_guardrails, tripwire->guardrail(), &ToolGuardrail::name) != 0) {
      return interrupted(std::current_exception());
    }
    try {
      // This run's budget may be spent, and not only that of a nested run.
      if (dynamic_cast<const BudgetError*>(&error) != nullptr) scope_.budget.check();
    } catch (const BudgetError&) {
      return interrupted(std::current_exception());
    }
    return failure<ToolError>("failed: " + strict_masker()(error.what()));
  }

  [[nodiscard]] bool timed_out() const {
    return call_.stop().stop_requested() && !scope_.run_context.stop().stop_requested();
  }

  template <class Thrown>
  [[nodiscard]] Answered failure(std::string_view why) const {
    const std::string what = concat({tool_.definition.name, " ", why});
    const std::string_view so_far = timed_out() ? std::string_view(call_.latest_output) : "";
    return {failed_output({with_output_so_far("Error: " + what, so_far)}),
            tool_.options.errors_end_run ? std::make_exception_ptr(Thrown("the tool " + what)) : nullptr};
  }

  [[nodiscard]] Answered time_out(std::string_view late_output) const {
    return failure<ToolTimeoutError>(concat({"timed out after ", std::to_string(tool_.options.timeout->count()), " ms.",
                                             late_output.empty() ? "" : " It then returned: ", late_output}));
  }

  [[nodiscard]] CallOutcome interrupted(std::exception_ptr cause) const {
    if (tool_.options.effect == Effect::idempotent) return Deferred{std::move(cause)};
    return Answered{unknown_outcome(call_.latest_output), std::move(cause)};
  }

  /// Restoring the checkpoint undoes a call only if it changed nothing outside the workspace, and no other call ran
  /// with it.
  [[nodiscard]] Repeat repeat_rule(const CallContext& call) const {
    if (tool_.options.effect == Effect::idempotent) return Repeat::always;
    if (tool_.options.effect != Effect::workspace || scope_.journal == nullptr || !call.alone) return Repeat::never;
    if (call.scope.nesting.shares_sandbox) return repeat_rule(*call.scope.nesting.call);
    return call.scope.lease->can_undo_commands() ? Repeat::from_checkpoint : Repeat::never;
  }

  const ToolSpec& tool_;
  CallContext& call_;
  RunScope& scope_ = call_.scope;
  std::array<const std::vector<ToolGuardrail>*, 3> guardrails_{
      &scope_.options.tool_guardrails, &scope_.spec().tool_guardrails, &tool_.options.guardrails};
  bool output_is_guarded_ = std::ranges::any_of(guardrails_, [](const std::vector<ToolGuardrail>* guardrails) {
    return std::ranges::any_of(*guardrails, [](const ToolGuardrail& guardrail) { return guardrail.after != nullptr; });
  });
};

}  // namespace paddock::detail
