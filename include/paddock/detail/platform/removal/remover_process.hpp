#pragma once

#include <fcntl.h>
#include <link.h>
#include <linux/close_range.h>
#include <pthread.h>
#include <sys/auxv.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <csignal>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string_view>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include <paddock/detail/platform/clone.hpp>
#include <paddock/detail/platform/launch.hpp>
#include <paddock/detail/platform/removal/tree_remover.hpp>
#include <paddock/detail/platform/this_process.hpp>

// A process that deletes one folder and outlives its caller. A library has no program of its own to execute, and `rm`
// neither opens unreadable folders nor stops at every mount. So it is a fork, which at once unmaps all but the
// program's code and static variables: the heap, the stacks, the environment and every mapped file.
namespace paddock::detail::removal {

struct AddressRange {
  std::uintptr_t begin = 0;
  std::uintptr_t end = 0;
};

inline AddressRange range_at(const void* first, std::size_t bytes) {
  const auto begin = reinterpret_cast<std::uintptr_t>(first);
  return {begin, begin + bytes};
}

/// The code and the static variables of the program and its libraries.
inline std::vector<AddressRange> loaded_segments() {
  std::vector<AddressRange> segments;
  const auto add_object = [](dl_phdr_info* object, std::size_t, void* list) {
    for (int index = 0; index < object->dlpi_phnum; ++index) {
      const auto& header = object->dlpi_phdr[index];
      if (header.p_type != PT_LOAD) continue;
      const std::uintptr_t begin = object->dlpi_addr + header.p_vaddr;
      static_cast<std::vector<AddressRange>*>(list)->push_back({begin, begin + header.p_memsz});
    }
    return 0;
  };
  ::dl_iterate_phdr(add_object, &segments);
  return segments;
}

/// All the pages that a process can do without, if it only makes system calls and uses `own`.
inline std::vector<AddressRange> pages_to_unmap(AddressRange own) {
  const std::uintptr_t page = os::page_bytes();
  const auto round_up = [&](std::uintptr_t address) { return (address + page - 1) / page * page; };
  // The program's name lies at the top of the first stack, above the environment and all other mappings.
  const auto* name = reinterpret_cast<const char*>(::getauxval(AT_EXECFN));  // NOLINT(performance-no-int-to-ptr)
  const std::uintptr_t top = name == nullptr ? 0 : round_up(range_at(name, std::string_view(name).size() + 1).end);
  constexpr std::uintptr_t thread_header_bytes = 128;  // errno's address and the stack's canary are read from there
  const std::uintptr_t thread = ::pthread_self();

  std::vector<AddressRange> kept = loaded_segments();
  kept.insert(kept.end(), {own, range_at(&errno, sizeof(int)), {thread, thread + thread_header_bytes}, {top, top}});
  std::ranges::sort(kept, {}, &AddressRange::begin);
  std::vector<AddressRange> gaps;
  std::uintptr_t from = 0;
  for (const auto& [begin, end] : kept) {
    if (const std::uintptr_t to = begin / page * page; to > from) gaps.push_back({from, to});
    from = std::max(from, round_up(end));
  }
  return gaps;
}

class RemoverProcess {
 public:
  /// Starts one for the folder `name` in `parent`. It inherits the lock that `locked`, the folder itself, holds.
  /// Returns false if it could not start.
  static bool start(const Fd& parent, std::string_view name, const Fd& locked) {
    // Not on the heap: an allocator may share its pages with a fork, and the caller would then overwrite the name.
    void* const memory =
        ::mmap(nullptr, sizeof(RemoverProcess), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) return false;  // NOLINT(performance-no-int-to-ptr)
    const std::unique_ptr<RemoverProcess, Unmap> self(std::construct_at(static_cast<RemoverProcess*>(memory)));
    const auto gaps = pages_to_unmap(range_at(self.get(), sizeof(RemoverProcess)));
    if (gaps.size() > most_gaps || name.size() > NAME_MAX) return false;
    std::ranges::copy(gaps, self->gaps_);
    self->gap_count_ = gaps.size();
    name.copy(self->name_, name.size());
    self->parent_ = parent.get();
    self->lock_ = locked.get();
    try {
      // The child in between ends at once, so the remover is an orphan for which nobody here needs to wait.
      run_in_child([&] { self->fork_detached(); });
      if (self->pid_ > 0) reap_if_adopted(self->pid_);
    } catch (const std::system_error&) {
      return self->is_ready_;
    }
    return self->is_ready_;
  }

 private:
  static constexpr std::size_t most_gaps = 1024;
  static constexpr std::size_t stack_bytes = 65536;

  struct Unmap {
    void operator()(RemoverProcess* process) const { ::munmap(process, sizeof(RemoverProcess)); }
  };

  /// Orphans come back to the first process of a container, and to one that has asked for them.
  static void reap_if_adopted(int pid) {
    int adopts = 0;
    ::prctl(PR_GET_CHILD_SUBREAPER, &adopts);
    if (adopts == 0 && ::getpid() != 1) return;
    const os::BlockedSignals blocked;
    std::thread([process = open_process(pid)] {
      constexpr int by_pidfd = 3;
      siginfo_t info{};
      TEMP_FAILURE_RETRY(::syscall(SYS_waitid, by_pidfd, process.get(), &info, WEXITED | __WALL, nullptr));
    }).detach();
  }

  /// The first call gives the child a table of its own. Containers usually refuse `unshare`.
  [[nodiscard]] bool close_other_descriptors() const {
    const int low = std::min(parent_, lock_);
    const int high = std::max(parent_, lock_);
    const auto close = [](int first, int last) {
      return first > last || ::syscall(SYS_close_range, first, last, CLOSE_RANGE_UNSHARE) == 0;
    };
    return close(high + 1, INT_MAX) && close(low + 1, high - 1) && close(0, low - 1);
  }

  /// Runs while the caller waits, in a child that shares its memory. It returns once the remover holds nothing more of
  /// the caller's.
  void fork_detached() {
    std::array<int, 2> pipe{};
    if (!close_other_descriptors() || ::syscall(SYS_setsid) < 0 || ::syscall(SYS_chdir, "/") != 0 ||
        ::syscall(SYS_pipe2, pipe.data(), 0) != 0) {
      return;
    }
    report_ = pipe[1];
    pid_ = paddock_clone(&run, stack_ + stack_bytes, SIGCHLD, this);
    ::syscall(SYS_close, pipe[1]);
    char byte = 0;
    is_ready_ = ::syscall(SYS_read, pipe[0], &byte, 1UL) == 1;
  }

  PADDOCK_UNINSTRUMENTED static void lower_priority() {
    constexpr int nice_value = 10;  // at 19, deletions would pile up on a busy machine
    constexpr int this_process = 1;
    constexpr int last_of_best_effort = (2 << 13) | 7;  // the idle class could wait for ever
    ::syscall(SYS_setpriority, PRIO_PROCESS, 0, nice_value);
    ::syscall(SYS_ioprio_set, this_process, 0, last_of_best_effort);
    // Where the scheduler shares time among sessions first, the new session's priority is the one that counts.
    const long group = ::syscall(SYS_openat, AT_FDCWD, "/proc/self/autogroup", O_WRONLY);
    ::syscall(SYS_write, group, "10", 2UL);
    ::syscall(SYS_close, group);
  }

  /// The rules of TreeRemover hold here too.
  PADDOCK_UNINSTRUMENTED static int run(void* process) {
    auto& self = *static_cast<RemoverProcess*>(process);
    ::syscall(SYS_prctl, PR_SET_NAME, "paddock-delete", 0UL, 0UL, 0UL);
    for (int signal = 1; signal < NSIG; ++signal) {
      ::syscall(SYS_rt_sigaction, signal, self.zeros_, nullptr, sizeof(std::uint64_t));
    }
    ::syscall(SYS_rt_sigprocmask, SIG_SETMASK, self.zeros_, nullptr, sizeof(std::uint64_t));
    for (std::size_t index = 0; index < self.gap_count_; ++index) {
      ::syscall(SYS_munmap, self.gaps_[index].begin, self.gaps_[index].end - self.gaps_[index].begin);
    }
    ::syscall(SYS_write, self.report_, "", 1UL);
    ::syscall(SYS_close, self.report_);
    lower_priority();
    self.remover_.remove_until_claimed(self.parent_, self.name_, self.lock_);
    ::syscall(SYS_flock, self.lock_, LOCK_UN);
    return 0;
  }

  int parent_ = -1;
  int lock_ = -1;
  int report_ = -1;
  int pid_ = -1;
  bool is_ready_ = false;
  char name_[NAME_MAX + 1] = {};
  std::uint64_t zeros_[4] = {};  // a signal's default action, and an empty set of signals
  AddressRange gaps_[most_gaps] = {};
  std::size_t gap_count_ = 0;
  TreeRemover remover_{};
  alignas(64) char stack_[stack_bytes] = {};
};

}  // namespace paddock::detail::removal
