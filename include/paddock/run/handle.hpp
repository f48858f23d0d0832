#pragma once

#include <cstddef>
#include <functional>
#include <iterator>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <paddock/detail/engine/setup.hpp>

namespace paddock {
namespace detail {

/// A run on its own thread. It keeps copies of all its arguments, except for the context.
class BackgroundRun {
 public:
  PADDOCK_INLINE BackgroundRun(const RunSetup& setup, Origin origin, bool queue_events);
  PADDOCK_INLINE BackgroundRun(BackgroundRun&&) noexcept;
  PADDOCK_INLINE BackgroundRun& operator=(BackgroundRun&&) noexcept;
  PADDOCK_INLINE ~BackgroundRun();

  [[nodiscard]] PADDOCK_INLINE const std::string& id() const;
  [[nodiscard]] PADDOCK_INLINE bool wait_for(Duration time) const;
  PADDOCK_INLINE void cancel() const;
  PADDOCK_INLINE void halt(Halt how) const;
  /// Returns the next event. Once the run has ended and the queue is empty, it returns nothing, or throws the run's
  /// error.
  [[nodiscard]] PADDOCK_INLINE std::optional<Event> next_event() const;
  [[nodiscard]] PADDOCK_INLINE RunState wait() const;

 private:
  struct Shared;
  std::unique_ptr<Shared> shared_;
};

}  // namespace detail

/// A run on another thread. Destroying the handle cancels the run and waits for it. Any thread may call it.
///
/// One from `Runner::stream` is also a range of the run's events, for one reader. The run waits while
/// `limits::queued_events` are unread, and its error, if it fails, is thrown after the last event.
template <class Output = std::string>
class RunHandle {
 public:
  class Iterator {
   public:
    using value_type = Event;
    using difference_type = std::ptrdiff_t;

    explicit Iterator(const detail::BackgroundRun& run) : run_(&run), event_(run.next_event()) {}
    const Event& operator*() const { return *event_; }
    Iterator& operator++() { return event_ = run_->next_event(), *this; }
    void operator++(int) { ++*this; }
    bool operator==(std::default_sentinel_t /*end*/) const { return !event_; }

   private:
    const detail::BackgroundRun* run_;
    std::optional<Event> event_;
  };

  RunHandle(detail::BackgroundRun run, RunResult<Output> (*finish)(RunState)) : run_(std::move(run)), finish_(finish) {}

  /// The run's id. With a store, it is all that is needed to resume the run.
  [[nodiscard]] const std::string& id() const { return run_.id(); }
  [[nodiscard]] bool done() const { return wait_for(Duration::zero()); }

  /// Waits up to `time` for the run to end, and returns whether it has. It drops no events and never throws.
  [[nodiscard]] bool wait_for(Duration time) const { return run_.wait_for(time); }

  /// Waits for the run to end, dropping unread events, and returns what `Runner::run` would return.
  RunResult<Output> wait() const { return finish_(run_.wait()); }

  /// Stops the model call or command under way. The run ends with CancelledError, which carries it.
  void cancel() const { run_.cancel(); }
  /// Like `cancel`, but first lets the current turn's calls finish.
  void cancel_after_turn() const { run_.halt(detail::Halt::cancel_after_turn); }
  /// Pauses the run after its current step, and takes a snapshot if there is a store. `wait` then returns the paused
  /// run.
  void pause() const { run_.halt(detail::Halt::pause); }

  [[nodiscard]] Iterator begin() const { return Iterator(run_); }
  [[nodiscard]] std::default_sentinel_t end() const { return {}; }

 private:
  detail::BackgroundRun run_;
  RunResult<Output> (*finish_)(RunState);
};

}  // namespace paddock

#ifndef PADDOCK_COMPILED
#include <paddock/detail/engine/handle.ipp>
#endif
