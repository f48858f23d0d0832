#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <paddock/core/stop.hpp>
#include <paddock/core/text.hpp>
#include <paddock/sandbox/limits.hpp>
#include <paddock/sandbox/resource_limits.hpp>

namespace paddock {

struct Terminal {
  std::uint16_t columns = 80;
  std::uint16_t rows = 24;
};

/// A program to run in a sandbox.
struct Command {
  /// The program and its arguments. As in a shell, a program that is not found exits with 127.
  std::vector<std::string> argv{};
  /// The command's working folder, relative to the session's own working folder.
  std::string cwd{};
  /// Added to the sandbox's environment.
  std::map<std::string, std::string> env{};
  /// The command's standard input, which is closed afterwards unless the command is interactive.
  std::string input{};
  /// Keeps standard input open for `Process::write`.
  bool interactive = false;
  /// Runs it on a terminal of this size, which implies `interactive` and `merge_output`.
  std::optional<Terminal> terminal{};
  /// Sends standard error to `out`, in the order of writing.
  bool merge_output = false;
  /// After this long the command and all its descendants are killed, whether or not anyone waits.
  std::optional<Duration> timeout = limits::command_time;
  /// How much unread output is kept, for each stream. Beyond it, the middle is dropped.
  std::size_t max_output_bytes = limits::command_output_bytes;
  /// The user of the manifest to run as. If empty, a session uses the user of its view, and a driver uses the default
  /// user.
  std::string user{};

  /// Returns a command that runs `script` with /bin/sh.
  static Command shell(std::string script) { return {.argv = {"/bin/sh", "-c", std::move(script)}}; }
};

/// The raw bytes of one stream. All are in `head` unless some were dropped.
struct Output {
  std::string head{};
  std::uint64_t dropped = 0;
  std::string tail{};
  std::uint64_t dropped_lines = 0;  ///< How many of the dropped bytes were newlines.

  [[nodiscard]] bool empty() const { return size() == 0; }

  /// How many bytes the command wrote.
  [[nodiscard]] std::uint64_t size() const { return head.size() + dropped + tail.size(); }

  /// Returns the output as valid UTF-8, with a note where bytes were dropped.
  [[nodiscard]] std::string text() const {
    if (dropped == 0) return detail::to_utf8(head);
    return detail::to_utf8(detail::concat({head, "\n[", std::to_string(dropped), " bytes left out]\n", tail}));
  }
};

struct ExecResult {
  Output out{};
  Output err{};
  /// Empty while the command runs. 128 + N if signal N ended it.
  std::optional<int> exit_code{};
  /// Whether `Command::timeout` ended it.
  bool timed_out = false;
  /// The sandbox's limit that ended it or one of its processes, or that kept it from starting one.
  std::optional<Limit> limit{};

  [[nodiscard]] bool ok() const { return exit_code == 0; }
};

}  // namespace paddock
