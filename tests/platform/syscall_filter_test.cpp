#include <paddock/detail/platform/syscall_filter.hpp>

#include <fcntl.h>
#include <linux/audit.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <random>
#include <vector>

#include <catch2/generators/catch_generators.hpp>

#include "support/support.hpp"

namespace syscall_filter_test {

#ifdef __x86_64__
constexpr std::uint32_t own_architecture = AUDIT_ARCH_X86_64;
#else
constexpr std::uint32_t own_architecture = AUDIT_ARCH_AARCH64;
#endif

/// Runs the program as the kernel would, so that no call has to be made.
std::uint32_t verdict_of(const std::string& filter, const seccomp_data& call) {
  std::vector<sock_filter> program(filter.size() / sizeof(sock_filter));
  std::memcpy(program.data(), filter.data(), filter.size());
  std::array<std::uint32_t, sizeof call / 4> words{};
  std::memcpy(words.data(), &call, sizeof call);
  std::uint32_t held = 0;
  for (std::size_t at = 0;; ++at) {
    const auto [code, if_so, if_not, value] = program.at(at);
    if (code == (BPF_RET | BPF_K)) return value;
    if (code == (BPF_LD | BPF_W | BPF_ABS)) held = words.at(value / 4);
    if (code == (BPF_JMP | BPF_JEQ)) at += held == value ? if_so : if_not;
    if (code == (BPF_JMP | BPF_JGE)) at += held >= value ? if_so : if_not;
    if (code == (BPF_JMP | BPF_JSET)) at += (held & value) != 0 ? if_so : if_not;
  }
}

/// The table of docs/security.md.
int error_for(const seccomp_data& call, unsigned set_id) {
  const auto number = [&](int index) { return static_cast<std::uint32_t>(call.args[index]); };
  const auto sets_id = [&](int index) { return (number(index) & set_id) != 0; };
  const auto creates = [&](int index) { return (number(index) & (O_CREAT | (O_TMPFILE & ~O_DIRECTORY))) != 0; };
  const auto refused_if = [](bool condition) { return condition ? EPERM : 0; };
  switch (call.nr) {
    case SYS_add_key:
    case SYS_keyctl:
    case SYS_request_key:
    case SYS_clone3:
    case SYS_openat2:
    case SYS_io_uring_setup:
    case SYS_bpf:
    case SYS_perf_event_open:
    case SYS_userfaultfd:
    case SYS_syslog:
      return ENOSYS;
    case SYS_clone:
    case SYS_unshare:
      return refused_if((number(0) & CLONE_NEWUSER) != 0);
    case SYS_socket:
      return refused_if(number(0) == AF_VSOCK);
    case SYS_setrlimit:
      return refused_if(number(0) == RLIMIT_LOCKS);
    case SYS_prlimit64:
      return refused_if(number(1) == RLIMIT_LOCKS && call.args[2] != 0);
    case SYS_fchmodat:
    case 452:
    case SYS_mknodat:
      return refused_if(sets_id(2));
    case SYS_openat:
      return refused_if(creates(2) && sets_id(3));
#ifdef SYS_open
    case SYS_open:
      return refused_if(creates(1) && sets_id(2));
    case SYS_chmod:
    case SYS_creat:
    case SYS_mknod:
#endif
    case SYS_fchmod:
      return refused_if(sets_id(1));
    default:
      return 0;
  }
}

TEST_CASE("The seccomp program gives each call the verdict that the manual states") {
  const bool under_root = GENERATE(false, true);
  const std::string filter = pd::detail::syscall_filter(under_root).value();
  constexpr std::array<std::uint64_t, 9> values{0,       CLONE_NEWUSER, AF_VSOCK,  RLIMIT_LOCKS,           S_ISUID,
                                                S_ISGID, O_CREAT,       O_TMPFILE, std::uint64_t{1} << 32U};
  std::mt19937 random(1);
  for (int number = 0; number < 600; ++number) {
    seccomp_data call{.nr = number, .arch = own_architecture, .instruction_pointer = 0, .args = {}};
    for (int round = 0; round < 400; ++round) {
      for (auto& argument : call.args) argument = values.at(random() % values.size());
      const auto error = static_cast<std::uint32_t>(error_for(call, under_root ? S_ISUID | S_ISGID : S_ISUID));
      if (verdict_of(filter, call) != (error == 0 ? SECCOMP_RET_ALLOW : SECCOMP_RET_ERRNO | error)) {
        FAIL("the call " << number << " has another verdict");
      }
    }
    call.nr |= 0x40000000;  // x32
    REQUIRE(verdict_of(filter, call) == (SECCOMP_RET_ERRNO | ENOSYS));
    call.arch = AUDIT_ARCH_I386;
    REQUIRE(verdict_of(filter, call) == SECCOMP_RET_KILL_PROCESS);
  }
}

}  // namespace syscall_filter_test
