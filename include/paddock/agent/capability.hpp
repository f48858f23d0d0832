#pragma once

#include <concepts>
#include <functional>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include <paddock/agent/tool.hpp>
#include <paddock/agent/turn.hpp>
#include <paddock/core/name.hpp>

namespace paddock {

/// The capabilities, by name, that a capability cannot work without.
template <Name... Capabilities>
struct Needs {};

/// A pack of tools, instructions and behaviour for a sandbox agent. It is copyable, and has a name:
///
///     static constexpr pd::Name capability = "Linter";
///
/// All else is optional: `using needs = pd::Needs<"Shell">`, `static constexpr pd::Feature features`, a `tools() const`
/// that returns a std::tuple of tools, and const members like the functions of CapabilitySpec. One object serves many
/// runs at once, so state belongs in `Session::local`.
template <class C>
concept Capability = std::copy_constructible<C> && requires {
  { C::capability.view() } -> std::same_as<std::string_view>;
};

/// A capability as plain data. Any function may be empty.
struct CapabilitySpec {
  std::string name{};
  std::vector<std::string> needs{};
  Feature features = Feature::none;
  std::vector<ToolSpec> tools{};

  /// Called when the agent becomes active in a live sandbox: at the start, after a handoff, and after each resume.
  std::function<void(RunContext&)> on_start{};
  /// Returns text for the agent's instructions. It is called once after each `on_start`, so that the prompt stays
  /// cacheable.
  std::function<std::string(RunContext&)> instructions{};
  std::function<void(RunContext&, Turn&)> before_model{};
  /// Called when the request was too long for the model. If this sets `new_history`, the request is sent again.
  std::function<void(RunContext&, Turn&)> on_overflow{};
  /// Called when a run in which the agent was active completes, pauses or fails. An exception becomes a warning.
  std::function<void(RunContext&, const RunState&)> after_run{};
};

namespace detail {

template <class C>
struct NeedsOf : std::type_identity<Needs<>> {};
template <class C>
  requires requires { typename C::needs; }
struct NeedsOf<C> : std::type_identity<typename C::needs> {};

template <class C>
constexpr Feature features_of() {
  if constexpr (requires { C::features; }) return C::features;
  return Feature::none;
}

template <class C>
auto tools_of([[maybe_unused]] const C& capability) {
  if constexpr (requires { &C::tools; }) {
    return capability.tools();
  } else {
    return std::tuple();
  }
}

PADDOCK_INLINE void add_tool(std::vector<ToolSpec>& tools, ToolSpec&& tool);
template <Name N, class Context, SandboxNeed Need>
void add_tool(std::vector<ToolSpec>& tools, Tool<N, Context, Need>&& tool) {
  add_tool(tools, std::move(tool).spec);
}

}  // namespace detail

/// Converts a capability to plain data. A member with the right name and the wrong parameters is a compile error.
template <Capability C>
[[nodiscard]] CapabilitySpec lower(const C& capability) {
  CapabilitySpec spec{.name = std::string(C::capability.view()), .features = detail::features_of<C>()};
  [&]<Name... Needed>(Needs<Needed...>) {
    (spec.needs.emplace_back(Needed.view()), ...);
  }(typename detail::NeedsOf<C>::type());
  std::apply([&]<class... Tools>(Tools&&... tools) { (detail::add_tool(spec.tools, std::forward<Tools>(tools)), ...); },
             detail::tools_of(capability));
  if constexpr (requires { &C::on_start; }) {
    spec.on_start = [capability](RunContext& run) { capability.on_start(run); };
  }
  if constexpr (requires { &C::instructions; }) {
    spec.instructions = [capability](RunContext& run) { return std::string(capability.instructions(run)); };
  }
  if constexpr (requires { &C::before_model; }) {
    spec.before_model = [capability](RunContext& run, Turn& turn) { capability.before_model(run, turn); };
  }
  if constexpr (requires { &C::on_overflow; }) {
    spec.on_overflow = [capability](RunContext& run, Turn& turn) { capability.on_overflow(run, turn); };
  }
  if constexpr (requires { &C::after_run; }) {
    spec.after_run = [capability](RunContext& run, const RunState& state) { capability.after_run(run, state); };
  }
  return spec;
}

}  // namespace paddock

#ifndef PADDOCK_COMPILED
#include <paddock/detail/agent/capability.ipp>
#endif
