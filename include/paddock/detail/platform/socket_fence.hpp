#pragma once

#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <condition_variable>
#include <csignal>
#include <cstdint>
#include <exception>
#include <functional>
#include <mutex>
#include <span>
#include <stop_token>
#include <thread>
#include <utility>

#include <paddock/detail/platform/fd.hpp>
#include <paddock/detail/platform/this_process.hpp>

namespace paddock::detail {

/// A thread in a Landlock domain. The processes that it starts can reach each other's Unix sockets, and no others.
///
/// A domain can only be inherited. If each command made its own, none could reach a server that an earlier one started.
class SocketFence {
 public:
  /// Whether the kernel has Landlock, in a version that knows about sockets.
  static bool is_supported() {
    constexpr unsigned ask_version = 1;
    return ::syscall(create_ruleset, nullptr, 0UL, ask_version) >= 9;
  }

  /// `root` is the processes' root folder, and `granted` are sockets that they may reach too. Throws std::system_error.
  SocketFence(const Fd& root, std::span<const Fd> granted) {
    const std::uint64_t handled = reach_socket | move_between_folders;
    const Fd rules(os_check(::syscall(create_ruleset, &handled, sizeof handled, 0U), what));
    allow(rules, root, move_between_folders);  // any domain forbids that, unless it has a rule
    for (const Fd& socket : granted) allow(rules, socket, reach_socket);
    run([&] {
      os_check(::prctl(PR_SET_NO_NEW_PRIVS, 1UL, 0UL, 0UL, 0UL), what);  // both calls bind this thread alone
      os_check(::syscall(restrict_self, rules.get(), 0U), what);
    });
  }

  /// Calls `action` on the thread, and rethrows what it throws. Calls must not overlap.
  void run(const std::function<void()>& action) {
    std::unique_lock lock(mutex_);
    action_ = &action;
    changed_.notify_all();
    changed_.wait(lock, [&] { return action_ == nullptr; });
    if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
  }

 private:
  // From <linux/landlock.h>, in a version that is newer than many systems' headers.
  static constexpr long create_ruleset = 444;
  static constexpr long add_rule = 445;
  static constexpr long restrict_self = 446;
  static constexpr std::uint64_t move_between_folders = 1U << 13U;
  static constexpr std::uint64_t reach_socket = 1U << 16U;

  static constexpr const char* what = "cannot keep commands from the host's sockets";

  static void allow(const Fd& rules, const Fd& file, std::uint64_t access) {
    struct [[gnu::packed]] PathBeneath {
      std::uint64_t allowed_access;
      std::int32_t parent_fd;
    };
    constexpr int path_beneath = 1;
    const PathBeneath rule{access, file.get()};
    os_check(::syscall(add_rule, rules.get(), path_beneath, &rule, 0U), what);
  }

  void serve(const std::stop_token& stop) {
    os::block_all_signals();  // the program's handlers must not run in the domain
    for (std::unique_lock lock(mutex_); changed_.wait(lock, stop, [&] { return action_ != nullptr; });) {
      try {
        (*action_)();
      } catch (...) {
        failure_ = std::current_exception();
      }
      action_ = nullptr;
      changed_.notify_all();
    }
  }

  std::mutex mutex_;
  std::condition_variable_any changed_;
  const std::function<void()>* action_ = nullptr;
  std::exception_ptr failure_;
  std::jthread thread_{[this](const std::stop_token& stop) { serve(stop); }};
};

}  // namespace paddock::detail
