#pragma once

#include <cstdint>

#include <paddock/agent/model.hpp>
#include <paddock/detail/engine/budget.hpp>
#include <paddock/detail/engine/machine.hpp>

namespace paddock::detail {

/// The parts of a run that a live model may use. They are valid until the call that received them returns.
struct LiveRun {
  Machine& machine;
  BudgetMeter& budget;
  std::uint64_t agent_span;
};

/// A model that keeps the conversation itself and replies at any time, such as a voice model. Its run takes no input,
/// and receives only the replies that contain calls.
class LiveModel {
 public:
  virtual ~LiveModel() = default;

  /// Applies the instructions, tools and settings of `briefing`, and waits for calls. A message completes the run.
  virtual ModelResponse await_calls(const LiveRun& run, const ModelRequest& briefing) = 0;
  /// Waits until it has decided a pending approval in the run's data. Returns false to pause the run instead.
  virtual bool await_decision(const LiveRun& run) = 0;
};

}  // namespace paddock::detail
