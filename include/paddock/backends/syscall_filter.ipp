#pragma once

#include <paddock/backends/syscall_filter.hpp>

#include <fcntl.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <cerrno>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <vector>

#include <paddock/sandbox/error.hpp>

namespace paddock::detail {

/// Builds a program that allows whatever no rule refuses. Each call may have one rule.
class SyscallRules {
 public:
  /// A test of one 32-bit half of an argument.
  struct Test {
    unsigned argument;
    std::uint16_t comparison;
    std::uint32_t value;
    bool high = false;
  };

  explicit SyscallRules(std::uint32_t architecture) {
    constexpr std::uint32_t x32_calls = 0x40000000;
    load(offsetof(seccomp_data, arch));
    jump(BPF_JEQ, architecture, 1, 0);
    finish(SECCOMP_RET_KILL_PROCESS);
    load(offsetof(seccomp_data, nr));
    jump(BPF_JGE, x32_calls, 0, 1);
    finish(SECCOMP_RET_ERRNO | ENOSYS);
  }

  /// The calls appear not to exist, which programs know how to do without.
  void hide(std::initializer_list<std::uint32_t> calls) {
    for (std::size_t left = calls.size(); const auto call : calls) {
      --left;
      jump(BPF_JEQ, call, left, left == 0 ? 1 : 0);
    }
    finish(SECCOMP_RET_ERRNO | ENOSYS);
  }

  /// Refuses the call if all of `all` hold, and one of `any` too.
  void refuse(std::uint32_t call, std::initializer_list<Test> all, std::initializer_list<Test> any) {
    std::size_t left = 2 * (all.size() + any.size());  // up to the verdict "allow"
    jump(BPF_JEQ, call, 0, left + 2);
    for (const Test& test : all) check(test, 0, left -= 2);
    for (const Test& test : any) check(test, (left -= 2) + 1, 0);
    finish(SECCOMP_RET_ALLOW);
    finish(SECCOMP_RET_ERRNO | EPERM);
  }

  std::string program() && {
    finish(SECCOMP_RET_ALLOW);
    return {reinterpret_cast<const char*>(code_.data()), code_.size() * sizeof(sock_filter)};
  }

 private:
  void load(std::size_t at) { code_.push_back({BPF_LD | BPF_W | BPF_ABS, 0, 0, static_cast<std::uint32_t>(at)}); }
  void finish(std::uint32_t verdict) { code_.push_back({BPF_RET | BPF_K, 0, 0, verdict}); }

  void jump(std::uint16_t comparison, std::uint32_t value, std::size_t if_so, std::size_t if_not) {
    code_.push_back({static_cast<std::uint16_t>(BPF_JMP | comparison), static_cast<std::uint8_t>(if_so),
                     static_cast<std::uint8_t>(if_not), value});
  }

  void check(const Test& test, std::size_t if_so, std::size_t if_not) {
    load(offsetof(seccomp_data, args) + sizeof(std::uint64_t) * test.argument + (test.high ? 4 : 0));
    jump(test.comparison, test.value, if_so, if_not);
  }

  std::vector<sock_filter> code_;
};

PADDOCK_INLINE std::string syscall_filter(bool refuse_set_group_id) {
#if defined(__x86_64__) && defined(__LP64__)
  SyscallRules rules(AUDIT_ARCH_X86_64);
#elif defined(__AARCH64EL__)
  SyscallRules rules(AUDIT_ARCH_AARCH64);
#else
  SyscallRules rules(0);
  throw SandboxUnavailableError("Isolated runs only on x86-64 and AArch64; choose another backend");
#endif
  using Test = SyscallRules::Test;
  const auto has_bits = [](unsigned argument, std::uint32_t bits) { return Test{argument, BPF_JSET, bits}; };
  const auto equals = [](unsigned argument, std::uint32_t value) { return Test{argument, BPF_JEQ, value}; };

  // The harness's keyrings are inherited. A filter cannot see the arguments of clone3, openat2 or io_uring.
  rules.hide({SYS_add_key, SYS_keyctl, SYS_request_key, SYS_clone3, SYS_openat2, SYS_io_uring_setup, SYS_bpf,
              SYS_perf_event_open, SYS_userfaultfd, SYS_syslog});

  // In a user namespace of its own, a command could give a file capabilities.
  rules.refuse(SYS_clone, {}, {has_bits(0, CLONE_NEWUSER)});
  rules.refuse(SYS_unshare, {}, {has_bits(0, CLONE_NEWUSER)});

  rules.refuse(SYS_socket, {}, {equals(0, AF_VSOCK)});  // reaches past a network namespace

  rules.refuse(SYS_setrlimit, {}, {equals(0, RLIMIT_LOCKS)});
  rules.refuse(SYS_prlimit64, {equals(1, RLIMIT_LOCKS)}, {has_bits(2, ~0U), Test{2, BPF_JSET, ~0U, true}});

  const std::uint32_t set_id = refuse_set_group_id ? S_ISUID | S_ISGID : S_ISUID;
  constexpr std::uint32_t creates = O_CREAT | (O_TMPFILE & ~O_DIRECTORY);
  constexpr std::uint32_t fchmodat2 = 452;  // newer than many headers
  rules.refuse(SYS_fchmod, {}, {has_bits(1, set_id)});
  rules.refuse(SYS_fchmodat, {}, {has_bits(2, set_id)});
  rules.refuse(fchmodat2, {}, {has_bits(2, set_id)});
  rules.refuse(SYS_mknodat, {}, {has_bits(2, set_id)});
  rules.refuse(SYS_openat, {has_bits(2, creates)}, {has_bits(3, set_id)});
#ifdef SYS_open
  rules.refuse(SYS_chmod, {}, {has_bits(1, set_id)});
  rules.refuse(SYS_creat, {}, {has_bits(1, set_id)});
  rules.refuse(SYS_mknod, {}, {has_bits(1, set_id)});
  rules.refuse(SYS_open, {has_bits(1, creates)}, {has_bits(2, set_id)});
#endif
  return std::move(rules).program();
}

}  // namespace paddock::detail
