#pragma once

#include <poll.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstdint>
#include <optional>
#include <system_error>
#include <thread>

#include <paddock/detail/platform/fd.hpp>
#include <paddock/detail/platform/process_ids.hpp>

// Watches and ends processes. Failures are std::system_errors.
namespace paddock::detail {

inline Fd open_process(int pid) { return Fd(static_cast<int>(::syscall(SYS_pidfd_open, pid, 0))); }

inline void kill_process(const Fd& process) { ::syscall(SYS_pidfd_send_signal, process.get(), SIGKILL, nullptr, 0); }

/// A child process. Destroying it kills and reaps it. Not thread-safe.
class Child {
 public:
  Child() = default;

  explicit Child(int pid) : pid_(pid), handle_(open_process(pid)) {
    if (handle_) return;
    const int error = errno;
    if (error != ESRCH) ::kill(pid, SIGKILL);
    TEMP_FAILURE_RETRY(::waitpid(pid, nullptr, __WALL));
    throw std::system_error(error, std::generic_category(), "cannot watch a process");
  }

  Child(Child&&) noexcept = default;
  Child& operator=(Child&&) = delete;

  ~Child() {
    if (!handle_) return;
    kill_process(handle_);
    wait();
  }

  [[nodiscard]] int pid() const { return pid_; }

  /// Polls readable once the child has exited. Empty once it is reaped.
  [[nodiscard]] const Fd& handle() const { return handle_; }

  /// Signals the process group that the child leads, unless the child has been reaped.
  void signal_group(int signal) const {
    if (handle_) ::kill(-pid_, signal);
  }

  /// Reaps it. Gives its exit code, 128 + N for signal N, or nothing if other code reaped it first.
  std::optional<int> wait() {
    const Fd handle = std::move(handle_);
    constexpr int by_pidfd = 3;  // P_PIDFD, which glibc names only since 2.36
    siginfo_t info{};
    rusage used{};
    if (TEMP_FAILURE_RETRY(::syscall(SYS_waitid, by_pidfd, handle.get(), &info, WEXITED | __WALL, &used)) != 0) {
      return std::nullopt;
    }
    cpu_time_ = std::chrono::seconds(used.ru_utime.tv_sec + used.ru_stime.tv_sec) +
                std::chrono::microseconds(used.ru_utime.tv_usec + used.ru_stime.tv_usec);
    return info.si_code == CLD_EXITED ? info.si_status : 128 + info.si_status;
  }

  /// The CPU time of the child and of the descendants that it waited for. It is known once the child has been reaped.
  [[nodiscard]] std::chrono::microseconds cpu_time() const { return cpu_time_; }

 private:
  int pid_ = -1;
  Fd handle_;
  std::chrono::microseconds cpu_time_{};
};

/// Whether the process has exited, or exits within the time. A negative time means no limit.
inline bool await_exit(const Fd& process, int milliseconds) {
  pollfd watched{process.get(), POLLIN, 0};
  return TEMP_FAILURE_RETRY(::poll(&watched, 1, milliseconds)) > 0;
}

/// The `Launch::mark` that a process carries. 0 if it has ended, or is another user's.
inline std::uint64_t mark_of_process(int pid) {
  rlimit64 limit{};
  return ::prlimit64(pid, RLIMIT_LOCKS, nullptr, &limit) == 0 ? limit.rlim_cur : 0;
}

/// Whether the process's `Launch::mark` is from `first` to `last`.
inline bool has_mark(int pid, std::uint64_t first, std::uint64_t last) {
  const std::uint64_t mark = mark_of_process(pid);
  return mark != 0 && mark >= first && mark <= last;
}

/// Kills every process whose `Launch::mark` is from `first` to `last`, and returns when they are gone.
inline void kill_marked(std::uint64_t first, std::uint64_t last) {
  const auto marked = [&](int pid) { return has_mark(pid, first, last); };
  // A process that is stuck in the kernel dies when it gets out, and runs no more code of its own.
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(5);
  for (;;) {
    bool alive = false;
    for_each_process_id(open_proc(), [&](int pid) {
      if (pid == ::getpid() || !marked(pid)) return;
      // Checking again while holding a pidfd rules out a reused pid.
      const Fd process = open_process(pid);
      if (!process || !marked(pid) || await_exit(process, 0)) return;
      kill_process(process);
      alive = true;
    });
    if (!alive || std::chrono::steady_clock::now() > deadline) return;
    std::this_thread::sleep_for(std::chrono::microseconds(500));
  }
}

}  // namespace paddock::detail
