#pragma once

#include <paddock/run/handle.hpp>

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <exception>
#include <mutex>
#include <thread>

#include <paddock/detail/engine/drive.hpp>
#include <paddock/detail/io/timer.hpp>
#include <paddock/run/limits.hpp>

namespace paddock::detail {

struct BackgroundRun::Shared {
  Shared(const RunSetup& setup, bool queue_events)
      : team(setup.team.begin(), setup.team.end()),
        host(setup.host),
        options(setup.options),
        stop(setup.options.stop),
        queueing(queue_events) {}
  Shared(const Shared&) = delete;
  Shared& operator=(const Shared&) = delete;
  ~Shared() { stop.request_stop(); }

  /// The wait ends with the run's time-out or cancellation, so a reader that has gone cannot hold the run.
  void queue(const Event& event) {
    std::unique_lock lock(mutex);
    const auto room = [&] { return !queueing || events.size() < limits::queued_events; };
    const bool fits =
        deadline ? changed.wait_until(lock, options.stop, *deadline, room) : changed.wait(lock, options.stop, room);
    if (!fits || !queueing) return;
    events.push_back(event);
    changed.notify_all();
  }

  void run(ContextRef context, Origin origin) {
    try {
      state = drive({team, host, options, context, &halt}, std::move(origin));
    } catch (...) {
      failure = std::current_exception();
    }
    const std::scoped_lock lock(mutex);
    done = true;
    changed.notify_all();
  }

  std::vector<AgentSpec> team;
  Host host;
  RunOptions options;
  std::string id;
  StopScope stop;
  std::optional<std::chrono::steady_clock::time_point> deadline;
  std::atomic<Halt> halt = Halt::none;

  std::mutex mutex;
  std::condition_variable_any changed;
  std::deque<Event> events;
  bool queueing;
  bool done = false;
  RunState state;
  std::exception_ptr failure;

  std::jthread thread;  // last, so that it is joined first
};

PADDOCK_INLINE BackgroundRun::BackgroundRun(const RunSetup& setup, Origin origin, bool queue_events)
    : shared_(std::make_unique<Shared>(setup, queue_events)) {
  Shared& shared = *shared_;
  RunOptions& options = shared.options;
  options.stop = shared.stop.token();
  if (options.timeout) shared.deadline = std::chrono::steady_clock::now() + std::min(*options.timeout, longest_wait);
  if (options.run_id.empty() && std::holds_alternative<Input>(origin)) options.run_id = new_run_id();
  shared.id =
      std::visit(Overloaded{[&](const Input&) { return options.run_id; },
                            [](const RunState& state) { return state.id(); }, [](const RunId& id) { return id.text; }},
                 origin);
  if (queue_events) {
    options.on_event = [&shared, watcher = std::move(options.on_event)](const Event& event) {
      if (watcher) watcher(event);
      shared.queue(event);
    };
  }
  shared.thread = std::jthread(&Shared::run, &shared, setup.context, std::move(origin));
}

PADDOCK_INLINE BackgroundRun::BackgroundRun(BackgroundRun&&) noexcept = default;
PADDOCK_INLINE BackgroundRun& BackgroundRun::operator=(BackgroundRun&&) noexcept = default;
PADDOCK_INLINE BackgroundRun::~BackgroundRun() = default;

PADDOCK_INLINE const std::string& BackgroundRun::id() const { return shared_->id; }
PADDOCK_INLINE void BackgroundRun::cancel() const { shared_->stop.request_stop(); }
PADDOCK_INLINE void BackgroundRun::halt(Halt how) const { shared_->halt = how; }

PADDOCK_INLINE bool BackgroundRun::wait_for(Duration time) const {
  std::unique_lock lock(shared_->mutex);
  return shared_->changed.wait_for(lock, std::clamp(time, Duration::zero(), longest_wait),
                                   [&] { return shared_->done; });
}

PADDOCK_INLINE std::optional<Event> BackgroundRun::next_event() const {
  Shared& shared = *shared_;
  std::unique_lock lock(shared.mutex);
  shared.changed.wait(lock, [&] { return shared.done || !shared.events.empty(); });
  if (shared.events.empty()) {
    if (shared.failure) std::rethrow_exception(shared.failure);
    return std::nullopt;
  }
  Event event = std::move(shared.events.front());
  shared.events.pop_front();
  shared.changed.notify_all();
  return event;
}

PADDOCK_INLINE RunState BackgroundRun::wait() const {
  Shared& shared = *shared_;
  std::unique_lock lock(shared.mutex);
  shared.queueing = false;
  shared.changed.notify_all();
  shared.changed.wait(lock, [&] { return shared.done; });
  if (shared.failure) std::rethrow_exception(shared.failure);
  return shared.state;
}

}  // namespace paddock::detail
