#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <stop_token>
#include <string>
#include <thread>
#include <vector>

#include <paddock/detail/durable/restate/invocation.hpp>
#include <paddock/detail/durable/versioned.hpp>
#include <paddock/detail/io/timer.hpp>
#include <paddock/durable/worker.hpp>

// The handlers of the workflow. Open runs replay them, so the order of their commands is a stored format.
//
// `run` calls `steps` until the run ends, and is suspended in between, so that it learns at once of a cancellation or
// the deadline. `steps` takes many steps in one request, which keeps them on one worker and avoids replays between
// them. Only a decision or a failure makes the server replay, and it then replays only the steps of that one call.
namespace paddock::detail::restate {

inline constexpr std::uint32_t cancelled_status = 409;
inline constexpr std::uint32_t failed_status = 422;
inline constexpr const char* stop_promise = "stop";

inline std::string decision_promise(std::int64_t number) { return "decision-" + std::to_string(number); }

/// The input of `decide`.
struct QueuedDecision {
  std::string decision{};
  std::int64_t taken = 0;
};

/// The arguments of a handler.
struct Attempt {
  Invocation& invocation;
  durable::Worker& worker;
  const std::string& service;
  std::stop_token abandoned;    ///< Triggered when the server disconnects.
  std::function<void()> admit;  ///< Called before a step. Throws if the worker has no room for this run.
};

inline durable::Cursor cursor_given_to(const Invocation& invocation) {
  auto cursor = durable::Cursor::from_json(invocation.input());
  if (cursor.run != invocation.key()) throw durable::EngineError("the workflow's key is not the id of its run");
  return cursor;
}

inline OutputCommand handle_run(const Attempt& attempt) {
  Invocation& invocation = attempt.invocation;
  durable::Cursor cursor = cursor_given_to(invocation);
  std::vector<Invocation::Id> awaited{0, Invocation::cancellation, invocation.issue(GetPromise{stop_promise})};
  std::optional<Invocation::Id> timer;
  if (cursor.deadline_unix_ms != 0) {
    timer = awaited.emplace_back(invocation.issue(SleepCommand{cursor.deadline_unix_ms, "deadline"}));
  }

  auto ending = durable::Ending::none;
  while (cursor.next != durable::Next::nothing && ending == durable::Ending::none) {
    const Invocation::Id call = awaited[0] =
        invocation.issue(CallCommand{attempt.service, "steps", cursor.to_json(), cursor.run, "from " + cursor.name});
    if (const Invocation::Id first = invocation.first_of(awaited); first != call) {
      ending = first == timer ? durable::Ending::timeout : durable::Ending::cancelled;
      invocation.issue(CompletePromise{stop_promise, Value{"null"}});
      invocation.run("stop the step under way", [&] {
        attempt.worker.ask_to_stop(cursor.run, attempt.abandoned);
        return "null";
      });
    }
    if (const auto& result = invocation.await(call).value) {
      cursor = durable::Cursor::from_json(result->content);
    } else if (ending == durable::Ending::none) {
      ending = durable::Ending::cancelled;
    }
  }

  if (cursor.next != durable::Next::nothing) {
    const auto end = [&] { return attempt.worker.step({cursor, "", ending}, attempt.abandoned).to_json(); };
    cursor = durable::Cursor::from_json(invocation.run(concat({"end: ", enum_name(ending)}), end).value_or(""));
  }
  if (cursor.failure == Failure::none) return {.value = Value{cursor.to_json()}};
  const std::uint32_t status = cursor.failure == Failure::cancelled ? cancelled_status : failed_status;
  return {.fault = Fault{status, concat({"the run failed: ", enum_name(cursor.failure)})}};
}

inline OutputCommand handle_steps(const Attempt& attempt) {
  Invocation& invocation = attempt.invocation;
  durable::Cursor cursor = cursor_given_to(invocation);
  const Invocation::Id stop = invocation.issue(GetPromise{stop_promise});

  // The server cannot stop a request that is under way, so a thread polls the store for a stop request from `run`.
  StopScope step_stop(attempt.abandoned);
  std::atomic<bool> stop_asked = false;
  const std::jthread watcher([&, run = cursor.run](const std::stop_token& finished) {
    while (!stop_asked && sleep_for(std::chrono::seconds(1), finished)) {
      ignoring_errors([&] { stop_asked = attempt.worker.asked_to_stop(run, finished); });
    }
    if (stop_asked) step_stop.request_stop();
  });

  for (std::int64_t count = 0; count < limits::restate_invocation_steps && cursor.next != durable::Next::nothing;
       ++count) {
    durable::Task task{cursor};
    if (cursor.next == durable::Next::decision) {
      const Invocation::Id decision = invocation.issue(GetPromise{decision_promise(cursor.decisions)});
      if (invocation.first_of({decision, stop, Invocation::cancellation}) != decision) {
        return {.fault = Invocation::stopped()};
      }
      task.decision = invocation.await(decision).value.value_or(Value()).content;
    }
    const auto result = invocation.run(cursor.name, [&]() -> std::optional<std::string> {
      if (invocation.has(stop) || invocation.has(Invocation::cancellation)) return std::nullopt;
      attempt.admit();
      try {
        return attempt.worker.step(task, step_stop.token()).to_json();
      } catch (const durable::StepError&) {
        if (!stop_asked) throw;
        return std::nullopt;
      }
    });
    if (!result) return {.fault = Invocation::stopped()};
    cursor = durable::Cursor::from_json(*result);
  }
  return {.value = Value{cursor.to_json()}};
}

/// A promise holds one value, so the queue of decisions is a numbered series of promises. This fills the first free
/// one.
inline OutputCommand handle_decide(const Attempt& attempt) {
  Invocation& invocation = attempt.invocation;
  const auto queued = from_versioned<QueuedDecision>(invocation.input(), "the engine's record of a decision");
  for (std::int64_t number = queued.taken;; ++number) {
    const auto id = invocation.issue(CompletePromise{decision_promise(number), Value{queued.decision}});
    if (!invocation.await(id).fault) return {.value = Value{}};
  }
}

inline OutputCommand handle_cancel(const Attempt& attempt) {
  attempt.invocation.await(attempt.invocation.issue(CompletePromise{stop_promise, Value{"null"}}));
  return {.value = Value{}};
}

}  // namespace paddock::detail::restate
