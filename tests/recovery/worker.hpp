#pragma once

#include <fcntl.h>
#include <pthread.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <functional>
#include <optional>
#include <string>
#include <utility>

#include <paddock/detail/platform/launch.hpp>

#include "recovery/fixtures.hpp"

namespace recovery {

/// Another process of this program, which runs one hidden test case.
class WorkerProcess {
 public:
  static constexpr int killed = 128 + SIGKILL;

  /// `mark` is as in `Launch`.
  WorkerProcess(const std::string& test, const Lines& job, fs::path output, std::uint64_t mark = 0)
      : output_(std::move(output)), child_(start(test, pd::encode(job), mark)) {}

  /// Returns what the hidden test case is to do. Skips it if no other test has started it.
  static Lines job() {
    const char* text = std::getenv("PADDOCK_JOB");
    if (text == nullptr) SKIP("other tests start this one");
    return pd::decode<Lines>(text);
  }

  /// Its exit code, which must be 0 or `killed`.
  int wait() {
    const int code = child_.wait().value_or(-1);
    INFO(read_file(output_));
    REQUIRE((code == 0 || code == killed));
    return code;
  }

  [[nodiscard]] bool ends_within(int milliseconds) const {
    return pd::detail::await_exit(child_.handle(), milliseconds);
  }

  int kill() {
    pd::detail::kill_process(child_.handle());
    return wait();
  }

  /// Skips the test where a process may not trace its own children.
  static void require_right_to_follow() {
    int scope = 0;
    std::ifstream("/proc/sys/kernel/yama/ptrace_scope") >> scope;
    if (scope > (::geteuid() == 0 ? 2 : 1)) missing("the right to trace a child process");
  }

  /// The worker calls these on its main thread, for `follow`. A report is not negative.
  static void be_followed() { REQUIRE(::ptrace(PTRACE_TRACEME, 0, nullptr, nullptr) == 0); }
  static void report(int value) { ::pthread_sigqueue(::pthread_self(), report_signal, {.sival_int = value}); }
  static void stop_being_followed() { report(-1); }  // LeakSanitizer needs that

  /// Follows the worker's main thread until it ends or stops being followed. The worker stands still during each
  /// callback. If `on_report` returns true, `on_point` is called at each kill point up to the next report: before each
  /// system call that can change a file or a lock, and before and after each start of a process or thread. If that
  /// returns true, the worker is killed there. Call this on the thread that made the object, and `wait` afterwards.
  void follow(const std::function<bool(int)>& on_report, const std::function<bool()>& on_point) const {
    bool steps = false;
    bool is_cloning = false;
    while (const auto stop = next_stop()) {
      int signal = *stop;
      if (signal == report_signal) {
        siginfo_t info{};
        trace(PTRACE_GETSIGINFO, 0, &info);
        if (info.si_value.sival_int < 0) return trace(PTRACE_DETACH, 0, 0L);
        trace(PTRACE_SETOPTIONS, 0, long{PTRACE_O_TRACESYSGOOD | PTRACE_O_EXITKILL});
        steps = on_report(info.si_value.sival_int);
        signal = 0;
      } else if (signal == system_call_stop) {
        __ptrace_syscall_info call{};
        trace(PTRACE_GET_SYSCALL_INFO, sizeof(call), &call);
        const bool enters = call.op == PTRACE_SYSCALL_INFO_ENTRY;
        if (enters) is_cloning = call.entry.nr == SYS_clone || call.entry.nr == SYS_clone3;
        if ((is_cloning || (enters && changes_files(call))) && on_point())
          return pd::detail::kill_process(child_.handle());
        signal = 0;
      }
      trace(steps ? PTRACE_SYSCALL : PTRACE_CONT, 0, long{signal});
    }
  }

 private:
  static constexpr int report_signal = SIGWINCH;  // It does nothing to a process that nobody follows.
  static constexpr int system_call_stop = SIGTRAP | 0x80;

  static bool changes_files(const __ptrace_syscall_info& call) {
    static constexpr auto numbers = std::to_array<std::uint64_t>({
        SYS_write,     SYS_pwrite64,  SYS_writev,   SYS_ftruncate, SYS_fallocate, SYS_copy_file_range, SYS_fsync,
        SYS_fdatasync, SYS_mkdirat,   SYS_unlinkat, SYS_renameat2, SYS_linkat,    SYS_symlinkat,       SYS_fchmod,
        SYS_fchmodat,  SYS_utimensat, SYS_flock,    SYS_mount,     SYS_umount2,   SYS_move_mount,
#ifdef SYS_renameat
        SYS_renameat,
#endif
#ifdef SYS_rename
        SYS_rename,    SYS_mkdir,     SYS_rmdir,    SYS_unlink,    SYS_chmod,
#endif
    });
    if (call.entry.nr == SYS_openat) return (call.entry.args[2] & O_CREAT) != 0;
    return std::ranges::find(numbers, call.entry.nr) != numbers.end();
  }

  template <class Data>
  void trace(__ptrace_request request, std::size_t address, Data data) const {
    ::ptrace(request, child_.pid(), address, data);
  }

  /// Returns the signal that has stopped the worker, or nothing if it has ended.
  [[nodiscard]] std::optional<int> next_stop() const {
    siginfo_t info{};
    TEMP_FAILURE_RETRY(::waitid(P_PID, static_cast<id_t>(child_.pid()), &info, WEXITED | WNOWAIT));
    return info.si_code == CLD_TRAPPED ? std::optional<int>(info.si_status) : std::nullopt;
  }

  [[nodiscard]] pd::detail::Child start(const std::string& test, const std::string& job, std::uint64_t mark) const {
    const pd::detail::Fd out(::open(output_.c_str(), O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0600));
    return pd::detail::launch({.argv = {fs::read_symlink("/proc/self/exe"), test},
                               .env = {{"PADDOCK_JOB", job}, {"PATH", std::getenv("PATH")}},
                               .descriptors = {out.get(), out.get(), out.get()},
                               .mark = mark});
  }

  fs::path output_;
  pd::detail::Child child_;
};

}  // namespace recovery
