#pragma once

#include <concepts>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include <paddock/agent/team.hpp>
#include <paddock/detail/engine/drive.hpp>
#include <paddock/run/error.hpp>
#include <paddock/run/handle.hpp>

namespace paddock {

/// The backend of a runner whose agents need no sandbox.
struct NoSandbox {};

namespace detail {

template <class T>
struct not_a_sandbox_client {
  static_assert(never<T>,
                "paddock: Runner's argument must be a SandboxClient, such as paddock::Isolated: it needs a static "
                "`name`, static `features`, and `create(const ManifestSpec&, const std::stop_token&) const`.");
};

template <class Backend>
concept RealBackend = SandboxClient<Backend> || std::same_as<Backend, AnySandboxClient>;

template <class Backend, Feature Wanted>
constexpr auto feature_fault() {
  if constexpr (SandboxClient<Backend>) {
    constexpr Feature lacking = first_lacking(Backend::features, Wanted).first;
    return std::type_identity<FaultIf<lacking != Feature::none, backend_lacks<Backend, lacking>>>();
  } else {
    return std::type_identity<void>();
  }
}

template <class Backend, Feature Wanted>
using FeatureFault = typename decltype(feature_fault<Backend, Wanted>())::type;

/// Finds the first mistake in running `A` on `Backend`, apart from those that depend on the context.
template <class A, class Backend>
using AgentSetFault = FirstOf<typename AgentSet<A>::GraphFault,
                              FaultIf<std::is_same_v<Backend, NoSandbox>, typename AgentSet<A>::BackendFault>,
                              FeatureFault<Backend, AgentSet<A>::need.features>>;

template <class A, class Backend, class Context>
using RunFault = FirstOf<AgentSetFault<A, Backend>, decltype(context_fault<Context>(AgentSet<A>::tools))>;

template <class T>
concept UserContext = !std::same_as<std::remove_const_t<T>, RunOptions>;

template <class A>
RunResult<OutputOf<A>> typed_result(RunState state) {
  RunResult<OutputOf<A>> result{std::move(state)};
  if (result.status() == RunStatus::completed)
    result.final_output = AgentSet<A>::output(result.agent(), *result.output_text());
  return result;
}

/// What `Runner::resume` takes: a state, or a run's id in the store of the options.
struct ResumeArgument {
  ResumeArgument(const RunState& state) : origin(state) {}
  ResumeArgument(std::string run_id) : origin(RunId{std::move(run_id)}) {}
  ResumeArgument(const char* run_id) : origin(RunId{run_id}) {}
  Origin origin;
};

/// What `Runner::start` and `Runner::stream` take: input, or a state to go on from.
struct StartArgument {
  StartArgument(const RunState& state) : origin(state) {}
  template <std::convertible_to<Input> T>
  StartArgument(T input) : origin(Input(std::move(input))) {}
  Origin origin;
};

}  // namespace detail

/// Runs agents on a model and, for sandbox agents, on a backend. It keeps nothing between runs, and many threads may
/// use it at once.
///
/// Each call takes an Agent, a Team or their lowered forms, and optionally a context: any object of the application's,
/// which tools and callbacks get by reference. Errors are thrown as kinds of Error, whose `state()` resumes the run.
template <class Backend = NoSandbox>
class Runner {
  static_assert(
      sizeof(detail::Report<detail::FaultIf<!detail::RealBackend<Backend> && !std::is_same_v<Backend, NoSandbox>,
                                            detail::not_a_sandbox_client<Backend>>>) != 0);

 public:
  explicit Runner(AnyModel model, [[maybe_unused]] Backend backend = {}) : host_{std::move(model)} {
    if constexpr (detail::RealBackend<Backend>) host_.use(AnySandboxClient(std::move(backend)));
  }

  /// `manifest` says what each run's workspace starts with.
  template <Feature Wanted>
  Runner(AnyModel model, const Manifest<Wanted>& manifest, Backend backend = {})
      : Runner(std::move(model), manifest.spec(), std::move(backend)) {
    (void)detail::Report<detail::FeatureFault<Backend, Wanted>>{};
  }

  Runner(AnyModel model, const ManifestSpec& manifest, Backend backend = {})
      : Runner(std::move(model), std::move(backend)) {
    host_.use(manifest);
  }

  /// Blocks until the run completes, or pauses for approval.
  template <Runnable A>
  RunResult<OutputOf<A>> run(const A& agents, Input input,
                             const RunOptions& options = detail::default_run_options()) const {
    (void)detail::Report<detail::RunFault<A, Backend, void>>{};
    return detail::typed_result<A>(detail::drive(setup(agents, options), std::move(input)));
  }

  template <Runnable A, detail::UserContext Context>
  RunResult<OutputOf<A>> run(const A& agents, Input input, Context& context,
                             const RunOptions& options = detail::default_run_options()) const {
    (void)detail::Report<detail::RunFault<A, Backend, Context>>{};
    return detail::typed_result<A>(
        detail::drive(setup(agents, options, detail::ContextRef(context)), std::move(input)));
  }

  /// Continues a run after a pause, an error or a crash, or with added input. `agents` must be those that it began
  /// with.
  template <Runnable A>
  RunResult<OutputOf<A>> resume(const A& agents, detail::ResumeArgument saved,
                                const RunOptions& options = detail::default_run_options()) const {
    (void)detail::Report<detail::RunFault<A, Backend, void>>{};
    return detail::typed_result<A>(detail::drive(setup(agents, options), std::move(saved.origin)));
  }

  template <Runnable A, detail::UserContext Context>
  RunResult<OutputOf<A>> resume(const A& agents, detail::ResumeArgument saved, Context& context,
                                const RunOptions& options = detail::default_run_options()) const {
    (void)detail::Report<detail::RunFault<A, Backend, Context>>{};
    return detail::typed_result<A>(
        detail::drive(setup(agents, options, detail::ContextRef(context)), std::move(saved.origin)));
  }

  /// Runs, or resumes a state, on another thread. Only the context must outlive the handle.
  template <Runnable A>
  [[nodiscard]] RunHandle<OutputOf<A>> start(const A& agents, detail::StartArgument from,
                                             const RunOptions& options = detail::default_run_options()) const {
    (void)detail::Report<detail::RunFault<A, Backend, void>>{};
    return {{setup(agents, options), std::move(from.origin), false}, &detail::typed_result<A>};
  }

  template <Runnable A, detail::UserContext Context>
  [[nodiscard]] RunHandle<OutputOf<A>> start(const A& agents, detail::StartArgument from, Context& context,
                                             const RunOptions& options = detail::default_run_options()) const {
    (void)detail::Report<detail::RunFault<A, Backend, Context>>{};
    return {{setup(agents, options, detail::ContextRef(context)), std::move(from.origin), false},
            &detail::typed_result<A>};
  }

  /// Like `start`, but the handle is also a range of the run's events.
  template <Runnable A>
  [[nodiscard]] RunHandle<OutputOf<A>> stream(const A& agents, detail::StartArgument from,
                                              const RunOptions& options = detail::default_run_options()) const {
    (void)detail::Report<detail::RunFault<A, Backend, void>>{};
    return {{setup(agents, options), std::move(from.origin), true}, &detail::typed_result<A>};
  }

  template <Runnable A, detail::UserContext Context>
  [[nodiscard]] RunHandle<OutputOf<A>> stream(const A& agents, detail::StartArgument from, Context& context,
                                              const RunOptions& options = detail::default_run_options()) const {
    (void)detail::Report<detail::RunFault<A, Backend, Context>>{};
    return {{setup(agents, options, detail::ContextRef(context)), std::move(from.origin), true},
            &detail::typed_result<A>};
  }

  /// Abandons a run that will not be resumed, and deletes its workspace, which `to_json` may have left on disk. Returns
  /// the workspaces that nested runs keep on other backends. For a run in a store, this throws UserError: use
  /// `RunStore::remove` instead. It may also throw SandboxBusyError.
  std::vector<SessionState> discard(const RunState& state) const { return detail::discard_run(host_, state.data()); }

  [[nodiscard]] const detail::Host& host() const { return host_; }

 private:
  template <class A>
  [[nodiscard]] detail::RunSetup setup(const A& agents, const RunOptions& options,
                                       detail::ContextRef context = {}) const {
    return {detail::AgentSet<A>::specs(agents), host_, options, context};
  }

  detail::Host host_;
};

}  // namespace paddock
