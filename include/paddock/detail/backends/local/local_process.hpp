#pragma once

#include <array>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <thread>

#include <paddock/core/config.hpp>
#include <paddock/detail/platform/launch.hpp>
#include <paddock/sandbox/driver.hpp>

namespace paddock::detail {

/// Where commands of a sandbox on this machine start.
struct LaunchSite {
  std::optional<Confinement> confinement{};
  /// The root of the file system that commands see, for its terminals. Null for the host's.
  const Fd* root = nullptr;
  /// The host's id for the user that commands run as, if that is another user.
  std::optional<std::uint32_t> host_user{};
  /// Called with the command's mark as it starts. The result takes its exit code, and tells which of the sandbox's
  /// bounds it ran into. May be null.
  std::function<std::function<std::optional<Limit>(int)>(std::uint64_t)> watch{};
  /// Gives the listener to use in place of the caller's. May be null.
  std::function<std::shared_ptr<ProcessListener>(std::shared_ptr<ProcessListener>)> wrap_listener{};
};

/// A command on this machine, with a thread that moves its input and output and keeps its deadline. Once the command
/// has exited, the thread drains what its descendants write, so that they neither block nor die of SIGPIPE.
class LocalProcess final : public ProcessDriver {
 public:
  /// `command.cwd` is absolute, and `command.env` is whole.
  PADDOCK_INLINE LocalProcess(const Command& command, const LaunchSite& site, std::uint64_t mark,
                              std::shared_ptr<ProcessListener> listener);
  PADDOCK_INLINE ~LocalProcess() override;

  PADDOCK_INLINE void write(std::string_view bytes) override;
  PADDOCK_INLINE void close_input() override;
  PADDOCK_INLINE void interrupt() override;
  PADDOCK_INLINE void kill() override;

  /// Whether the command has exited and nothing holds its output open.
  [[nodiscard]] PADDOCK_INLINE bool done() const;

  /// Kills the command's process group, reaps the command, and ends the thread. One thread calls it.
  PADDOCK_INLINE void shut_down();

 private:
  PADDOCK_INLINE void start(const Command& command, const LaunchSite& site);
  PADDOCK_INLINE void pump();
  PADDOCK_INLINE bool pump_once();
  PADDOCK_INLINE std::size_t forward_output(std::size_t stream);
  PADDOCK_INLINE void forward_input();
  PADDOCK_INLINE void report_exit();
  [[nodiscard]] PADDOCK_INLINE std::optional<Limit> limit_behind(int exit_code) const;
  PADDOCK_INLINE void kill_tree();
  PADDOCK_INLINE void wake() const;

  const std::uint64_t mark_;
  const bool terminal_;
  const bool interactive_;
  std::function<std::optional<Limit>(int)> limit_reached_;
  const std::optional<std::chrono::seconds> cpu_limit_;

  // Only the thread uses these.
  std::shared_ptr<ProcessListener> listener_;  // null once the exit is reported
  std::optional<std::chrono::steady_clock::time_point> deadline_;
  bool timed_out_ = false;
  std::array<Fd, 2> output_;
  Fd input_;

  mutable std::mutex mutex_;
  std::condition_variable exit_reported_;
  std::optional<Child> child_;
  Fd wakeup_;
  std::string unsent_;
  std::size_t sent_ = 0;
  bool input_ends_;
  bool exited_ = false;
  bool killed_ = false;
  bool shutting_down_ = false;

  std::thread thread_;
};

}  // namespace paddock::detail

#ifndef PADDOCK_COMPILED
#include <paddock/detail/backends/local/local_process.ipp>
#endif
