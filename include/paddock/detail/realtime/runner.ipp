#pragma once

#include <paddock/realtime/runner.hpp>

#include <algorithm>
#include <memory>

#include <paddock/detail/models/server_options.hpp>
#include <paddock/detail/realtime/session_core.hpp>
#include <paddock/models/openai.hpp>

namespace paddock {
namespace detail::realtime {

inline ModelOptions with_http_scheme(ModelOptions options) {
  options.base_url = std::string(ascii::trim(options.base_url));
  if (ascii::lower(options.base_url).starts_with("ws")) options.base_url.replace(0, 2, "http");
  return options;
}

inline OpenAI default_text_model(ModelOptions options) {
  options.model.clear();
  return OpenAI(std::move(options));
}

inline void check_agent(const AgentSpec& agent) {
  const auto refuse = [&](bool wrong, std::string_view what) {
    if (wrong)
      throw UserError(concat({"the agent '", agent.name, "' has ", what, ", which a realtime agent cannot have"}));
  };
  refuse(agent.sandboxed, "a sandbox");
  refuse(!agent.output.schema.empty(), "a typed output");
  refuse(!agent.input_guardrails.empty(), "an input guardrail");
  refuse(agent.options.tool_use_behavior != nullptr, "a tool_use_behavior");
  for (const HandoffSpec& handoff : agent.handoffs) refuse(handoff.options.filter != nullptr, "a history filter");
  for (const ToolSpec& tool : agent.tools) {
    refuse(std::holds_alternative<HostedInput>(tool.definition.input), "the hosted tool " + tool.definition.name);
  }
}

}  // namespace detail::realtime

PADDOCK_INLINE RealtimeRunner::RealtimeRunner(ModelOptions options)
    : server_(detail::with_server_resolved(detail::realtime::with_http_scheme(std::move(options)))),
      text_model_(detail::realtime::default_text_model(server_)) {
  if (server_.model.empty()) server_.model = "gpt-realtime-2.1";
  const auto fits_query = [](char c) { return detail::is_word_char(c) || detail::ascii::contains("-.:/@", {&c, 1}); };
  if (!std::ranges::all_of(server_.model, fits_query)) {
    throw UserError("a realtime model's name may contain only letters, digits and the characters _-.:/@");
  }
}

PADDOCK_INLINE RealtimeRunner RealtimeRunner::from_env(ModelOptions options) {
  std::string model = std::exchange(options.model, {});
  const ModelOptions for_text = detail::realtime::with_http_scheme(detail::with_openai_variables(std::move(options)));
  ModelOptions for_speech = for_text;
  for_speech.model = std::move(model);
  RealtimeRunner runner(std::move(for_speech));
  runner.text_model_ = OpenAI(for_text);
  return runner;
}

PADDOCK_INLINE RealtimeSession RealtimeRunner::open(std::span<const AgentSpec> team, RealtimeOptions options,
                                                    detail::ContextRef context) const {
  std::ranges::for_each(team, detail::realtime::check_agent);
  if (options.max_turns < 1) throw UserError("max_turns must be at least 1");
  AnyModel text_model = options.text_model.value_or(text_model_);
  auto core = std::make_shared<detail::realtime::SessionCore>(
      server_, std::move(text_model), std::vector(team.begin(), team.end()), std::move(options), context);
  core->connect();
  return RealtimeSession(std::move(core));
}

}  // namespace paddock
