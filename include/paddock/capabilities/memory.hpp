#pragma once

#include <filesystem>
#include <functional>
#include <stop_token>
#include <string>
#include <type_traits>

#include <paddock/agent/capability.hpp>
#include <paddock/capabilities/memory_options.hpp>
#include <paddock/core/config.hpp>

namespace paddock {

/// For the learning that happens when a session of the caller's closes, after its runs have returned.
struct LearnAtClose {
  bool enabled = true;
  std::stop_token stop{};
  std::function<void(const LearnResult&)> on_done{};  ///< Also after a failure, with what was spent.
};

namespace detail {

PADDOCK_INLINE void start_memory(const MemorySpec& memory, RunContext& run);
PADDOCK_INLINE std::string memory_instructions(const MemorySpec& memory, RunContext& run);
PADDOCK_INLINE void finish_memory(const MemorySpec& memory, const LearnAtClose& at_close, RunContext& run,
                                  const RunState& state);
PADDOCK_INLINE void learn_memory(const MemorySpec& memory, const Session& sandbox, const AnyModel& model,
                                 const LearnOptions& options, LearnResult& result);

}  // namespace detail

/// Lets later runs start with what earlier ones learned.
///
/// Each run is recorded. When the sandbox closes, a model draws lessons from each conversation and then merges them
/// into MEMORY.md and a short summary, which goes into the instructions of later runs.
template <MemoryMode Mode = MemoryMode::all>
struct Memory {
  static_assert(has(Mode, MemoryMode::read) || Mode == MemoryMode::generate,
                "paddock: a Memory must read or generate, and one that updates must read. Add MemoryMode::read.");

  static constexpr Name capability = "Memory";
  using needs = std::conditional_t<has(Mode, MemoryMode::update), Needs<"Shell", "Filesystem">,
                                   std::conditional_t<has(Mode, MemoryMode::read), Needs<"Shell">, Needs<>>>;

  MemoryLayout layout{};
  /// A host folder that keeps the memory for any number of sandboxes and processes. Without one, the memory lives in
  /// the workspace, and lasts through the same session or a snapshot.
  std::filesystem::path folder{};
  ModelSettings settings{};    ///< For learning, over those of the agent; a cheaper model, say.
  std::string extra_prompt{};  ///< What is worth remembering in this application.
  LearnAtClose at_close{};

  /// Learns now from every rollout that is waiting. Throws MemoryError, ModelError or CancelledError.
  // NOLINTNEXTLINE(modernize-use-nodiscard)
  LearnResult learn(const Session& sandbox, const AnyModel& model, const LearnOptions& options = {}) const
    requires(has(Mode, MemoryMode::generate))
  {
    LearnResult result;
    detail::learn_memory(spec(), sandbox, model, options, result);
    return result;
  }

  void on_start(RunContext& run) const { detail::start_memory(spec(), run); }
  [[nodiscard]] std::string instructions(RunContext& run) const { return detail::memory_instructions(spec(), run); }
  void after_run(RunContext& run, const RunState& state) const { detail::finish_memory(spec(), at_close, run, state); }

 private:
  [[nodiscard]] detail::MemorySpec spec() const { return {Mode, layout, folder, settings, extra_prompt}; }
};

}  // namespace paddock

#ifndef PADDOCK_COMPILED
#include <paddock/detail/capabilities/memory/memory.ipp>
#endif
