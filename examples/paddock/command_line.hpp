#pragma once

#include <optional>
#include <span>
#include <string>

#include "commands/commands.hpp"

namespace program {

struct CommandLine {
  Command command{};
  std::optional<std::string> state{};
};

/// Whether `--json` is among the flags. It is asked apart from parsing, since a line that is wrong gets JSON too.
bool wants_json(std::span<char* const> arguments);

/// Throws UsageError.
CommandLine parse_command_line(std::span<char* const> arguments);

}  // namespace program
