#pragma once

#include <chrono>
#include <cstdint>
#include <optional>

#include <paddock/core/config.hpp>
#include <paddock/detail/platform/fd.hpp>

// Watches and ends processes. Failures are std::system_errors.
namespace paddock::detail {

/// A child process. Destroying it kills and reaps it. Not thread-safe.
class Child {
 public:
  Child() = default;
  PADDOCK_INLINE explicit Child(int pid);
  Child(Child&&) noexcept = default;
  Child& operator=(Child&&) = delete;
  PADDOCK_INLINE ~Child();

  [[nodiscard]] int pid() const { return pid_; }

  /// Polls readable once the child has exited. Empty once it is reaped.
  [[nodiscard]] const Fd& handle() const { return handle_; }

  /// Signals the process group that the child leads, unless the child has been reaped.
  PADDOCK_INLINE void signal_group(int signal) const;

  /// Reaps it. Gives its exit code, 128 + N for signal N, or nothing if other code reaped it first.
  PADDOCK_INLINE std::optional<int> wait();

  /// Once it is reaped: what it used, with the descendants that it waited for.
  [[nodiscard]] std::chrono::microseconds cpu_time() const { return cpu_time_; }

 private:
  int pid_ = -1;
  Fd handle_;
  std::chrono::microseconds cpu_time_{};
};

PADDOCK_INLINE Fd open_process(int pid);
PADDOCK_INLINE void kill_process(const Fd& process);

/// Whether the process has exited, or does within the time. A negative time has no end.
PADDOCK_INLINE bool await_exit(const Fd& process, int milliseconds);

/// The `Launch::mark` that a process carries. 0 if it has ended, or is another user's.
PADDOCK_INLINE std::uint64_t mark_of_process(int pid);
/// Whether the process's `Launch::mark` is from `first` to `last`.
PADDOCK_INLINE bool has_mark(int pid, std::uint64_t first, std::uint64_t last);

/// Kills every process whose `Launch::mark` is from `first` to `last`, and returns when they are gone.
PADDOCK_INLINE void kill_marked(std::uint64_t first, std::uint64_t last);

}  // namespace paddock::detail

#ifndef PADDOCK_COMPILED
#include <paddock/detail/platform/child.ipp>
#endif
