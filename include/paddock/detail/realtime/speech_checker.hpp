#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <utility>

#include <paddock/detail/engine/answers.hpp>
#include <paddock/detail/engine/setup.hpp>
#include <paddock/detail/io/timer.hpp>
#include <paddock/detail/realtime/conversation_state.hpp>

namespace paddock::detail::realtime {

/// The run services for output guardrails. They run while tools do, so they cannot use the driver's services.
class SpeechChecker final : public RunServices {
 public:
  /// The parts of the session that a checker uses.
  struct Session {
    const RunSetup& setup;
    Recorder& recorder;
    std::string_view run_id;
    std::function<Usage()> usage;
    std::function<void(const Usage&, const std::string& model)> charge;
    std::function<void(std::string)> warn;
  };

  SpeechChecker(const Session& session, const AgentSpec& agent, std::uint64_t span, std::stop_token stop)
      : session_(&session), agent_(&agent), span_(span), stop_(std::move(stop)) {}

  /// Runs the guardrails in order, and returns the first that trips.
  std::optional<GuardrailTripped> first_trip(const std::vector<OutputGuardrail<>>& guardrails,
                                             const GuardrailCheck& check) {
    RunContext context(*this, stop_);
    for (const OutputGuardrail<>& guardrail : guardrails) {
      Verdict verdict;
      session_->recorder.within(span_, GuardrailSpan{guardrail.name}, [&](Span&, GuardrailSpan& span) {
        verdict = guardrail.check(context, check.text);
        span.tripped = verdict.kind != Verdict::Kind::allow;
      });
      if (verdict.kind == Verdict::Kind::allow) continue;
      return GuardrailTripped{check.item_id, guardrail.name, redact_secrets(std::move(verdict.message))};
    }
    return std::nullopt;
  }

  [[nodiscard]] const ContextRef& context() const override { return session_->setup.context; }
  [[nodiscard]] std::string_view run_id() const override { return session_->run_id; }
  [[nodiscard]] std::string_view agent() const override { return agent_->name; }
  [[nodiscard]] std::string conversation_key() const override {
    return tracing().group_id.empty() ? std::string(run_id()) : tracing().group_id;
  }
  [[nodiscard]] Usage usage() const override { return session_->usage(); }
  [[nodiscard]] paddock::Session& sandbox() override { throw UserError("a realtime session has no sandbox"); }
  [[nodiscard]] bool owns_sandbox() const override { return false; }
  [[nodiscard]] const AnyModel& model() const override {
    return agent_->options.model ? *agent_->options.model : session_->setup.host.model;
  }
  [[nodiscard]] const ModelSettings& settings() const override { return agent_->options.settings; }
  [[nodiscard]] const TraceOptions& tracing() const override { return session_->recorder.options(); }
  void warn(std::string message) override { session_->warn(redact_secrets(std::move(message))); }
  void report(ToolEventKind /*kind*/, std::string_view /*call_id*/, std::string_view /*text*/) override {}

  ModelResponse ask(const ModelRequest& request) override {
    StopScope scope(stop_);
    const std::stop_callback link(request.stop, [&] { scope.request_stop(); });
    ModelRequest stoppable = request;
    stoppable.stop = scope.token();
    return ask_until_answered(stoppable, [this](const ModelRequest& attempt) { return ask_once(attempt); });
  }

  ModelResponse ask_once(const ModelRequest& request) {
    return session_->recorder.within(span_, ModelSpan{}, [&](Span&, ModelSpan& span) {
      ModelResponse response = model().respond(request);
      span = {response.model, response.id, response.usage};
      if (session_->recorder.keeps_content()) {
        span.input.assign(request.input.begin(), request.input.end());
        span.output = response.items;
      }
      session_->charge(response.usage, response.model);
      return response;
    });
  }

 private:
  const Session* session_;
  const AgentSpec* agent_;
  std::uint64_t span_;
  std::stop_token stop_;
};

}  // namespace paddock::detail::realtime
