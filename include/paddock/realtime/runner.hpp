#pragma once

#include <concepts>
#include <span>
#include <type_traits>
#include <utility>

#include <paddock/agent/team.hpp>
#include <paddock/models/options.hpp>
#include <paddock/realtime/agent.hpp>
#include <paddock/realtime/options.hpp>
#include <paddock/realtime/session.hpp>
#include <paddock/run/error.hpp>

namespace paddock {
namespace detail {

template <class A>
struct a_realtime_session_has_no_sandbox {
  static_assert(never<A>,
                "paddock: a realtime agent cannot be a sandbox agent, or use the run's sandbox. Give it one as a tool: "
                "paddock::as_tool with a runner.");
};

template <class A, class Context>
using RealtimeFault = FirstOf<typename AgentSet<A>::GraphFault, SpokenOutputFault<OutputOf<A>>,
                              FaultIf<AgentSet<A>::need.sandbox, a_realtime_session_has_no_sandbox<A>>,
                              decltype(context_fault<Context>(AgentSet<A>::tools))>;

}  // namespace detail

/// Opens sessions on a server of OpenAI's Realtime API. It keeps nothing between them, and many threads may use it.
class RealtimeRunner {
 public:
  /// `model` names the realtime model. Throws UserError for a bad URL, or if there is neither a key nor a base URL.
  PADDOCK_INLINE explicit RealtimeRunner(ModelOptions options);

  /// Fills the empty options from the environment as `OpenAI::from_env` does, except for `model`.
  [[nodiscard]] static PADDOCK_INLINE RealtimeRunner from_env(ModelOptions options = {});

  /// Blocks until the server has accepted the settings. Throws UserError, ModelError or CancelledError.
  template <Runnable A>
  [[nodiscard]] RealtimeSession connect(const A& agents, RealtimeOptions options = {}) const {
    (void)detail::Report<detail::RealtimeFault<A, void>>{};
    return open(detail::AgentSet<A>::specs(agents), std::move(options), {});
  }

  /// Tools and guardrails get `context`, on different threads and perhaps at once. It must outlive the session.
  template <Runnable A, class Context>
    requires(!std::same_as<std::remove_const_t<Context>, RealtimeOptions>)
  [[nodiscard]] RealtimeSession connect(const A& agents, Context& context, RealtimeOptions options = {}) const {
    (void)detail::Report<detail::RealtimeFault<A, Context>>{};
    return open(detail::AgentSet<A>::specs(agents), std::move(options), detail::ContextRef(context));
  }

 private:
  [[nodiscard]] PADDOCK_INLINE RealtimeSession open(std::span<const AgentSpec> team, RealtimeOptions options,
                                                    detail::ContextRef context) const;

  ModelOptions server_;
  AnyModel text_model_;
};

}  // namespace paddock

#ifndef PADDOCK_COMPILED
#include <paddock/detail/realtime/runner.ipp>
#endif
