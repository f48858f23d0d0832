#pragma once

#include <functional>
#include <optional>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include <paddock/run/runner.hpp>

namespace paddock {

/// The default arguments of an agent that is used as a tool.
struct AgentInput {
  std::string input;
};

template <class Args = AgentInput>
struct AgentToolOptions {
  /// The options of the nested run, such as its turn limit, settings, events and sandbox. The outer run's budget and
  /// stop token also apply.
  RunOptions run{};
  /// Computes the result that the outer model gets instead of the final output. It can read the nested run's files.
  std::function<std::string(const RunState&)> output{};
  ToolOptions<Args> tool{};  ///< Its `effect` is ignored, because the nested run handles its own recovery.
};

namespace detail {

/// The context type that all of an agent's tools accept, or void if no tool takes a context.
template <class Context, class... Tools>
struct CommonContext : std::type_identity<Context> {};
template <class Context, class Next, class... Tools>
struct CommonContext<Context, Next, Tools...>
    : CommonContext<std::conditional_t<ContextFits<Context, typename Next::Context>, typename Next::Context, Context>,
                    Tools...> {};

template <class... Tools>
auto common_context(hana::tuple<Tools...>) -> CommonContext<void, Tools...>;

template <class A>
using ContextOf = typename decltype(common_context(AgentSet<A>::tools))::type;

template <Name ToolName, class Args, class A>
ToolSpec lower_agent_tool(const A& agents, std::string description, std::optional<Host> host,
                          AgentToolOptions<Args> options) {
  const auto specs = AgentSet<A>::specs(agents);
  options.tool.effect = Effect::idempotent;
  auto call = [team = std::vector(specs.begin(), specs.end()), host = std::move(host), run = std::move(options.run),
               output = std::move(options.output)](const Args& args, ToolContext& context) {
    std::string input;
    if constexpr (std::is_same_v<Args, AgentInput>) {
      input = args.input;
    } else {
      input = paddock::encode(args);
    }
    const auto state = drive_nested(context, team, host ? &*host : nullptr, run, input);
    if (!state) return std::string();
    return output ? output(*state) : *state->output_text();
  };
  return tool<ToolName>(std::move(description), std::move(call), std::move(options.tool)).spec;
}

}  // namespace detail

/// Makes a tool from an agent or a team. The nested run sees only the call's input, and uses the outer run's model and
/// sandbox. Its usage is added to the outer run, and its requests for approval appear there.
template <Name ToolName, class Args = AgentInput, Runnable A>
[[nodiscard]] Tool<ToolName, detail::ContextOf<A>, detail::AgentSet<A>::need> as_tool(
    const A& agents, std::string description, std::type_identity_t<AgentToolOptions<Args>> options = {}) {
  (void)detail::Report<detail::RunFault<A, AnySandboxClient, detail::ContextOf<A>>>{};
  return {detail::lower_agent_tool<ToolName>(agents, std::move(description), std::nullopt, std::move(options))};
}

/// Like the overload above, but uses the model, backend and manifest of `runner`. Each call gets a new sandbox.
template <Name ToolName, class Args = AgentInput, Runnable A, class Backend>
[[nodiscard]] Tool<ToolName, detail::ContextOf<A>> as_tool(const A& agents, std::string description,
                                                           const Runner<Backend>& runner,
                                                           std::type_identity_t<AgentToolOptions<Args>> options = {}) {
  (void)detail::Report<detail::RunFault<A, Backend, detail::ContextOf<A>>>{};
  return {detail::lower_agent_tool<ToolName>(agents, std::move(description), runner.host(), std::move(options))};
}

}  // namespace paddock
