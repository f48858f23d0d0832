// Shows a run as it happens: text, calls, and what commands print.

#include <iostream>

#include <paddock/paddock.hpp>

namespace pd = paddock;

int main() try {
  const pd::Runner<pd::Isolated> runner{pd::OpenAI::from_env()};
  const auto run = runner.stream(pd::sandbox_agent<"counter">(), "Count to five in the shell, a number a second.");

  for (const pd::Event& event : run) {
    if (const auto* delta = std::get_if<pd::TextDelta>(&event)) std::cout << pd::printable(delta->text);
    if (const auto* tool = std::get_if<pd::ToolStarted>(&event)) std::cout << "\n> " << tool->call.name << '\n';
    if (const auto* output = std::get_if<pd::CommandOutput>(&event)) std::cout << pd::printable(output->text);
    std::cout.flush();
  }
  std::cout << '\n' << run.wait().usage().total_tokens() << " tokens\n";
} catch (const std::exception& error) {
  std::cerr << pd::printable(error.what()) << '\n';
  return 1;
}
