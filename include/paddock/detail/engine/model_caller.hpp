#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <future>
#include <optional>
#include <span>
#include <stop_token>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include <paddock/detail/engine/answers.hpp>
#include <paddock/detail/engine/context_window.hpp>
#include <paddock/detail/engine/live.hpp>
#include <paddock/detail/engine/repeats.hpp>
#include <paddock/detail/engine/run_scope.hpp>
#include <paddock/detail/io/timer.hpp>

namespace paddock::detail {

inline void refuse_unusable(const ModelResponse& response) {
  if (response.stop_reason == StopReason::token_limit) {
    throw TruncatedReplyError("a token limit cut the model's reply short. Raise max_output_tokens");
  }
  if (response.stop_reason == StopReason::content_filter) throw ModelRefusalError("a content filter stopped the reply");
  std::size_t calls = 0;
  for (const Item& item : response.items) {
    const auto* message = item.as<Message>();
    if (message != nullptr && !message->refusal.empty())
      throw ModelRefusalError("the model refused: " + message->refusal);
    if (item.as<ToolCall>() != nullptr && ++calls > limits::calls_per_reply) {
      throw MalformedReplyError("the reply has more than " + std::to_string(limits::calls_per_reply) + " tool calls");
    }
  }
}

/// Calls the active agent's model, in parallel with the input guardrails, and opens a turn with its reply.
class ModelCaller {
 public:
  /// `live` takes the place of the agents' models, if it is not null.
  ModelCaller(RunScope& scope, LiveModel* live) : scope_(scope), live_(live) {}

  [[nodiscard]] bool is_live() const { return live_ != nullptr; }

  /// Returns whether a live model has decided a pending approval. If not, the run must pause.
  bool await_decision() { return is_live() && live_->await_decision(live_run()); }

  void call() {
    stop_if_repeating();
    const bool sandboxed = std::ranges::any_of(scope_.setup.team, &AgentSpec::sandboxed);
    const int limit = scope_.options.max_turns.value_or(sandboxed ? limits::sandbox_turns : limits::turns);
    if (run_.at.turns - run_.at.allowance_start >= limit) {
      throw MaxTurnsError("the run reached its limit of " + std::to_string(limit) + " turns");
    }
    for (ReplyRetries retries;;) {
      reminder_ = retries.reminder();
      const ModelResponse response =
          run_.at.input_checked ? ask_active_agent(scope_.run_context.stop()) : call_with_input_guardrails();
      const std::string why = live_ == nullptr ? why_unanswered(response) : std::string();
      why.empty() ? accept(response) : scope_.machine.apply(discard_turn);
      scope_.call_hooks(&Hooks::on_model_end, scope_.run_context, response);
      if (why.empty()) return;
      retries.wait_or_throw(response, why, forward_events(), scope_.run_context.stop());
    }
  }

 private:
  /// The reply is returned only once every input guardrail has passed. The first to trip cancels the rest.
  ModelResponse call_with_input_guardrails() {
    // A notice may be added to the record while the guardrails read the task.
    const std::vector<Item> task(run_.task().begin(), run_.task().end());
    const auto check = [&](const InputGuardrail& guardrail, const std::stop_token& stop) {
      RunContext context(scope_, stop);
      scope_.guard<InputTripwireError>(guardrail.name, scope_.agent_span.id, false,
                                       [&] { return guardrail.check(context, task); });
    };
    // The server would run a hosted tool, or store the input, before a parallel guardrail could stop it.
    const bool server_acts = scope_.active->has_hosted_tool() || (run_.at.server && run_.at.server->conversation);
    std::vector<const InputGuardrail*> parallel;
    const auto take = [&](const std::vector<InputGuardrail>& guardrails) {
      for (const auto& guardrail : guardrails) {
        guardrail.blocking || server_acts ? check(guardrail, scope_.run_context.stop())
                                          : parallel.push_back(&guardrail);
      }
    };
    take(scope_.options.input_guardrails);
    take(scope_.setup.team.front().input_guardrails);
    if (&scope_.spec() != &scope_.setup.team.front()) take(scope_.spec().input_guardrails);
    if (parallel.empty()) {
      scope_.machine.apply(pass_input_guardrails);
      scope_.store_conversation();
      return ask_active_agent(scope_.run_context.stop());
    }

    StopScope scope(scope_.run_context.stop());
    std::vector<std::future<void>> checks;
    checks.reserve(parallel.size());
    for (const auto* guardrail : parallel) {
      checks.push_back(std::async(std::launch::async, [&, guardrail] {
        try {
          check(*guardrail, scope.token());
        } catch (...) {
          scope.request_stop();
          throw;
        }
      }));
    }
    auto reply = std::async(std::launch::deferred, [&] { return ask_active_agent(scope.token()); });
    reply.wait();
    std::exception_ptr cancelled;
    for (auto& outcome : checks) {
      try {
        outcome.get();
      } catch (const CancelledError&) {
        cancelled = std::current_exception();  // a later guardrail may have caused it, and its trip is what to report
      }
    }
    if (cancelled) std::rethrow_exception(cancelled);
    scope_.machine.apply(pass_input_guardrails);
    return reply.get();
  }

  /// Decides which tools the request declares, and whether the model must still call one.
  void settle_tools() {
    const AgentSpec& spec = scope_.spec();
    auto& choice = settings_.tool_choice;
    if (choice && choice->mode != ToolChoice::Mode::none && spec.options.reset_tool_choice &&
        (std::ranges::count(run_.at.tool_users, spec.name) != 0 || has_made_chosen_search(*choice))) {
      choice.reset();
    }
    offer_deferred_tools();
    if (choice && choice->mode == ToolChoice::Mode::named &&
        std::ranges::count(scope_.active->offered(), choice->name, &ToolDefinition::name) == 0) {
      throw UserError(
          concat({"tool_choice names '", choice->name, "', which the agent '", spec.name, "' does not offer"}));
    }
  }

  /// A search for tools satisfies a `tool_choice` only if that names it.
  [[nodiscard]] bool has_made_chosen_search(const ToolChoice& choice) const {
    const auto is_it = [&](const Item& item) {
      const auto* call = item.as<ToolCall>();
      return call != nullptr && call->name == choice.name;
    };
    return scope_.active->is_search_tool(choice.name) &&
           std::ranges::any_of(std::span(run_.items).subspan(run_.at.task_end), is_it);
  }

  void offer_deferred_tools() {
    if (!scope_.active->defers()) return;
    const AgentOptions& agent = scope_.spec().options;
    // The traits are those of the client's own model. Settings, or a stored prompt, may name another.
    const bool traits_apply =
        live_ == nullptr && !agent.prompt && settings_.model.value_or(traits_.name) == traits_.name;
    const auto& choice = settings_.tool_choice;
    const bool is_named = choice && choice->mode == ToolChoice::Mode::named;
    scope_.active->offer_deferred(
        {.record = run_.items,
         .server_searches = agent.tool_search.on_server && traits_apply && traits_.server_tool_search,
         .chosen = is_named ? std::string_view(choice->name) : std::string_view()});
  }

  /// A live model is only told of its repeats, since stopping would cut off the person who is talking to it.
  void stop_if_repeating() {
    if (live_ != nullptr) return;
    const auto why = repeats::why_stuck(run_.at, scope_.options.max_repeats.value_or(limits::repeats));
    if (!why) return;
    scope_.machine.apply(repeats::forget_calls);
    throw RepeatedCallError(*why);
  }

  /// Lets a capability or a hook change the call. Returns whether it rewrote history.
  bool run_turn_hook(const std::function<void(RunContext&, Turn&)>& hook, RunContext& context) {
    if (!hook) return false;
    Turn turn{.history = run_.history,
              .record = run_.items,
              .task = run_.task(),
              .tools = scope_.active->offered(),
              .model = traits_,
              .server_keeps_history = run_.at.server.has_value(),
              .reported = run_.at.reported,
              .settings = settings_,
              .instructions = instructions_,
              .token_limit = token_limit()};
    hook(context, turn);
    if (!turn.new_history) return false;
    scope_.machine.apply(rewrite_history, *turn.new_history);
    scope_.save();  // a summary costs a model call
    return true;
  }

  [[nodiscard]] const std::string& model_name() const { return settings_.model ? *settings_.model : traits_.name; }

  /// A refusal's limit is kept under the name that was asked for. A window that a reply shows is kept under the name of
  /// the model that answered, so that a fallback's small window applies only while that model is in use.
  [[nodiscard]] std::optional<std::int64_t> token_limit() const {
    const auto asked = token_limit_of(run_, model_name());
    const auto answering = token_limit_of(run_, answering_model_);
    return asked && answering ? std::min(asked, answering) : asked ? asked : answering;
  }

  /// Settles the call's instructions and settings, and perhaps rewrites history.
  void prepare_call(RunContext& context) {
    const AgentSpec& spec = scope_.spec();
    scope_.budget.check();
    scope_.active->started() ? scope_.active->refresh(context) : scope_.start_agent(context);
    scope_.give_sandbox_notice();
    scope_.active->write_instructions(instructions_, context);
    traits_ = scope_.model().traits();
    settings_ = scope_.settings();
    settle_tools();
    for (const auto& capability : spec.capabilities) run_turn_hook(capability.before_model, context);
    run_turn_hook(scope_.options.hooks.on_model_start, context);
    run_turn_hook(spec.options.hooks.on_model_start, context);
    offer_deferred_tools();  // a hook may have changed the model or the choice of tool
  }

  ModelResponse ask_active_agent(const std::stop_token& stop) {
    RunContext context(scope_, stop);
    prepare_call(context);
    for (int attempt = 0;; ++attempt) {
      const bool may_retry = attempt != limits::overflow_retries;
      ModelResponse response;
      try {
        response = send(stop);
      } catch (const ContextLengthError& error) {
        if (error.token_limit() && error.code() != dropped_input_code) {
          scope_.machine.apply(set_token_limit, model_name(), error.token_limit());
        }
        if (!may_retry || !make_room(context)) throw with_overflow_advice(error, can_make_room());
        scope_.emit(Retrying{.attempt = attempt + 1, .reason = scope_.mask(error.what())});
        continue;
      }
      // A request that only just fits is not refused. Its reply is cut off after a few tokens instead.
      const bool filled_window = response.stop_reason == StopReason::token_limit && !settings_.max_output_tokens &&
                                 response.usage.output_tokens * 16 < response.usage.input_tokens;
      if (!filled_window || !may_retry || !make_room(context)) return response;
    }
  }

  /// Returns what to send, if that is not the run's history as it is.
  [[nodiscard]] std::optional<History> other_input() const {
    const auto& server = run_.at.server;
    if (!server && reminder_.empty()) return std::nullopt;
    History input(run_.history.items().subspan(server ? server->seen : 0));
    // The reminder comes last, so that all before it is still found in the prompt cache.
    if (!reminder_.empty()) input.push_back(Message{.text = std::string(reminder_)});
    return input;
  }

  ModelResponse send(const std::stop_token& stop) {
    const AgentSpec& spec = scope_.spec();
    const RunOptions& options = scope_.options;
    const auto& server = run_.at.server;
    const std::optional<History> other = other_input();
    ModelRequest request{.input = other ? *other : run_.history,
                         .settings = settings_,
                         .instructions = scope_.mask.instructions(instructions_),
                         .tools = scope_.active->offered(),
                         .output_schema = spec.output.schema,
                         .prompt = spec.options.prompt ? &*spec.options.prompt : nullptr,
                         .stream = options.on_event && options.deltas,
                         .stop = stop};
    if (server) (server->conversation ? request.conversation_id : request.previous_response_id) = server->id;
    if (options.on_event) request.on_event = forward_events();
    if (live_ != nullptr) return live_->await_calls(live_run(), request);
    ModelResponse response = scope_.respond(request, std::span(run_.items).subspan(scope_.traced_items));
    learn_from_token_count(request, response);
    return response;
  }

  /// Throws ContextLengthError if the server has dropped part of the request.
  void learn_from_token_count(const ModelRequest& request, const ModelResponse& response) {
    answering_model_ = response.model;
    for (const std::string* name : {&model_name(), &response.model}) {
      const auto limit = token_limit_of(run_, *name);
      if (limit && response.usage.requests == 1 && response.usage.input_tokens > *limit) {
        scope_.machine.apply(set_token_limit, *name, std::nullopt);  // the server has since raised it
      }
    }
    const auto known = token_limit_of(run_, response.model);
    if (response.context_window && response.context_window != known) {
      scope_.machine.apply(set_token_limit, response.model, response.context_window);
    }
    // A repair may leave out something that the last count included.
    if (!response.repairs.empty()) scope_.machine.apply(set_measured_request, std::nullopt);
    if (!DroppedInputCheck::applies(request, response)) return;
    const DroppedInputCheck check(request, response, run_.at.measured, run_.at.rewrites);
    if (const auto error = check.error(known)) {
      scope_.machine.apply(set_token_limit, response.model, error->token_limit());
      scope_.warn(error->what());
      throw ContextLengthError(*error);
    }
    if (auto measured = check.measured(); measured && reminder_.empty()) {
      scope_.machine.apply(set_measured_request, std::move(measured));
    }
  }

  /// Returns whether a capability or a hook has shortened the history.
  bool make_room(RunContext& context) {
    const auto shortens = [&](const auto& part) { return run_turn_hook(part.on_overflow, context); };
    return std::ranges::any_of(scope_.spec().capabilities, shortens) || shortens(scope_.options.hooks) ||
           shortens(scope_.spec().options.hooks);
  }

  [[nodiscard]] bool can_make_room() const {
    const auto handles = [](const auto& part) { return static_cast<bool>(part.on_overflow); };
    return run_.at.server || std::ranges::any_of(scope_.spec().capabilities, handles) ||
           handles(scope_.options.hooks) || handles(scope_.spec().options.hooks);
  }

  void accept(const ModelResponse& response) {
    scope_.machine.apply(count_turn, response.model);
    try {
      refuse_unusable(response);
    } catch (const ModelError&) {
      scope_.machine.apply(discard_turn);
      throw;
    }
    scope_.machine.apply(open_turn, response);
    scope_.save();
    if (!run_.calls.empty()) scope_.announce(run_.reply);
  }

  [[nodiscard]] std::function<void(ModelEvent)> forward_events() const {
    return [this](ModelEvent event) { std::visit([this](auto& held) { scope_.emit(std::move(held)); }, event); };
  }

  [[nodiscard]] LiveRun live_run() const { return {scope_.machine, scope_.budget, scope_.agent_span.id}; }

  RunScope& scope_;
  const RunData& run_ = scope_.run;
  LiveModel* live_;
  std::string answering_model_ = run_.at.model;

  // These belong to the call that is being made.
  ModelSettings settings_;
  ModelTraits traits_;
  std::string instructions_;
  std::string_view reminder_;  // for a model that keeps giving no answer
};

}  // namespace paddock::detail
