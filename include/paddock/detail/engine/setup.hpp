#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <variant>

#include <paddock/agent/agent_spec.hpp>
#include <paddock/detail/sandbox/client_class.hpp>
#include <paddock/run/options.hpp>
#include <paddock/run/state.hpp>

namespace paddock::detail {

/// What a runner gives each of its runs.
struct Host {
  PADDOCK_INLINE explicit Host(AnyModel default_model);
  PADDOCK_DECLARE_VALUE(Host);

  PADDOCK_INLINE void use(AnySandboxClient client);
  PADDOCK_INLINE void use(const ManifestSpec& spec);

  AnyModel model;
  std::optional<AnySandboxClient> backend;
  std::optional<ManifestSpec> manifest;
};

/// What a RunHandle has asked of its run.
enum class Halt : std::uint8_t { none, pause, cancel_after_turn };

/// All that a run borrows.
struct RunSetup {
  std::span<const AgentSpec> team;
  const Host& host;
  const RunOptions& options;
  ContextRef context{};
  const std::atomic<Halt>* halt = nullptr;
};

/// The manifest of the run, else that of the runner, else that of the first agent that has one.
PADDOCK_INLINE ManifestSpec given_manifest(const RunSetup& setup);

struct RunId {
  std::string text;
};

/// A run starts from input, or goes on from a state or from its id in a store.
using Origin = std::variant<Input, RunState, RunId>;

}  // namespace paddock::detail

#ifndef PADDOCK_COMPILED
#include <paddock/detail/engine/setup.ipp>
#endif
