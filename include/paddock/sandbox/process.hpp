#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <stop_token>
#include <string_view>

#include <paddock/core/config.hpp>
#include <paddock/sandbox/command.hpp>
#include <paddock/sandbox/driver.hpp>

namespace paddock {
namespace detail {
class ProcessInbox;
}

/// A running command. Thread-safe. Destroying it kills the command and its descendants, unless it has already exited.
class Process {
 public:
  /// Applications call `Session::spawn`. `at_exit` must not throw. It is called before the exit becomes visible to any
  /// caller.
  PADDOCK_INLINE Process(SessionDriver& sandbox, const Command& command, std::function<void()> at_exit = {});
  Process(Process&&) noexcept = default;
  PADDOCK_INLINE Process& operator=(Process&& other) noexcept;
  PADDOCK_INLINE ~Process();

  /// Waits until the command exits or `limit` passes, and takes the output that is new. While the command runs, an
  /// unfinished UTF-8 character is held back. If `stop` is triggered, kills the command and throws CancelledError.
  PADDOCK_INLINE ExecResult wait(std::optional<Duration> limit = std::nullopt, const std::stop_token& stop = {});

  /// As `wait`, but returns as soon as there is any output.
  PADDOCK_INLINE ExecResult read(std::optional<Duration> limit = std::nullopt, const std::stop_token& stop = {});

  /// Sends input to an interactive command, without waiting for it to be read. Input after the exit is discarded.
  PADDOCK_INLINE void write(std::string_view bytes);
  PADDOCK_INLINE void close_input();

  /// Interrupts the command, as Ctrl-C would.
  PADDOCK_INLINE void interrupt();

  /// Kills the command and all its descendants, and returns when they are gone.
  PADDOCK_INLINE void kill();

  /// Empty while the command runs.
  [[nodiscard]] PADDOCK_INLINE std::optional<int> exit_code() const;

 private:
  std::shared_ptr<detail::ProcessInbox> inbox_;
  std::shared_ptr<ProcessDriver> driver_;
};

}  // namespace paddock

#ifndef PADDOCK_COMPILED
#include <paddock/detail/sandbox/process.ipp>
#endif
