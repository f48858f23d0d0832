#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <tuple>

#include <paddock/agent/capability.hpp>
#include <paddock/capabilities/limits.hpp>
#include <paddock/core/config.hpp>
#include <paddock/sandbox/limits.hpp>

namespace paddock {

/// Lets an agent run commands, through the tools `exec_command` and `write_stdin`.
struct Shell {
  static constexpr Name capability = "Shell";

  /// The arguments of `exec_command`.
  struct Exec {
    std::string cmd{};
    std::optional<std::string> workdir{};
    std::optional<std::string> shell{};
    std::optional<bool> login{};
    std::optional<bool> tty{};
    std::optional<std::uint32_t> yield_time_ms{};
    std::optional<std::uint32_t> max_output_tokens{};

    static constexpr std::array descriptions{
        Description{"cmd", "The command line."},
        Description{"workdir", "The folder to run in. Default: the working folder."},
        Description{"shell", "The shell to use. Default: bash if there is one, else sh."},
        Description{"login", "Read the login profile first. Default: false."},
        Description{"tty", "Run on a terminal, which lets write_stdin type into it. Default: false."},
        Description{"yield_time_ms", "How long to wait for the command to end. Default: 10000."},
        Description{"max_output_tokens", "Keep only this much of the output's head and tail."}};
  };

  /// The arguments of `write_stdin`.
  struct Input {
    int session_id = 0;
    std::optional<std::string> chars{};
    std::optional<std::uint32_t> yield_time_ms{};
    std::optional<std::uint32_t> max_output_tokens{};

    static constexpr std::array descriptions{
        Description{"session_id", "The session ID that exec_command gave."},
        Description{"chars", "What to type; end a line with \\n. \\u0003 is Ctrl-C. Empty only waits for output."},
        Description{"yield_time_ms", "How long to wait. Default: 250 after typing, else 5000."},
        Description{"max_output_tokens", "Keep only this much of the output's head and tail."}};
  };

  /// If an approval rule is set, a call whose `shell` is not sh, bash, dash or zsh always needs approval.
  ToolOptions<Exec> exec_command{};
  /// If `exec_command` has an approval rule and this has none, all input except Ctrl-C needs approval.
  ToolOptions<Input> write_stdin{};
  /// After this time a command and all its descendants are killed, even if it runs in the background.
  Duration command_timeout = limits::command_time;
  /// The maximum amount of output that one call returns to the model.
  std::size_t max_output_tokens = limits::command_output_tokens;

  [[nodiscard]] PADDOCK_INLINE std::tuple<Tool<"exec_command">, Tool<"write_stdin">> tools() const;
};

}  // namespace paddock

#ifndef PADDOCK_COMPILED
#include <paddock/detail/capabilities/shell.ipp>
#endif
