#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include <paddock/agent/agent.hpp>

namespace paddock {

/// The graph of agents, their tools and their handoffs. `Team::specs` gives the argument.
[[nodiscard]] PADDOCK_INLINE std::string to_graphviz(std::span<const AgentSpec> team);
[[nodiscard]] PADDOCK_INLINE std::string to_mermaid(std::span<const AgentSpec> team);

namespace detail {

template <class T>
inline constexpr bool is_agent = false;
template <Name N, class Output, bool Sandboxed, class... Parts>
inline constexpr bool is_agent<Agent<N, Output, Sandboxed, Parts...>> = true;

template <class T>
concept TypedAgent = is_agent<T>;

/// A variant of the distinct types, or the type itself if they are all the same.
template <class Seen, class... Rest>
struct OneOf : std::type_identity<Seen> {};
template <class Only>
struct OneOf<std::variant<Only>> : std::type_identity<Only> {};
template <class... Seen, class Next, class... Rest>
struct OneOf<std::variant<Seen...>, Next, Rest...>
    : OneOf<std::conditional_t<(std::is_same_v<Next, Seen> || ...), std::variant<Seen...>, std::variant<Seen..., Next>>,
            Rest...> {};

template <class... Agents>
using TeamFault = FirstOf<decltype(repeated<duplicate_agent_name>(hana::tuple<Named<Agents::name>...>())),
                          decltype(absent<hana::tuple<Named<Agents::name>...>>(join(Agents::handoffs...)))>;

}  // namespace detail

/// Agents that hand off to one another; cycles are fine. A run starts with the first. Its output is the agents' own
/// output type, or a std::variant of them if they differ.
template <detail::TypedAgent First, detail::TypedAgent... Others>
class Team {
 public:
  explicit Team(const First& first, const Others&... others) : specs_{first.spec(), others.spec()...} {
    (void)detail::Report<detail::TeamFault<First, Others...>>{};
  }

  [[nodiscard]] std::span<const AgentSpec> specs() const { return specs_; }

 private:
  std::vector<AgentSpec> specs_;
};

namespace detail {

/// Gives uniform access to whatever a runner accepts: an Agent, a Team, an AgentSpec or a vector of AgentSpecs.
template <class T>
struct AgentSet;

template <class First, class... Others>
struct TypedAgentSet {
  using Output = typename OneOf<std::variant<typename First::Output>, typename Others::Output...>::type;
  static constexpr auto tools = join(First::tools, Others::tools...);
  static constexpr SandboxNeed need = (First::need | ... | Others::need);

  using GraphFault = TeamFault<First, Others...>;
  using BackendFault = FirstOf<FaultIf<First::need.sandbox, sandbox_agent_requires_backend<First::name>>,
                               FaultIf<Others::need.sandbox, sandbox_agent_requires_backend<Others::name>>...>;

  static Output output(std::string_view agent, const std::string& text) {
    Output value{};
    const auto take = [&]<class A>(std::type_identity<A>) {
      if (A::name.view() == agent) value = decode_output<typename A::Output>(text);
    };
    (take(std::type_identity<First>()), ..., take(std::type_identity<Others>()));
    return value;
  }
};

template <TypedAgent A>
struct AgentSet<A> : TypedAgentSet<A> {
  static std::span<const AgentSpec> specs(const A& agent) { return {&agent.spec(), 1}; }
};

template <class... Agents>
struct AgentSet<Team<Agents...>> : TypedAgentSet<Agents...> {
  static std::span<const AgentSpec> specs(const Team<Agents...>& team) { return team.specs(); }
};

struct LoweredAgentSet {
  using Output = std::string;
  using GraphFault = void;
  using BackendFault = void;
  static constexpr hana::tuple<> tools{};
  static constexpr SandboxNeed need{};
  static Output output(std::string_view /*agent*/, const std::string& text) { return text; }
};

template <>
struct AgentSet<AgentSpec> : LoweredAgentSet {
  static std::span<const AgentSpec> specs(const AgentSpec& agent) { return {&agent, 1}; }
};

template <>
struct AgentSet<std::vector<AgentSpec>> : LoweredAgentSet {
  static std::span<const AgentSpec> specs(const std::vector<AgentSpec>& team) { return team; }
};

}  // namespace detail

/// An Agent, a Team, or the same as plain data: an AgentSpec, or a std::vector of them.
template <class T>
concept Runnable = requires { typename detail::AgentSet<T>::Output; };

template <Runnable T>
using OutputOf = typename detail::AgentSet<T>::Output;

}  // namespace paddock

#ifndef PADDOCK_COMPILED
#include <paddock/detail/agent/team.ipp>
#endif
