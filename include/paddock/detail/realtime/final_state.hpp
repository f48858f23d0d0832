#pragma once

#include <algorithm>
#include <exception>
#include <iterator>
#include <memory>
#include <span>
#include <utility>

#include <paddock/run/state.hpp>

namespace paddock::detail::realtime {

/// Builds a session's final state. The run has seen only the tool calls, so this adds the whole conversation and trace.
/// It also attaches the state to `failure`, which must be null or an Error.
inline RunState final_state(const RunState& run, std::span<const Item> history, Trace trace,
                            const std::exception_ptr& failure) {
  std::ranges::copy(run.trace().spans, std::back_inserter(trace.spans));
  std::ranges::sort(trace.spans, {}, &Span::end);
  trace.dropped += run.trace().dropped;

  RunData data{.at = run.data().at, .items = with_calls_answered(history), .audit = run.data().audit};
  data.history = History(data.items);
  data.at.server.reset();
  data.at.handoff.reset();
  data.at.reported = {};
  RunState state(std::move(data), std::move(trace), run.warnings());

  Position& at = state.data().at;
  try {
    if (failure) std::rethrow_exception(failure);
    at.status = RunStatus::completed;
    at.failure = Failure::none;
    at.error.clear();
    at.final_output = "";
  } catch (Error& error) {
    at.status = RunStatus::failed;
    at.final_output.reset();
    if (at.failure == Failure::none || at.failure == Failure::cancelled) {  // The driver did not see the error.
      at.failure = dynamic_cast<const CancelledError*>(&error) != nullptr ? Failure::cancelled : Failure::error;
      at.error = error.what();
    }
    error.set_state(std::make_shared<const RunState>(state));
  }
  return state;
}

}  // namespace paddock::detail::realtime
