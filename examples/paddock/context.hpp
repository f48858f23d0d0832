#pragma once

#include <stop_token>
#include <string>

#include "commands/commands.hpp"
#include "display/console.hpp"
#include "display/outcome.hpp"
#include "state_folder.hpp"

namespace program {

/// What every command works with.
struct Context {
  Console& console;
  StateFolder& state;
  std::stop_token stop{};
  bool json = false;
  std::string program{};  ///< As the user typed it.

  /// A command to paste into a shell. `arguments` are words already.
  [[nodiscard]] std::string command(const std::string& name, const std::string& arguments = {}) const {
    return shell_word(program) + " " + name +
           (state.is_default() ? "" : " --state " + shell_word(state.path().native())) +
           (arguments.empty() ? "" : " " + arguments);
  }
};

Outcome perform(const Run& command, const Context& context);
Outcome perform(const Resume& command, const Context& context);
Outcome perform(const Fork& command, const Context& context);
Outcome perform(const Rewind& command, const Context& context);
Outcome perform(const Runs& command, const Context& context);
Outcome perform(const Show& command, const Context& context);
Outcome perform(const Apply& command, const Context& context);
Outcome perform(const Undo& command, const Context& context);
Outcome perform(const Diff& command, const Context& context);
Outcome perform(const Export& command, const Context& context);
Outcome perform(const Gc& command, const Context& context);
Outcome perform(const Doctor& command, const Context& context);

}  // namespace program
