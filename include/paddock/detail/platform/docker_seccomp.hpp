#pragma once

#include <fcntl.h>
#include <sched.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <cerrno>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>

#include <paddock/core/json.hpp>
#include <paddock/detail/core/ascii.hpp>

// An engine cannot add a rule to its own seccomp profile, only replace it. So this is a whole one, for commands that
// can write to the host.
namespace paddock::detail::docker {

/// What ordinary programs call. The engine skips the names that its processor lacks. As on `Isolated`, the list has no
/// keyrings, BPF, perf events or userfaultfd, nor the calls whose arguments a filter cannot see.
inline constexpr std::string_view ordinary_syscalls =
    // Files and folders
    "access chdir chown close close_range copy_file_range dup dup2 dup3 faccessat faccessat2 fadvise64 fallocate "
    "fchdir fchown fchownat fcntl fdatasync flock fstat fstatfs fsync ftruncate futimesat getcwd getdents getdents64 "
    "ioctl lchown link linkat lseek lstat mkdir mkdirat name_to_handle_at newfstatat pipe pipe2 pread64 preadv preadv2 "
    "pwrite64 pwritev pwritev2 read readahead readlink readlinkat readv rename renameat renameat2 rmdir sendfile "
    "splice stat statfs statx symlink symlinkat sync sync_file_range syncfs tee truncate umask unlink unlinkat utime "
    "utimensat utimes vmsplice write writev "
    "fgetxattr flistxattr fremovexattr fsetxattr getxattr lgetxattr listxattr llistxattr lremovexattr lsetxattr "
    "removexattr setxattr "
    // Waiting
    "epoll_create epoll_create1 epoll_ctl epoll_pwait epoll_pwait2 epoll_wait eventfd eventfd2 futex futex_requeue "
    "futex_wait futex_waitv futex_wake inotify_add_watch inotify_init inotify_init1 inotify_rm_watch io_cancel "
    "io_destroy io_getevents io_pgetevents io_setup io_submit poll ppoll pselect6 select "
    // Memory
    "brk cachestat madvise map_shadow_stack membarrier memfd_create mincore mlock mlock2 mlockall mmap mprotect mremap "
    "mseal msync munlock munlockall munmap pkey_alloc pkey_free pkey_mprotect "
    // Processes
    "arch_prctl capget capset execve execveat exit exit_group fork get_robust_list getcpu getegid geteuid getgid "
    "getgroups getpgid getpgrp getpid getppid getpriority getrandom getresgid getresuid getrlimit getrusage getsid "
    "gettid getuid ioprio_get ioprio_set landlock_add_rule landlock_create_ruleset landlock_restrict_self pidfd_open "
    "prctl prlimit64 process_vm_readv process_vm_writev ptrace restart_syscall rseq sched_get_priority_max "
    "sched_get_priority_min sched_getaffinity sched_getattr sched_getparam sched_getscheduler sched_rr_get_interval "
    "sched_setaffinity sched_setattr sched_setparam sched_setscheduler sched_yield seccomp set_robust_list "
    "set_tid_address setfsgid setfsuid setgid setgroups setpgid setpriority setregid setresgid setresuid setreuid "
    "setrlimit setsid setuid sysinfo uname vfork wait4 waitid "
    // Signals and time
    "alarm clock_getres clock_gettime clock_nanosleep getitimer gettimeofday kill nanosleep pause pidfd_send_signal "
    "rt_sigaction rt_sigpending rt_sigprocmask rt_sigqueueinfo rt_sigreturn rt_sigsuspend rt_sigtimedwait "
    "rt_tgsigqueueinfo setitimer sigaltstack signalfd signalfd4 tgkill time timer_create timer_delete "
    "timer_getoverrun timer_gettime timer_settime timerfd_create timerfd_gettime timerfd_settime times tkill "
    // Sockets and messages
    "accept accept4 bind connect getpeername getsockname getsockopt listen recvfrom recvmmsg recvmsg sendmmsg sendmsg "
    "sendto setsockopt shutdown socketpair mq_getsetattr mq_notify mq_open mq_timedreceive mq_timedsend mq_unlink "
    "msgctl msgget msgrcv msgsnd semctl semget semop semtimedop shmat shmctl shmdt shmget";

/// The profile, as JSON. It refuses to give a file the set-user-id bit, and the set-group-id bit if asked.
inline std::string seccomp_profile(bool refuse_set_group_id) {
  Json rules = Json::array();
  const auto add = [&](std::string_view calls, const char* action, std::initializer_list<Json> tests) {
    rules.push_back({{"names", ascii::split(calls, " ")}, {"action", action}, {"args", Json::array_t(tests)}});
  };
  const auto masked = [](unsigned argument, std::uint64_t mask, std::uint64_t value) {
    return Json{{"index", argument}, {"op", "SCMP_CMP_MASKED_EQ"}, {"value", mask}, {"valueTwo", value}};
  };
  constexpr const char* allow = "SCMP_ACT_ALLOW";
  constexpr const char* refuse = "SCMP_ACT_ERRNO";  // with EPERM
  const std::uint64_t set_id = refuse_set_group_id ? S_ISUID | S_ISGID : S_ISUID;
  const auto guard_mode = [&](std::string_view calls, unsigned argument) {
    add(calls, allow, {masked(argument, set_id, 0)});
    for (const std::uint64_t bit : {std::uint64_t{S_ISUID}, std::uint64_t{S_ISGID}}) {
      if ((set_id & bit) != 0) add(calls, refuse, {masked(argument, bit, bit)});
    }
  };
  add(ordinary_syscalls, allow, {});
  guard_mode("chmod creat fchmod mknod", 1);
  guard_mode("fchmodat fchmodat2 mknodat", 2);
  constexpr std::uint64_t creates = O_CREAT | (O_TMPFILE & ~O_DIRECTORY);
  for (const auto& [call, flags] : {std::pair("open", 1U), std::pair("openat", 2U)}) {
    add(call, allow, {masked(flags, creates, 0)});
    add(call, allow, {masked(flags + 1, set_id, 0)});
  }

  // In a user namespace of its own, a command could give a file capabilities.
  add("clone unshare", allow, {masked(0, CLONE_NEWUSER, 0)});
  add("clone unshare", refuse, {masked(0, CLONE_NEWUSER, CLONE_NEWUSER)});
  for (const int family : {AF_UNIX, AF_INET, AF_INET6, AF_NETLINK}) {
    add("socket", allow, {masked(0, UINT32_MAX, static_cast<std::uint64_t>(family))});
  }
  // Debuggers and sanitizers turn address randomisation off, and ask for the present setting.
  for (const std::uint64_t persona : {0U, 0x40000U, UINT32_MAX})
    add("personality", allow, {masked(0, UINT32_MAX, persona)});
  // An engine that does not know `defaultErrnoRet` answers EPERM, after which a C library would not try the older call.
  add("clone3 openat2", refuse, {});
  rules.back()["errnoRet"] = ENOSYS;
  return dump_json({{"defaultAction", refuse}, {"defaultErrnoRet", ENOSYS}, {"syscalls", std::move(rules)}});
}

}  // namespace paddock::detail::docker
