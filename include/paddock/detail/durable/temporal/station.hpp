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
#include <paddock/durable/cursor.hpp>

namespace paddock::detail::temporal {

/// What serving needs of a `durable::Worker`.
struct Hands {
  std::size_t concurrency = 1;
  std::function<durable::Cursor(const durable::Task&, const std::stop_token&)> step{};
  std::function<void()> drain{};
  std::function<void(std::string_view)> report{};
};

inline api::Failure failure_of(const std::exception& error, std::string type) {
  return {abridge(redact_secrets(to_utf8(error.what())), limits::grpc_error_bytes),
          api::ApplicationFailure{.type = std::move(type)}};
}

/// What the threads of one serving worker share.
class Station {
 public:
  Station(const Service& service, Hands hands) : service_(service), hands_(std::move(hands)) {}

  [[nodiscard]] const Service& service() const { return service_; }
  [[nodiscard]] const durable::TemporalOptions& options() const { return service_.options(); }
  [[nodiscard]] const Hands& hands() const { return hands_; }

  /// The activity queue that only this worker polls.
  [[nodiscard]] const std::string& home() const { return home_; }

  /// The workflow task queue of the worker whose activity queue is `queue`.
  [[nodiscard]] api::TaskQueue sticky_queue(const std::string& queue) const {
    return {queue + ":sticky", api::TaskQueue::Kind::sticky, options().task_queue};
  }

  /// Calls `action` until it throws no `Fault`, with back-off. Throws CancelledError if `stop` comes first.
  template <class Fault = durable::EngineUnavailableError>
  auto persist(const std::stop_token& stop, const auto& action) {
    return retry<Fault>(durable_retries(), stop, action, [&](const Fault& fault) {
      if (!stop.stop_requested()) report_outage(fault.what());
      return true;
    });
  }

  /// Gives each task of `queue` to `take`, until `stop`. `before` may hold the next poll back.
  template <class Poll>
  void poll(const api::TaskQueue& queue, const std::stop_token& stop, const auto& before, const auto& take) {
    // The server answers an idle poll after a minute.
    constexpr std::chrono::seconds time_limit(70);
    try {
      while (!stop.stop_requested()) {
        persist<std::exception>(stop, [&] {
          before();
          auto task = service_.call(Poll{.task_queue = queue}, stop, time_limit);
          if (!task.task_token.empty()) take(std::move(task));
        });
      }
    } catch (const CancelledError&) {
      return;
    }
  }

  /// Every thread meets an outage, over and over, so it is told only now and then.
  void report_outage(std::string_view trouble) {
    const auto now = std::chrono::steady_clock::now();
    std::unique_lock lock(mutex_);
    if (now < quiet_until_) return;
    quiet_until_ = now + std::chrono::seconds(10);
    lock.unlock();
    hands_.report(trouble);
  }

 private:
  const Service& service_;
  Hands hands_;
  std::string home_ = concat({options().task_queue, ":", service_.identity(), ":", random_hex(8)});
  std::mutex mutex_;
  std::chrono::steady_clock::time_point quiet_until_;
};

}  // namespace paddock::detail::temporal
