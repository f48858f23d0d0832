#pragma once

#include <paddock/detail/platform/launch.hpp>

#include <fcntl.h>
#include <linux/capability.h>
#include <linux/filter.h>
#include <linux/futex.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <sched.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <exception>
#include <mutex>

#include <paddock/core/text.hpp>
#include <paddock/detail/core/ascii.hpp>
#include <paddock/detail/platform/clone.hpp>

namespace paddock::detail {

/// A handler must not run in a child that shares this process's memory.
class SignalsBlocked {
 public:
  SignalsBlocked() {
    const std::uint64_t all = ~std::uint64_t{0};
    ::syscall(SYS_rt_sigprocmask, SIG_SETMASK, &all, &before_, sizeof all);
  }
  SignalsBlocked(const SignalsBlocked&) = delete;
  SignalsBlocked& operator=(const SignalsBlocked&) = delete;
  ~SignalsBlocked() { ::syscall(SYS_rt_sigprocmask, SIG_SETMASK, &before_, nullptr, sizeof before_); }

 private:
  std::uint64_t before_ = 0;
};

/// While any of these lives, nothing can trace this process's memory or dump it to a core file.
class UndumpableGuard {
 public:
  UndumpableGuard() {
    const std::lock_guard lock(mutex);
    if (count++ == 0) was_dumpable = ::prctl(PR_GET_DUMPABLE) == 1;
    ::prctl(PR_SET_DUMPABLE, 0UL);
  }
  UndumpableGuard(const UndumpableGuard&) = delete;
  UndumpableGuard& operator=(const UndumpableGuard&) = delete;
  ~UndumpableGuard() {
    const std::lock_guard lock(mutex);
    if (--count == 0 && was_dumpable) ::prctl(PR_SET_DUMPABLE, 1UL);
  }

 private:
  static inline std::mutex mutex;
  static inline int count = 0;
  static inline bool was_dumpable = false;
};

PADDOCK_INLINE std::vector<std::string> program_candidates(std::string_view program, std::string_view path) {
  if (program.find('/') != std::string_view::npos) return {std::string(program)};
  std::vector<std::string> candidates;
  for (const auto folder : ascii::split(path, ":")) candidates.push_back(concat({folder, "/", program}));
  return candidates;
}

/// One launch. Its children share this object with the waiting parent, so they make only system calls.
class Launcher {
 public:
  explicit Launcher(const Launch& plan) : plan_(plan), descriptors_(plan.descriptors) {
    if (const auto& confinement = plan.confinement) {
      descriptors_.insert(descriptors_.end(), confinement->cgroups.begin(), confinement->cgroups.end());
    }
    for (const auto& [name, value] : plan.env) variables_.push_back(concat({name, "=", value}));
    const auto path = plan.env.find("PATH");
    candidates_ = program_candidates(plan.argv.at(0), path == plan.env.end() ? std::string_view() : path->second);
    argv_ = pointers(plan.argv);
    env_ = pointers(variables_);
    programs_ = pointers(candidates_);
  }

  Child run() {
    int first = -1;
    {
      std::optional<UndumpableGuard> undumpable;
      if (plan_.confinement) undumpable.emplace();
      const SignalsBlocked blocked;
      first = paddock_clone(&start, stacks_.data() + stack_bytes, CLONE_VM | CLONE_VFORK | SIGCHLD, this);
      if (first < 0) failed(Step::prepare, "cannot start a process");
    }
    if (first > 0 && plan_.confinement) TEMP_FAILURE_RETRY(::waitpid(first, nullptr, 0));
    const int pid = plan_.confinement ? inner_pid_ : first;
    Child child = pid > 0 ? Child(pid) : Child();
    if (failure_.error != 0) throw LaunchError(failure_.step, failure_.error, failure_.what);
    if (pid <= 0) throw LaunchError(Step::prepare, ECHILD, "the process was killed as it started");
    return child;
  }

 private:
  using Step = LaunchError::Step;
  static constexpr std::size_t stack_bytes = 32768;

  struct Failure {
    int error = 0;
    Step step = Step::prepare;
    const char* what = "";
  };

  static std::vector<const char*> pointers(const std::vector<std::string>& texts) {
    std::vector<const char*> list(texts.size() + 1);
    std::ranges::transform(texts, list.begin(), [](const std::string& text) { return text.c_str(); });
    return list;
  }

  bool failed(Step step, const char* what) {
    failure_ = {errno, step, what};
    return false;
  }

  bool require(long result, const char* what) { return result >= 0 || failed(Step::prepare, what); }

  PADDOCK_UNINSTRUMENTED static int start(void* launcher) {
    auto& self = *static_cast<Launcher*>(launcher);
    reset_signals();
    if (!self.set_mark()) return 1;
    if (!self.plan_.confinement) return self.arrange_descriptors() ? execute(launcher) : 1;
    if (!self.enter() || !self.arrange_descriptors() || !self.drop_privileges()) return 1;
    if (!self.plan_.confinement->cgroups.empty()) return self.start_in_cgroups();

    // Only a child process enters the new pid namespace. Processes there can stop it before it calls execve, which
    // would hang a vfork. So this process, which they cannot reach, waits for the kernel to clear `sharing_`.
    constexpr int flags = CLONE_VM | CLONE_FILES | CLONE_PARENT | CLONE_CHILD_CLEARTID;
    char* const stack = self.stacks_.data() + 2 * stack_bytes;
    const int pid = paddock_clone(&execute, stack, flags, launcher, nullptr, nullptr, &self.sharing_);
    if (pid < 0) return self.failed(Step::enter, "cannot start a process in the sandbox") ? 0 : 1;
    self.inner_pid_ = pid;
    const timespec pause{0, 20'000'000};
    for (int round = 0; __atomic_load_n(&self.sharing_, __ATOMIC_ACQUIRE) != 0; ++round) {
      if (round > 0) ::syscall(SYS_kill, pid, round < 500 ? SIGCONT : SIGKILL);
      ::syscall(SYS_futex, &self.sharing_, FUTEX_WAIT, 1, &pause);
    }
    return 0;
  }

  /// A cgroup that runs out of memory kills one process and all that share its memory, so this child must have a copy.
  /// It reports through a pipe, which executing closes.
  PADDOCK_UNINSTRUMENTED int start_in_cgroups() {
    if (!require(::syscall(SYS_pipe2, report_.data(), O_CLOEXEC), "cannot make a pipe")) return 1;
    const int pid = paddock_clone(&join_and_execute, stacks_.data() + 2 * stack_bytes, CLONE_PARENT, this);
    if (pid < 0) return failed(Step::enter, "cannot start a process in the sandbox") ? 0 : 1;
    inner_pid_ = pid;
    ::syscall(SYS_close, report_[1]);
    for (int round = 0;; ++round) {
      pollfd watched{report_[0], POLLIN, 0};
      timespec pause{0, 20'000'000};
      if (::syscall(SYS_ppoll, &watched, 1, &pause, nullptr, 0) > 0) break;
      ::syscall(SYS_kill, pid, round < 500 ? SIGCONT : SIGKILL);
    }
    ::syscall(SYS_read, report_[0], &failure_, sizeof failure_);
    return 0;
  }

  PADDOCK_UNINSTRUMENTED static int join_and_execute(void* launcher) {
    auto& self = *static_cast<Launcher*>(launcher);
    bool joined = true;
    for (std::size_t fd = self.plan_.descriptors.size(); joined && fd < self.descriptors_.size(); ++fd) {
      joined = self.require(::syscall(SYS_write, fd, "0", 1UL), "cannot join the sandbox's cgroup");
    }
    if (joined) execute(launcher);
    ::syscall(SYS_write, self.report_[1], &self.failure_, sizeof self.failure_);
    return 1;
  }

  PADDOCK_UNINSTRUMENTED static int execute(void* launcher) {
    auto& self = *static_cast<Launcher*>(launcher);
    if (!self.take_session()) return 1;
    const std::uint64_t none = 0;
    ::syscall(SYS_rt_sigprocmask, SIG_SETMASK, &none, nullptr, sizeof none);
    int error = ENOENT;
    for (const char* const* program = self.programs_.data(); *program != nullptr; ++program) {
      ::syscall(SYS_execve, *program, self.argv_.data(), self.env_.data());
      const int cause = errno;
      // EACCES may only mean a folder of the PATH that cannot be searched.
      if (::syscall(SYS_faccessat, AT_FDCWD, *program, F_OK) == 0) error = cause;
    }
    errno = error;
    self.failed(Step::execute, "cannot execute the program");
    return 1;
  }

  static void reset_signals() {
    const std::array<std::uint64_t, 4> default_action{};
    for (int signal = 1; signal < NSIG; ++signal) {
      ::syscall(SYS_rt_sigaction, signal, default_action.data(), nullptr, sizeof(std::uint64_t));
    }
  }

  static void lower_limit(int resource, std::uint64_t most, std::uint64_t grace = 0) {
    rlimit64 limit{};
    ::syscall(SYS_prlimit64, 0, resource, nullptr, &limit);
    limit.rlim_cur = std::min<std::uint64_t>(limit.rlim_max, most);
    limit.rlim_max = std::min<std::uint64_t>(limit.rlim_max, most + grace);
    ::syscall(SYS_prlimit64, 0, resource, &limit, nullptr);
  }

  bool set_mark() {
    if (plan_.mark == 0) return true;
    const rlimit64 limit{plan_.mark, RLIM64_INFINITY};
    const long result = ::syscall(SYS_prlimit64, 0, RLIMIT_LOCKS, &limit, nullptr);
    return !plan_.confinement || require(result, "cannot mark the command: 'ulimit -Hx' must be unlimited");
  }

  bool enter() {
    for (const int file : plan_.confinement->namespace_files) {
      if (::syscall(SYS_setns, file, 0) != 0) return failed(Step::enter, "cannot enter the sandbox");
    }
    if (!plan_.confinement->namespace_files.empty()) return true;
    const int all = CLONE_NEWUSER | CLONE_NEWNS | CLONE_NEWPID | CLONE_NEWIPC | CLONE_NEWUTS | CLONE_NEWCGROUP |
                    (plan_.confinement->host_network ? 0 : CLONE_NEWNET);
    return ::syscall(SYS_setns, plan_.confinement->namespaces, all) == 0 ||
           failed(Step::enter, "cannot enter the sandbox");
  }

  bool arrange_descriptors() {
    const auto count = static_cast<int>(descriptors_.size());
    constexpr const char* what = "cannot pass a descriptor";
    for (int& fd : descriptors_) {
      if (fd < count) fd = static_cast<int>(::syscall(SYS_fcntl, fd, F_DUPFD, count));
      if (!require(fd, what)) return false;
    }
    int target = 0;
    for (const int fd : descriptors_) {
      const int flags = target < std::ssize(plan_.descriptors) ? 0 : O_CLOEXEC;
      if (!require(::syscall(SYS_dup3, fd, target++, flags), what)) return false;
    }
    return require(::syscall(SYS_close_range, count, ~0U, 0), "cannot close descriptors");
  }

  /// The permitted capabilities stay until execve drops them: a process that has any cannot be traced by one without.
  bool drop_privileges() {
    constexpr const char* what = "cannot drop privileges";
    unsigned long capability = 0;
    while (::syscall(SYS_prctl, PR_CAPBSET_DROP, capability, 0UL, 0UL, 0UL) == 0) ++capability;
    if (errno != EINVAL) return failed(Step::prepare, what);

    if (const auto& user = plan_.confinement->user) {
      const bool changed =
          ::syscall(SYS_prctl, PR_SET_KEEPCAPS, 1UL, 0UL, 0UL, 0UL) == 0 && ::syscall(SYS_setgroups, 0, nullptr) == 0 &&
          ::syscall(SYS_setresgid, *user, *user, *user) == 0 && ::syscall(SYS_setresuid, *user, *user, *user) == 0;
      if (!changed) return failed(Step::prepare, "cannot change the user");
    }
    __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
    std::array<__user_cap_data_struct, 2> sets{};
    sets[CAP_TO_INDEX(CAP_BLOCK_SUSPEND)].permitted = CAP_TO_MASK(CAP_BLOCK_SUSPEND);  // means nothing in here

    lower_limit(RLIMIT_CORE, 1);  // 1, unlike 0, also keeps a crash from the host's core handler
    lower_limit(RLIMIT_NPROC, plan_.confinement->processes);
    if (plan_.confinement->file_bytes != UINT64_MAX) lower_limit(RLIMIT_FSIZE, plan_.confinement->file_bytes);
    if (const auto& time = plan_.confinement->cpu_time)
      lower_limit(RLIMIT_CPU, static_cast<std::uint64_t>(time->count()), 1);

    const std::string_view filter = plan_.confinement->filter;
    const sock_fprog program{static_cast<unsigned short>(filter.size() / sizeof(sock_filter)),
                             reinterpret_cast<sock_filter*>(const_cast<char*>(filter.data()))};
    return require(::syscall(SYS_capset, &header, sets.data()), what) &&
           require(::syscall(SYS_prctl, PR_SET_NO_NEW_PRIVS, 1UL, 0UL, 0UL, 0UL), what) &&
           require(::syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &program), "cannot filter system calls");
  }

  bool take_session() {
    if (!require(::syscall(SYS_setsid), "cannot start a session")) return false;
    if (plan_.terminal && !require(::syscall(SYS_ioctl, 0, TIOCSCTTY, 0), "cannot take the terminal")) return false;
    ::syscall(SYS_umask, 022);
    return ::syscall(SYS_chdir, plan_.cwd.c_str()) == 0 || failed(Step::change_folder, "cannot change folder");
  }

  const Launch& plan_;
  std::vector<int> descriptors_;  // the plan's, then those of its cgroups
  std::vector<std::string> variables_;
  std::vector<std::string> candidates_;
  std::vector<const char*> argv_;
  std::vector<const char*> env_;
  std::vector<const char*> programs_;

  int inner_pid_ = -1;
  int sharing_ = 1;
  std::array<int, 2> report_{};
  Failure failure_;
  alignas(64) std::array<char, 2 * stack_bytes> stacks_;
};

PADDOCK_INLINE Child launch(const Launch& plan) {
  struct sigaction action{};
  ::sigaction(SIGCHLD, nullptr, &action);
  if (action.sa_handler == SIG_IGN || (action.sa_flags & SA_NOCLDWAIT) != 0) {
    throw LaunchError(LaunchError::Step::prepare, ECHILD,
                      "this program ignores SIGCHLD, which loses exit codes; set it to SIG_DFL");
  }
  if (!plan.confinement || !plan.confinement->start_through) return Launcher(plan).run();
  std::optional<Child> child;
  plan.confinement->start_through([&] { child.emplace(Launcher(plan).run()); });
  return std::move(child).value();
}

PADDOCK_INLINE Child run_in_child(const std::function<void()>& action, int clone_flags) {
  struct ChildCall {
    const std::function<void()>& action;
    std::exception_ptr failure{};
    bool returned = false;
  } call{action};
  const auto run = [](void* argument) {
    auto& shared = *static_cast<ChildCall*>(argument);
    try {
      shared.action();
    } catch (...) {
      shared.failure = std::current_exception();
    }
    shared.returned = true;
    return 0;
  };
  alignas(64) std::array<char, 131072> stack;
  const SignalsBlocked blocked;
  const int flags = CLONE_VM | CLONE_VFORK | CLONE_FILES | clone_flags;
  Child child(os_check(paddock_clone(run, stack.data() + stack.size(), flags, &call), "cannot start a process"));
  if (call.failure) std::rethrow_exception(call.failure);
  if (!call.returned) throw std::system_error(ECHILD, std::generic_category(), "a helper process was killed");
  return child;
}

}  // namespace paddock::detail
