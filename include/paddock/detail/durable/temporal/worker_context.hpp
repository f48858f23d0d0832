#pragma once

#include <chrono>
#include <cstddef>
#include <exception>
#include <functional>
#include <mutex>
#include <stop_token>
#include <string>
#include <string_view>
#include <utility>

#include <paddock/core/secret.hpp>
#include <paddock/core/stop.hpp>
#include <paddock/core/text.hpp>
#include <paddock/detail/durable/retries.hpp>
#include <paddock/detail/durable/temporal/service.hpp>
#include <paddock/detail/platform/this_process.hpp>
#include <paddock/durable/cursor.hpp>

namespace paddock::detail::temporal {

/// The parts of a `durable::Worker` that the adapter uses.
struct WorkerCallbacks {
  std::size_t concurrency = 1;
  std::function<durable::Cursor(const durable::Task&, const std::stop_token&)> step{};
  std::function<void()> drain{};
  std::function<void(std::string_view)> report{};
};

inline api::Failure failure_of(const std::exception& error, std::string type) {
  return {abridge(redact_secrets(to_utf8(error.what())), limits::grpc_error_bytes),
          api::ApplicationFailure{.type = std::move(type)}};
}

/// The state that all threads of one serving worker share.
class WorkerContext {
 public:
  WorkerContext(const Service& service, WorkerCallbacks callbacks)
      : service_(service), callbacks_(std::move(callbacks)) {}

  [[nodiscard]] const Service& service() const { return service_; }
  [[nodiscard]] const durable::TemporalOptions& options() const { return service_.options(); }
  [[nodiscard]] const WorkerCallbacks& callbacks() const { return callbacks_; }

  /// The activity queue that only this worker polls.
  [[nodiscard]] const std::string& worker_queue() const { return worker_queue_; }

  /// The workflow task queue of the worker whose activity queue is `queue`.
  [[nodiscard]] api::TaskQueue sticky_queue(const std::string& queue) const {
    return {queue + ":sticky", api::TaskQueue::Kind::sticky, options().task_queue};
  }

  /// Calls `action` again, with back-off, while it throws `Transient`. Throws CancelledError if `stop` is triggered.
  template <class Transient = durable::EngineUnavailableError>
  auto retry_until_stopped(const std::stop_token& stop, const auto& action) {
    return retry<Transient>(durable_retries(), stop, action, [&](const Transient& fault) {
      if (!stop.stop_requested()) report_outage(fault.what());
      return true;
    });
  }

  /// Passes each task of `queue` to `take` until `stop` is triggered. `before` is called before each poll, and may
  /// block.
  template <class Poll>
  void poll(const api::TaskQueue& queue, const std::stop_token& stop, const auto& before, const auto& take) {
    // The server answers an idle poll after a minute.
    constexpr std::chrono::seconds time_limit(70);
    try {
      while (!stop.stop_requested()) {
        retry_until_stopped<std::exception>(stop, [&] {
          before();
          auto task = service_.call(Poll{.task_queue = queue}, stop, time_limit);
          if (!task.task_token.empty()) take(std::move(task));
        });
      }
    } catch (const CancelledError&) {
      return;
    }
  }

  /// Reports an outage at most once every ten seconds, because every thread runs into it repeatedly.
  void report_outage(std::string_view trouble) {
    const auto now = std::chrono::steady_clock::now();
    std::unique_lock lock(mutex_);
    if (now < quiet_until_) return;
    quiet_until_ = now + std::chrono::seconds(10);
    lock.unlock();
    callbacks_.report(trouble);
  }

 private:
  const Service& service_;
  WorkerCallbacks callbacks_;
  std::string worker_queue_ = concat({options().task_queue, ":", service_.identity(), ":", random_hex(8)});
  std::mutex mutex_;
  std::chrono::steady_clock::time_point quiet_until_;
};

}  // namespace paddock::detail::temporal
