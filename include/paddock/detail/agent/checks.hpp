#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>

#include <paddock/agent/parts.hpp>

// Each mistake is a struct that names its culprits in its arguments and fails when it is instantiated. The checks only
// choose one, and the user's own call instantiates it, so the compiler prints one error and a short backtrace.

namespace paddock::detail {

template <class P>
struct not_a_valid_agent_part {
  static_assert(
      never<P>,
      "paddock: an agent's parts are tools, handoffs, guardrails, capabilities, a Manifest, run_as and needs<>. A "
      "capability must be copyable and have `static constexpr paddock::Name capability`.");
};

template <class P>
struct part_requires_sandbox_agent {
  static_assert(never<P>, "paddock: a plain agent cannot have a capability or a manifest. Use paddock::sandbox_agent.");
};

template <class Guarded, class Output>
struct guardrail_output_type_mismatch {
  static_assert(never<Guarded>, "paddock: an OutputGuardrail must take the agent's output type, or std::string.");
};

template <Name Repeated>
struct duplicate_capability {
  static_assert(never<Named<Repeated>>, "paddock: an agent has this capability twice. Keep one.");
};

template <Name Present, Name Absent>
struct missing_capability_dependency {
  static_assert(never<Named<Present>>,
                "paddock: the first capability in missing_capability_dependency<...> needs the second. Add it to the "
                "agent: naming "
                "any capability replaces the default pack.");
};

template <Name Repeated>
struct duplicate_tool_name {
  static_assert(never<Named<Repeated>>,
                "paddock: an agent has two tools of this name, counting those of capabilities and handoffs. Rename or "
                "remove one.");
};

template <Name Repeated>
struct duplicate_agent_name {
  static_assert(never<Named<Repeated>>, "paddock: a team has two agents of this name. Rename one.");
};

template <Name Target>
struct handoff_target_not_in_team {
  static_assert(never<Named<Target>>,
                "paddock: an agent hands off to this agent, which is not in the team. Run a paddock::Team that holds "
                "both, or correct the name.");
};

template <Name ToolName, class Wanted, class Given>
struct tool_context_type_mismatch {
  static_assert(never<Wanted>,
                "paddock: tool_context_type_mismatch<tool, wanted, given>: pass Runner::run a context of the type "
                "that the tool wants, or change the tool's parameter.");
};

template <Name AgentName>
struct sandbox_agent_requires_backend {
  static_assert(never<Named<AgentName>>,
                "paddock: this agent needs a sandbox, but the runner has no backend. Use "
                "paddock::Runner<paddock::Isolated>.");
};

template <class... Faults>
using FirstOf = typename FirstFault<Faults...>::type;

template <bool Wrong, class Fault>
using FaultIf = std::conditional_t<Wrong, Fault, void>;

template <class... Names>
constexpr std::size_t count_named(hana::tuple<Names...> /*list*/, [[maybe_unused]] std::string_view name) {
  return (std::size_t{0} + ... + (Names::name.view() == name ? 1 : 0));
}

template <template <Name> class Fault, class... Names>
auto repeated(hana::tuple<Names...>)
    -> FirstOf<FaultIf<(count_named(hana::tuple<Names...>(), Names::name.view()) > 1), Fault<Names::name>>...>;

template <class Present, Name Owner, Name... Needed>
auto unmet(Needs<Needed...>)
    -> FirstOf<FaultIf<count_named(Present(), Needed.view()) == 0, missing_capability_dependency<Owner, Needed>>...>;

template <class Present, class P>
struct UnmetNeed : std::type_identity<void> {};
template <class Present, Capability C>
struct UnmetNeed<Present, C>
    : std::type_identity<decltype(unmet<Present, C::capability>(typename NeedsOf<C>::type()))> {};

template <class Members, class... Targets>
auto absent(hana::tuple<Targets...>) -> FirstOf<
    FaultIf<count_named(Members(), Targets::name.view()) == 0, handoff_target_not_in_team<Targets::name>>...>;

/// A tool that only reads its context also takes a writable one.
template <class Wanted, class Given>
concept ContextFits = std::is_void_v<Wanted> || std::is_same_v<Wanted, Given> || std::is_same_v<Wanted, const Given>;

template <class Given, class... Tools>
auto context_fault(hana::tuple<Tools...>)
    -> FirstOf<FaultIf<!ContextFits<typename Tools::Context, Given>,
                       tool_context_type_mismatch<Tools::name, typename Tools::Context, Given>>...>;

template <class Output, class P>
concept ReadsOutput =
    std::is_same_v<typename Part<P>::Guarded, std::string> || std::is_same_v<typename Part<P>::Guarded, Output>;

template <class Output, bool Sandboxed, class... Parts>
struct AgentFault {
  using Capabilities = decltype(join(Part<Parts>::capabilities...));
  using type = FirstOf<
      FaultIf<!Part<Parts>::known, not_a_valid_agent_part<Parts>>...,
      FaultIf<!Sandboxed && Part<Parts>::sandbox_only, part_requires_sandbox_agent<Parts>>..., SchemaFault<Output>,
      FaultIf<!ReadsOutput<Output, Parts>, guardrail_output_type_mismatch<typename Part<Parts>::Guarded, Output>>...,
      decltype(repeated<duplicate_capability>(Capabilities())), typename UnmetNeed<Capabilities, Parts>::type...,
      decltype(repeated<duplicate_tool_name>(join(Part<Parts>::tools...)))>;
};

/// `Fault` if there is one, else a harmless type. `(void)Report<...>{}` makes the compiler speak.
template <class Fault>
using Report = std::conditional_t<std::is_void_v<Fault>, int, Fault>;

}  // namespace paddock::detail
