// A coding agent for the terminal, written on paddock's public API. docs/program.md is its manual.

#include <exception>
#include <span>
#include <variant>

#include "command_line.hpp"
#include "context.hpp"
#include "signals.hpp"
#include "space.hpp"

namespace program {
namespace {

/// Whatever becomes of the command, the user then hears of a state folder that is full or large.
template <class Chosen>
Outcome perform_and_report(const Chosen& command, const Context& context) {
  constexpr bool drives =
      std::is_same_v<Chosen, Run> || std::is_same_v<Chosen, Resume> || std::is_base_of_v<AtStep, Chosen>;
  constexpr bool surveys = std::is_same_v<Chosen, Runs> || std::is_same_v<Chosen, Gc>;
  constexpr Measure measure = drives ? Measure::records : surveys ? Measure::everything : Measure::nothing;
  try {
    if (!std::is_same_v<Chosen, Gc>) make_room_if_full(context);
    Outcome outcome = perform(command, context);
    report_on_space(context, measure, outcome.ran_out_of_space);
    return outcome;
  } catch (const std::exception& error) {
    report_on_space(context, Measure::nothing, dynamic_cast<const pd::StoreFullError*>(&error) != nullptr);
    throw;
  }
}

Outcome dispatch(std::span<char* const> arguments, Console& console, const std::stop_token& stop) {
  const CommandLine line = parse_command_line(arguments);
  return std::visit(
      [&]<class Chosen>(const Chosen& command) {
        if constexpr (std::is_same_v<Chosen, Help>) {
          for (const auto text : lines_of(command.text)) console.say(text);
          return Outcome();
        } else {
          StateFolder state(line.state);
          return perform_and_report(command, {console, state, stop, wants_json(arguments), arguments[0]});
        }
      },
      line.command);
}

Exit run_program(std::span<char* const> arguments) {
  const std::stop_token stop = guard_process();
  Console console(wants_json(arguments));
  Outcome outcome;
  const auto attempt = [&](const auto& work) {
    try {
      work();
    } catch (const std::exception& error) {
      const bool is_usage = dynamic_cast<const UsageError*>(&error) != nullptr;
      outcome.fail(error.what(), is_usage ? Exit::wrong_usage : Exit::failed);
      console.error(error.what());
    }
  };
  attempt([&] { outcome = dispatch(arguments, console, stop); });
  if (wants_json(arguments)) {
    // Escaping all but ASCII keeps it safe for a terminal, and the same there.
    attempt([&] { console.data(outcome.json.dump(-1, ' ', true, pd::Json::error_handler_t::replace) + "\n"); });
  }
  return outcome.exit;
}

}  // namespace
}  // namespace program

int main(int argc, char** argv) {
  try {
    return static_cast<int>(program::run_program({argv, static_cast<std::size_t>(argc)}));
  } catch (...) {
    return static_cast<int>(program::Exit::failed);  // even reporting an error failed
  }
}
