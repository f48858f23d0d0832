#pragma once

#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

#include <paddock/agent/agent_spec.hpp>
#include <paddock/agent/parts.hpp>
#include <paddock/detail/agent/checks.hpp>

namespace paddock {
namespace detail {

template <class T>
struct WrappedOutput {
  T response;
};

template <class Output>
OutputSpec output_spec() {
  using Sent = std::conditional_t<Record<Output>, Output, WrappedOutput<Output>>;
  return {std::string(schema<Sent>), !Record<Output>,
          [](std::string_view text) { (void)paddock::decode<Output>(text); }};
}

template <class Output>
Output decode_output(const std::string& text) {
  if constexpr (std::is_same_v<Output, std::string>) {
    return text;
  } else {
    return paddock::decode<Output>(text);
  }
}

template <Name AgentName, class Output, bool Sandboxed, class... Parts>
AgentParts lower_agent(AgentOptions&& options, [[maybe_unused]] Parts&&... parts) {
  AgentParts agent(AgentName.view(), std::move(options), Sandboxed);
  if constexpr (std::is_void_v<typename AgentFault<Output, Sandboxed, Parts...>::type>) {
    if constexpr (!std::is_same_v<Output, std::string>) agent.spec.output = output_spec<Output>();
    (Part<Parts>::add(agent.spec, std::forward<Parts>(parts)), ...);
    share_functions(agent.spec);
  }
  return agent;
}

}  // namespace detail

/// A checked agent; make one with `agent` or `sandbox_agent`. A copy has its own options. The functions that the agent
/// was made with exist once, and all its copies and runs share them. Many runs may use one agent at once.
template <Name AgentName, class OutputType, bool Sandboxed, class... Parts>
class Agent {
 public:
  using Output = OutputType;
  static constexpr auto name = AgentName;

  // Teams and runners read these members for their compile-time checks.
  static constexpr auto tools = detail::join(detail::Part<Parts>::tools...);
  static constexpr auto handoffs = detail::join(detail::Part<Parts>::handoffs...);
  static constexpr auto need = (detail::SandboxNeed{.sandbox = Sandboxed} | ... | detail::Part<Parts>::need);

  explicit Agent(detail::AgentParts parts) : parts_(std::move(parts)) {}

  [[nodiscard]] const AgentSpec& spec() const { return parts_.spec; }
  [[nodiscard]] AgentOptions& options() { return parts_.spec.options; }

  /// Returns a copy with another name, so that it can be in the same team as this agent.
  template <Name NewName>
  [[nodiscard]] Agent<NewName, Output, Sandboxed, Parts...> clone() const {
    detail::AgentParts copy = parts_;
    copy.spec.name = NewName.view();
    return Agent<NewName, Output, Sandboxed, Parts...>(std::move(copy));
  }

 private:
  detail::AgentParts parts_;
};

/// An agent without a sandbox. Its parts are tools, MCP servers, handoffs and guardrails. `Output` is text, or any type
/// with a schema.
template <Name AgentName, class Output = std::string, class... Parts>
[[nodiscard]] Agent<AgentName, Output, false, Parts...> agent(AgentOptions options = {}, Parts... parts) {
  (void)detail::Report<typename detail::AgentFault<Output, false, Parts...>::type>{};
  return Agent<AgentName, Output, false, Parts...>(
      detail::lower_agent<AgentName, Output, false>(std::move(options), std::move(parts)...));
}

}  // namespace paddock
