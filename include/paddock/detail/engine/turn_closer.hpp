#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <paddock/detail/engine/answers.hpp>
#include <paddock/detail/engine/run_scope.hpp>

namespace paddock::detail {

/// Closes a turn whose calls all have their results: finds the final output, checks it, and makes any handoff.
class TurnCloser {
 public:
  TurnCloser(RunScope& scope, bool model_is_live) : scope_(scope), model_is_live_(model_is_live) {}

  void close() {
    const AgentSpec& spec = scope_.spec();
    std::optional<std::string> output;
    try {
      output = find_output();
      if (output && spec.output.check) spec.output.check(*output);
    } catch (const JsonError& error) {
      scope_.machine.apply(refuse_output);
      throw OutputSchemaError(concat({"the answer of '", spec.name, "' does not fit its output type: ", error.what()}));
    }
    Verdict verdict;
    try {
      if (output) verdict = judge_output(*output);
    } catch (const TripwireError&) {
      scope_.machine.apply(refuse_output);  // after any other error, resuming makes the checks again
      throw;
    }
    if (verdict.kind != Verdict::Kind::allow) return send_back(verdict.message);

    // The filter comes first: if it throws, the next agent must not get the whole history on resume.
    const auto history = filtered_history();
    const auto target = run_.at.handoff;
    const std::size_t reply_begin = run_.items.size();
    const bool answer_only = run_.calls.empty();
    scope_.traced_items = reply_begin + run_.reply.size();
    scope_.machine.apply(finish_turn, output, history);
    scope_.save();

    if (answer_only) scope_.announce(std::span(run_.items).subspan(reply_begin));
    if (output && !answer_only && run_.at.server) {
      scope_.warn("the server has not seen the last tool results: go on with add_input and resume, not with a new run");
    }
    if (output) scope_.call_hooks(&Hooks::on_agent_end, scope_.run_context, *output);
    if (!target) return;
    scope_.recorder.end(scope_.recorder.begin(scope_.agent_span.id, HandoffSpan{spec.name, *target}));
    scope_.call_hooks(&Hooks::on_handoff, scope_.run_context, *target);
    scope_.leave_agent();
    scope_.enter_agent();
  }

 private:
  /// The final output that the open turn gives, if it gives one.
  std::optional<std::string> find_output() {
    const AgentSpec& spec = scope_.spec();
    if (run_.at.handoff) return std::nullopt;
    if (!run_.calls.empty()) {
      if (!spec.options.tool_use_behavior) return std::nullopt;
      std::vector<ToolOutcome> outcomes;
      for (const Call& call : run_.calls) {
        if (run_.call(call).form == CallForm::approval) return std::nullopt;  // the server waits for the answer
        if (call.progress.failed || call.progress.search) continue;
        outcomes.push_back({run_.call(call).name, call.result->as<ToolResult>()->text});
      }
      return outcomes.empty() ? std::nullopt : spec.options.tool_use_behavior(scope_.run_context, outcomes);
    }
    // A live model's message only says that the talk is over, and may be empty.
    const Message* answer = model_is_live_ ? run_.reply.back().as<Message>() : find_answer(run_.reply);
    if (answer == nullptr) return std::nullopt;  // only the server's own work, such as a compaction
    const std::string& text = answer->text;
    if (!spec.output.wrapped) return text;
    const Json wrapper = parse_json(text);
    if (!wrapper.contains("response")) throw JsonError("'response' is missing");
    return dump_json(member(wrapper, "response"));
  }

  /// The first rejection by an output guardrail, if any. A trip is thrown.
  Verdict judge_output(const std::string& output) {
    for (const auto* guardrails : {&scope_.options.output_guardrails, &scope_.spec().output_guardrails}) {
      for (const auto& guardrail : *guardrails) {
        Verdict verdict = scope_.guard<OutputTripwireError>(
            guardrail.name, scope_.agent_span.id, true, [&] { return guardrail.check(scope_.run_context, output); });
        if (verdict.kind != Verdict::Kind::allow) return verdict;
      }
    }
    return Verdict::allow();
  }

  /// `why` may quote a command's output, so it is sent with the user's role and never a more trusted one.
  void send_back(std::string_view why) {
    const std::size_t reply_begin = run_.items.size();
    const bool answer_only = run_.calls.empty();
    scope_.machine.apply(refuse_output);
    scope_.traced_items = run_.items.size();
    scope_.machine.apply(
        tell_model, Message{.text = abridge(scope_.mask(concat({rejection_heading, why})), limits::rejection_bytes)});
    scope_.save();
    scope_.announce(std::span(run_.items).subspan(answer_only ? reply_begin : scope_.traced_items));
  }

  /// What the next agent sees, if the turn ends in a handoff that has a filter.
  [[nodiscard]] std::optional<std::vector<Item>> filtered_history() const {
    const auto& handoffs = scope_.spec().handoffs;
    const auto handoff = std::ranges::find(handoffs, run_.at.handoff, &HandoffSpec::agent);
    if (handoff == handoffs.end() || !handoff->options.filter) return std::nullopt;
    require_own_history(run_);
    return handoff->options.filter(with_open_turn(run_.history.items(), run_));
  }

  RunScope& scope_;
  const RunData& run_ = scope_.run;
  bool model_is_live_;
};

}  // namespace paddock::detail
