#pragma once

#include <paddock/detail/engine/driver.hpp>

#include <algorithm>
#include <future>
#include <iterator>

#include <paddock/detail/engine/answers.hpp>
#include <paddock/detail/engine/live.hpp>
#include <paddock/detail/io/timer.hpp>

namespace paddock::detail {

PADDOCK_INLINE const AnyModel& Driver::model() const {
  const auto& own = active_->spec().options.model;
  return own ? *own : setup_.host.model;
}

PADDOCK_INLINE void Driver::call_model() {
  const bool sandboxed = std::ranges::any_of(setup_.team, &AgentSpec::sandboxed);
  const int limit = setup_.options.max_turns.value_or(sandboxed ? limits::sandbox_turns : limits::turns);
  if (run_.at.turns - run_.at.allowance_start >= limit) {
    throw MaxTurnsError("the run reached its limit of " + std::to_string(limit) + " turns");
  }
  for (ReplyRetries retries;;) {
    reminder_ = retries.reminder();
    const ModelResponse response = run_.at.input_checked ? ask_active_agent(context_.stop()) : ask_beside_guardrails();
    const std::string why = live_ == nullptr ? why_unanswered(response) : std::string();
    why.empty() ? accept(response) : discard_turn(run_);
    call_hooks(&Hooks::on_model_end, context_, response);
    if (why.empty()) return;
    const auto tell = [this](ModelEvent event) { emit(std::get<Retrying>(std::move(event))); };
    retries.wait_or_throw(response, why, tell, context_.stop());
  }
}

/// The reply is returned only once every input guardrail has passed. The first to trip cancels the rest.
PADDOCK_INLINE ModelResponse Driver::ask_beside_guardrails() {
  const auto task = run_.task();
  const auto check = [&](const InputGuardrail& guardrail, const std::stop_token& stop) {
    RunContext context(*this, stop);
    guard<InputTripwireError>(guardrail.name, agent_span_.id, false, [&] { return guardrail.check(context, task); });
  };
  // The server would run a hosted tool, or store the input, before a parallel guardrail could stop it.
  const bool server_acts = active_->has_hosted_tool() || (run_.at.server && run_.at.server->conversation);
  std::vector<const InputGuardrail*> parallel;
  const auto take = [&](const std::vector<InputGuardrail>& guardrails) {
    for (const auto& guardrail : guardrails) {
      guardrail.blocking || server_acts ? check(guardrail, context_.stop()) : parallel.push_back(&guardrail);
    }
  };
  take(setup_.options.input_guardrails);
  take(setup_.team.front().input_guardrails);
  if (&active_->spec() != &setup_.team.front()) take(active_->spec().input_guardrails);
  if (parallel.empty()) {
    run_.at.input_checked = true;
    store_conversation();
    return ask_active_agent(context_.stop());
  }

  StopScope scope(context_.stop());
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
      cancelled = std::current_exception();  // perhaps by a later one's trip, which is the news
    }
  }
  if (cancelled) std::rethrow_exception(cancelled);
  run_.at.input_checked = true;
  return reply.get();
}

/// Lets a capability or a hook change the call. Returns whether it rewrote history.
PADDOCK_INLINE bool Driver::consult(const std::function<void(RunContext&, Turn&)>& adviser, RunContext& context) {
  if (!adviser) return false;
  Turn turn{.history = run_.history,
            .record = run_.items,
            .task = run_.task(),
            .tools = active_->offered(),
            .model = traits_,
            .server_keeps_history = run_.at.server.has_value(),
            .reported = run_.at.reported,
            .settings = settings_,
            .instructions = instructions_};
  adviser(context, turn);
  if (!turn.new_history) return false;
  rewrite_history(run_, *turn.new_history);
  save();  // a summary costs a model call
  return true;
}

PADDOCK_INLINE ModelResponse Driver::ask_active_agent(const std::stop_token& stop) {
  const AgentSpec& spec = active_->spec();
  const RunOptions& options = setup_.options;
  RunContext context(*this, stop);
  check_budget();
  active_->started() ? active_->refresh(context) : start_agent(context);
  active_->write_instructions(instructions_, context);
  traits_ = model().traits();
  settings_ = agent_settings_;
  if (auto& choice = settings_.tool_choice; choice && choice->mode != ToolChoice::Mode::none) {
    if (spec.options.reset_tool_choice && std::ranges::count(run_.at.tool_users, spec.name) != 0) {
      choice.reset();
    } else if (choice->mode == ToolChoice::Mode::named &&
               std::ranges::count(active_->offered(), choice->name, &ToolDefinition::name) == 0) {
      throw UserError(
          concat({"tool_choice names '", choice->name, "', which the agent '", spec.name, "' does not offer"}));
    }
  }
  for (const auto& capability : spec.capabilities) consult(capability.before_model, context);
  consult(options.hooks.on_model_start, context);
  consult(spec.options.hooks.on_model_start, context);
  if (!spec.options.prompt) instructions_ += reminder_;  // instructions would replace those of a stored prompt

  const auto& server = run_.at.server;
  const History unseen = server ? History(run_.history.items().subspan(server->seen)) : History();
  ModelRequest request{.input = server ? unseen : run_.history,
                       .settings = settings_,
                       .tools = active_->offered(),
                       .output_schema = spec.output.schema,
                       .prompt = spec.options.prompt ? &*spec.options.prompt : nullptr,
                       .stream = options.on_event && options.deltas,
                       .stop = stop};
  if (server) (server->conversation ? request.conversation_id : request.previous_response_id) = server->id;
  if (options.on_event) {
    request.on_event = [this](ModelEvent event) { std::visit([this](auto& held) { emit(std::move(held)); }, event); };
  }
  const auto make_room = [&](int attempt) {
    const auto shortened = [&](const CapabilitySpec& capability) { return consult(capability.on_overflow, context); };
    return attempt != limits::overflow_retries && std::ranges::any_of(spec.capabilities, shortened);
  };
  for (int attempt = 0;; ++attempt) {
    ModelResponse response;
    try {
      request.instructions = mask_.instructions(instructions_);
      if (live_ != nullptr) return live_->await_calls(live_run(), request);
      response = respond(request, std::span(run_.items).subspan(traced_items_));
    } catch (const ContextLengthError&) {
      if (!make_room(attempt)) throw;
      continue;
    }
    // A request that only just fits is not refused. Its reply is cut off after a few tokens instead.
    const bool filled_window = response.stop_reason == StopReason::token_limit && !settings_.max_output_tokens &&
                               response.usage.output_tokens * 16 < response.usage.input_tokens;
    if (!filled_window || !make_room(attempt)) return response;
  }
}

PADDOCK_INLINE ModelResponse Driver::ask(const ModelRequest& request) {
  ModelSettings settings{
      .model = agent_settings_.model, .store = agent_settings_.store, .extra_headers = agent_settings_.extra_headers};
  settings.override_with(request.settings);
  StopScope scope(context_.stop());
  const std::stop_callback link(request.stop, [&] { scope.request_stop(); });
  return ask_until_answered(
      {request.input, settings, request.instructions, request.tools, request.output_schema, request.prompt,
       request.previous_response_id, request.conversation_id, request.stream, request.on_event, scope.token()},
      [this](const ModelRequest& attempt) { return respond(attempt, attempt.input.items()); });
}

/// Every model call of a run passes here, to be limited, traced and counted.
PADDOCK_INLINE ModelResponse Driver::respond(const ModelRequest& request, std::span<const Item> news) {
  throw_if_stopped(request.stop);
  check_budget();
  return recorder_->within(agent_span_.id, ModelSpan{}, [&](Span&, ModelSpan& span) {
    if (recorder_->keeps_content()) span.input.assign(news.begin(), news.end());
    span.model = request.settings.model ? *request.settings.model : model().traits().name;
    ModelResponse response = model().respond(request);
    for (Item& item : response.items) mask_.mask(item);
    if (response.model.empty()) response.model = span.model;
    count(response.usage, response.model);
    span.model = response.model;
    span.response_id = response.id;
    span.usage = response.usage;
    if (recorder_->keeps_content()) span.output = response.items;
    return response;
  });
}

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

PADDOCK_INLINE void Driver::accept(const ModelResponse& response) {
  ++run_.at.turns;
  run_.at.model = response.model;
  try {
    refuse_unusable(response);
  } catch (const ModelError&) {
    discard_turn(run_);
    throw;
  }
  std::vector<Item> reply = response.items;
  // Servers refuse reasoning that leads to nothing. Only a live model's last reply can hold nothing else.
  while (!reply.empty() && reply.back().as<Reasoning>() != nullptr) reply.pop_back();
  if (reply.empty()) reply.emplace_back(Message{.role = Role::assistant});
  run_.at.reported = {response.usage.total_tokens(), run_.history.size() + reply.size()};
  open_turn(run_, std::move(reply), response.id);
  save();
  if (run_.calls.empty()) return;
  for (const Item& item : run_.reply) announce(item);
}

PADDOCK_INLINE LiveRun Driver::live_run() {
  return {run_, agent_span_.id, [this](const Usage& usage, const std::string& model) {
            count(usage, model);
            check_budget();
          }};
}

PADDOCK_INLINE void Driver::check_budget() {
  if (outer_ != nullptr) outer_->driver.check_budget();
  const Budget& budget = setup_.options.budget;
  if (!budget.tokens && !budget.requests && !budget.cost) return;
  const auto check = [](auto used, auto limit, std::string_view unit) {
    if (!limit || used < *limit) return;
    throw BudgetError(concat({"the run has used ", dump_json(used), " of its budget of ", dump_json(*limit), unit}));
  };
  const std::scoped_lock lock(mutex_);
  check(run_.at.usage.total_tokens(), budget.tokens, " tokens");
  check(run_.at.usage.requests, budget.requests, " requests");
  check(run_.at.cost, budget.cost, " in cost");
  if (auto unpriced = std::exchange(run_.at.unpriced_model, {}); unpriced && (budget.cost || budget.tokens)) {
    throw BudgetError(
        concat({"the budget cannot be kept: there is no usage or no price for the model '", *unpriced, "'"}));
  }
}

PADDOCK_INLINE void Driver::count(const Usage& usage, const std::string& model) {
  constexpr double million = 1e6;
  if (outer_ != nullptr) outer_->driver.count(usage, model);
  const Price* price = nullptr;
  for (const auto& [prefix, candidate] : setup_.options.budget.prices) {
    if (model.starts_with(prefix)) price = &candidate;  // a longer prefix sorts later
  }
  const std::scoped_lock lock(mutex_);
  run_.at.usage += usage;
  if (price != nullptr) {
    run_.at.cost += (static_cast<double>(usage.input_tokens - usage.cached_tokens) * price->input +
                     static_cast<double>(usage.cached_tokens) * price->cached_input.value_or(price->input) +
                     static_cast<double>(usage.output_tokens) * price->output) /
                    million;
  }
  const Budget& budget = setup_.options.budget;
  if ((budget.cost && price == nullptr) || ((budget.cost || budget.tokens) && usage.total_tokens() == 0)) {
    run_.at.unpriced_model = model;
  }
}

}  // namespace paddock::detail
