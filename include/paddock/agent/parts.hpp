#pragma once

#include <string>
#include <tuple>
#include <type_traits>
#include <utility>

#include <boost/hana/flatten.hpp>
#include <boost/hana/tuple.hpp>

#include <paddock/agent/agent_spec.hpp>

namespace paddock {

template <Feature Needs>
class Manifest;

/// A part of a sandbox agent that asks the backend for features: `pd::needs<pd::Feature::isolation>`.
template <Feature Wanted>
inline constexpr std::integral_constant<Feature, Wanted> needs{};

struct RunAs {
  std::string user{};
};

/// A part of a sandbox agent that makes its commands and file tools run as this user. A run adds the user to the
/// manifest.
inline RunAs run_as(std::string user) { return {std::move(user)}; }

namespace detail {

namespace hana = boost::hana;

/// Carries a part's name in a type, together with the context type that the part needs.
template <Name Text, class Wanted = void>
struct Named {
  static constexpr auto name = Text;
  using Context = Wanted;
};

/// Each kind of part defines what the checks need to know about it, and how it becomes plain data. The lists are Hana
/// tuples of Named.
struct PartDefaults {
  static constexpr bool known = true;
  static constexpr bool sandbox_only = false;
  static constexpr SandboxNeed need{};
  static constexpr hana::tuple<> tools{};
  static constexpr hana::tuple<> handoffs{};
  static constexpr hana::tuple<> capabilities{};
  using Guarded = std::string;  ///< The output type that the part reads.
};

template <class P>
struct Part : PartDefaults {
  static constexpr bool known = false;
};

template <class P, auto List>
struct ListedPart : PartDefaults {
  static void add(AgentSpec& agent, P part) { (agent.*List).push_back(std::move(part)); }
};

template <>
struct Part<ToolSpec> : ListedPart<ToolSpec, &AgentSpec::tools> {};
template <>
struct Part<ToolSource> : ListedPart<ToolSource, &AgentSpec::tool_sources> {};
template <>
struct Part<InputGuardrail> : ListedPart<InputGuardrail, &AgentSpec::input_guardrails> {};
template <>
struct Part<OutputGuardrail<>> : ListedPart<OutputGuardrail<>, &AgentSpec::output_guardrails> {};
template <>
struct Part<ToolGuardrail> : ListedPart<ToolGuardrail, &AgentSpec::tool_guardrails> {};

template <HasToolSource P>
struct Part<P> : PartDefaults {
  static void add(AgentSpec& agent, P&& part) { agent.tool_sources.push_back(std::move(part).tool_source()); }
};

template <class Output>
struct Part<OutputGuardrail<Output>> : PartDefaults {
  using Guarded = Output;
  static void add(AgentSpec& agent, OutputGuardrail<Output> guardrail) {
    agent.output_guardrails.push_back(
        {std::move(guardrail.name), [check = std::move(guardrail.check)](RunContext& run, const std::string& text) {
           return check(run, paddock::decode<Output>(text));
         }});
  }
};

template <Name N, class Context, SandboxNeed Need>
struct Part<Tool<N, Context, Need>> : PartDefaults {
  static constexpr SandboxNeed need = Need;
  static constexpr hana::tuple<Named<N, Context>> tools{};
  static void add(AgentSpec& agent, Tool<N, Context, Need>&& tool) { add_tool(agent.tools, std::move(tool)); }
};

template <Name Target>
struct Part<Handoff<Target>> : PartDefaults {
  static constexpr hana::tuple<Named<handoff_tool_name<Target>>> tools{};
  static constexpr hana::tuple<Named<Target>> handoffs{};
  static void add(AgentSpec& agent, Handoff<Target> handoff) { agent.handoffs.push_back(std::move(handoff.spec)); }
};

template <Name Target, class Input>
struct Part<HandoffMaker<Target, Input>> : Part<Handoff<Target>> {
  static void add(AgentSpec& agent, HandoffMaker<Target, Input> make) { agent.handoffs.push_back(make().spec); }
};

template <Feature Wanted>
struct Part<std::integral_constant<Feature, Wanted>> : PartDefaults {
  static constexpr bool sandbox_only = true;
  static constexpr SandboxNeed need{.features = Wanted};
  static void add(AgentSpec& agent, Feature wanted) { agent.features = agent.features | wanted; }
};

template <>
struct Part<RunAs> : PartDefaults {
  static constexpr bool sandbox_only = true;
  static constexpr SandboxNeed need{.features = Feature::users};
  static void add(AgentSpec& agent, RunAs part) { agent.run_as = std::move(part.user); }
};

template <Feature Wanted>
struct Part<Manifest<Wanted>> : PartDefaults {
  static constexpr bool sandbox_only = true;
  static constexpr SandboxNeed need{.features = Wanted};
  static void add(AgentSpec& agent, const Manifest<Wanted>& manifest) { agent.manifest = manifest.spec(); }
};

/// Concatenates the lists of several parts.
template <class... Lists>
constexpr auto join(Lists... lists) {
  return hana::flatten(hana::make_tuple(lists...));
}

template <class... Tools>
constexpr auto tools_in(std::type_identity<std::tuple<Tools...>> /*tuple*/) {
  return join(Part<Tools>::tools...);
}

template <Capability C>
struct Part<C> : PartDefaults {
  static constexpr bool sandbox_only = true;
  static constexpr SandboxNeed need{.features = features_of<C>()};
  static constexpr auto tools = tools_in(std::type_identity<decltype(tools_of(std::declval<const C&>()))>());
  static constexpr hana::tuple<Named<C::capability>> capabilities{};
  static void add(AgentSpec& agent, const C& capability) { add_capability(agent, lower(capability)); }
};

}  // namespace detail
}  // namespace paddock
