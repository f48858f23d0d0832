#pragma once

#include <fcntl.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace paddock::detail {

/// Builds a program that allows whatever call has no rule. Jumps only go forward, so it is built from its end.
///
/// Each command pays for installing it: the kernel compiles it, and runs it once for every call's number to learn which
/// are always allowed. So rules share their tests, and a binary search finds them.
class SyscallRules {
 public:
  /// An instruction, counted from the end.
  using Place = std::size_t;

  static constexpr Place allowed = 0;
  /// The call appears not to exist, so programs fall back to another.
  static constexpr Place absent = 1;

  SyscallRules() {
    verdict(SECCOMP_RET_ALLOW);
    verdict(SECCOMP_RET_ERRNO | ENOSYS);
  }

  Place verdict(std::uint32_t action) { return emit({BPF_RET | BPF_K, 0, 0, action}); }

  /// Tests one 32-bit half of an argument.
  Place test(unsigned argument, std::uint16_t comparison, std::uint32_t value, Place if_so, Place if_not,
             bool high = false) {
    jump(comparison, value, if_so, if_not);
    return load(offsetof(seccomp_data, args) + sizeof(std::uint64_t) * argument + (high ? 4 : 0));
  }

  /// Each call may have one rule.
  void add(std::initializer_list<std::uint32_t> calls, Place rule) {
    for (const auto call : calls) routes_.push_back({call, rule});
  }

  std::string program(std::uint32_t architecture) && {
    constexpr std::uint32_t x32_calls = 0x40000000;
    const Place killed = verdict(SECCOMP_RET_KILL_PROCESS);
    std::ranges::sort(routes_, {}, &Route::call);
    jump(BPF_JGE, x32_calls, absent, search(routes_));
    jump(BPF_JEQ, architecture, load(offsetof(seccomp_data, nr)), killed);
    load(offsetof(seccomp_data, arch));
    std::ranges::reverse(code_);
    return {reinterpret_cast<const char*>(code_.data()), code_.size() * sizeof(sock_filter)};
  }

 private:
  struct Route {
    std::uint32_t call;
    Place rule;
  };

  Place emit(sock_filter instruction) {
    code_.push_back(instruction);
    return code_.size() - 1;
  }

  Place load(std::size_t at) { return emit({BPF_LD | BPF_W | BPF_ABS, 0, 0, static_cast<std::uint32_t>(at)}); }

  Place jump(std::uint16_t comparison, std::uint32_t value, Place if_so, Place if_not) {
    const auto distance = [&](Place to) { return static_cast<std::uint8_t>(code_.size() - 1 - to); };
    return emit({static_cast<std::uint16_t>(BPF_JMP | comparison), distance(if_so), distance(if_not), value});
  }

  Place search(std::span<const Route> routes) {
    if (routes.size() <= 3) {
      Place next = allowed;
      for (const Route& route : routes) next = jump(BPF_JEQ, route.call, route.rule, next);
      return next;
    }
    const std::size_t half = routes.size() / 2;
    const Place upper = search(routes.subspan(half));
    return jump(BPF_JGE, routes[half].call, upper, search(routes.first(half)));
  }

  std::vector<sock_filter> code_;
  std::vector<Route> routes_;
};

/// The seccomp program of isolated commands. It refuses what namespaces do not separate, and what would let a command
/// leave a privileged file or shed its mark. Empty on a processor that it does not know.
inline std::optional<std::string> syscall_filter(bool refuse_set_group_id) {
#if defined(__x86_64__) && defined(__LP64__)
  constexpr std::uint32_t architecture = AUDIT_ARCH_X86_64;
#elif defined(__AARCH64EL__)
  constexpr std::uint32_t architecture = AUDIT_ARCH_AARCH64;
#else
  constexpr std::uint32_t architecture = 0;
  return std::nullopt;
#endif
  SyscallRules rules;
  const auto refused = rules.verdict(SECCOMP_RET_ERRNO | EPERM);
  const auto if_bits = [&](unsigned argument, std::uint32_t bits, SyscallRules::Place then) {
    return rules.test(argument, BPF_JSET, bits, then, SyscallRules::allowed);
  };
  const auto if_equal = [&](unsigned argument, std::uint32_t value, SyscallRules::Place then) {
    return rules.test(argument, BPF_JEQ, value, then, SyscallRules::allowed);
  };

  // The harness's keyrings are inherited. A filter cannot see the arguments of clone3, openat2 or io_uring.
  rules.add({SYS_add_key, SYS_keyctl, SYS_request_key, SYS_clone3, SYS_openat2, SYS_io_uring_setup, SYS_bpf,
             SYS_perf_event_open, SYS_userfaultfd, SYS_syslog},
            SyscallRules::absent);
  // In a user namespace of its own, a command could give a file capabilities.
  rules.add({SYS_clone, SYS_unshare}, if_bits(0, CLONE_NEWUSER, refused));
  rules.add({SYS_socket}, if_equal(0, AF_VSOCK, refused));  // reaches past a network namespace

  const auto high_pointer = rules.test(2, BPF_JSET, ~0U, refused, SyscallRules::allowed, true);
  rules.add({SYS_prlimit64}, if_equal(1, RLIMIT_LOCKS, rules.test(2, BPF_JSET, ~0U, refused, high_pointer)));
  rules.add({SYS_setrlimit}, if_equal(0, RLIMIT_LOCKS, refused));

  const std::uint32_t set_id = refuse_set_group_id ? S_ISUID | S_ISGID : S_ISUID;
  constexpr std::uint32_t creates = O_CREAT | (O_TMPFILE & ~O_DIRECTORY);
  constexpr std::uint32_t fchmodat2 = 452;  // newer than many headers
  const auto mode_second = if_bits(1, set_id, refused);
  const auto mode_third = if_bits(2, set_id, refused);
  rules.add({SYS_fchmod}, mode_second);
  rules.add({SYS_fchmodat, fchmodat2, SYS_mknodat}, mode_third);
  rules.add({SYS_openat}, if_bits(2, creates, if_bits(3, set_id, refused)));
#ifdef SYS_open
  rules.add({SYS_chmod, SYS_creat, SYS_mknod}, mode_second);
  rules.add({SYS_open}, if_bits(1, creates, mode_third));
#endif
  return std::move(rules).program(architecture);
}

}  // namespace paddock::detail
