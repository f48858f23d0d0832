#pragma once

#include <cstdint>

#include <paddock/agent/model.hpp>
#include <paddock/detail/engine/budget.hpp>
#include <paddock/detail/engine/machine.hpp>

namespace paddock::detail {

/// What a live model may use of its run, until the call that was given it returns.
struct LiveRun {
  Machine& machine;
  BudgetMeter& budget;
  std::uint64_t agent_span;
};

/// A model that holds the conversation itself and replies when it likes, as one that speaks does. Its run takes no
/// input, and is given only the replies that hold calls.
class LiveModel {
 public:
  virtual ~LiveModel() = default;

  /// Takes on the instructions, tools and settings of `briefing`, and waits for calls. A message completes the run.
  virtual ModelResponse await_calls(const LiveRun& run, const ModelRequest& briefing) = 0;
  /// Waits until it has decided a pending approval in the run's data. Returns false to pause the run instead.
  virtual bool await_decision(const LiveRun& run) = 0;
};

}  // namespace paddock::detail
