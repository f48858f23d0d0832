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

/// Options for the learning that happens when the caller closes its own session, after the runs in it have returned.
struct LearnAtClose {
  bool enabled = true;
  std::stop_token stop{};
  /// Called when learning ends, even if it failed, so that the caller learns the usage.
  std::function<void(const LearnResult&)> on_done{};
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
/// Each run is recorded. When the sandbox closes, a model extracts lessons from each conversation and merges them into
/// MEMORY.md and a short summary. The summary is added to the instructions of later runs.
template <MemoryMode Mode = MemoryMode::all>
struct Memory {
  static_assert(has(Mode, MemoryMode::read) || Mode == MemoryMode::generate,
                "paddock: a Memory must read or generate, and one that updates must read. Add MemoryMode::read.");

  static constexpr Name capability = "Memory";
  using needs = std::conditional_t<has(Mode, MemoryMode::update), Needs<"Shell", "Filesystem">,
                                   std::conditional_t<has(Mode, MemoryMode::read), Needs<"Shell">, Needs<>>>;

  MemoryLayout layout{};
  /// A folder on the host that stores the memory. Any number of sandboxes and processes may share it. If it is empty,
  /// the memory is stored in the workspace, and lasts only through the same session or a snapshot of it.
  std::filesystem::path folder{};
  ModelSettings settings{};    ///< Overrides the agent's settings for learning, as with a cheaper model.
  std::string extra_prompt{};  ///< Tells the model what is worth remembering in this application.
  LearnAtClose at_close{};

  /// Learns from every rollout that has not been read yet. Throws MemoryError, ModelError or CancelledError.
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
