#pragma once

#include <paddock/durable/worker.hpp>

#include <iostream>

#include <paddock/detail/durable/run_pool.hpp>
#include <paddock/detail/platform/this_process.hpp>

namespace paddock::detail {

/// Returns the current exception's message, and whether it is certain not to quote a model, a tool or the input.
inline std::pair<std::string, bool> current_error_message() {
  try {
    throw;
  } catch (const durable::StepError& error) {
    return {error.what(), true};
  } catch (const StoreUnavailableError& error) {
    return {error.what(), true};
  } catch (const DamagedStoreError& error) {
    return {error.what(), true};
  } catch (const std::exception& error) {
    return {error.what(), false};
  } catch (...) {
    return {"a callback threw an object that is not a std::exception", false};
  }
}

}  // namespace paddock::detail

namespace paddock::durable {

PADDOCK_INLINE Worker::Worker(Store store, WorkerOptions options)
    : store_(std::move(store)), options_(std::move(options)) {
  if (options_.concurrency == 0 || options_.attempts < 1) {
    throw UserError("a worker's concurrency and attempts must be at least 1");
  }
  runs_ = std::make_unique<detail::RunPool>(store_, options_);
}

PADDOCK_INLINE Worker::~Worker() = default;

PADDOCK_INLINE void Worker::add(std::span<const AgentSpec> team, const detail::Host& host, Prepare prepare,
                                detail::ContextRef context) {
  detail::check_team(team, host.backend ? std::optional(host.backend->features()) : std::nullopt);
  teams_.push_back({{team.begin(), team.end()}, host, std::move(prepare), context});
}

PADDOCK_INLINE Cursor Worker::step(const Task& task, const std::stop_token& stop) {
  if (task.from.next == Next::nothing) return task.from;
  try {
    return runs_->step(task, teams_, stop);
  } catch (...) {
    const std::string step = detail::concat({"the run ", task.from.run, " at '", task.from.name, "'"});
    if (stop.stop_requested() || runs_->draining()) throw StepError(step + " was left for another worker");
    const auto [why, safe_for_engine] = detail::current_error_message();
    const std::string trouble = detail::concat({step, " will be tried again: ", detail::redact_secrets(why)});
    report(trouble);
    throw StepError(safe_for_engine ? trouble : step + " failed, and will be tried again. The worker's log says why");
  }
}

PADDOCK_INLINE void Worker::drain() { runs_->drain(); }

PADDOCK_INLINE void Worker::ask_to_stop(const std::string& run, const std::stop_token& stop) const {
  detail::RunBlobs(store_, run, stop).write("stop", "");
}

PADDOCK_INLINE bool Worker::asked_to_stop(const std::string& run, const std::stop_token& stop) const {
  return detail::RunBlobs(store_, run, stop).read("stop").has_value();
}

PADDOCK_INLINE void Worker::report(std::string_view trouble) const {
  if (options_.on_trouble) return options_.on_trouble(trouble);
  std::cerr << detail::concat({"paddock: ", printable(trouble), "\n"});
}

PADDOCK_INLINE std::stop_token stop_on_signals() {
  static const std::stop_token token = detail::os::catch_termination();
  return token;
}

}  // namespace paddock::durable
