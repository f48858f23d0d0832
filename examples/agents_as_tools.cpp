// A lead agent consults two others: one in its own sandbox, one in the sandbox that they share.

#include <iostream>

#include <paddock/paddock.hpp>

namespace pd = paddock;

int main() try {
  const auto model = pd::OpenAI::from_env();
  const auto tester =
      pd::sandbox_agent<"tester">({.instructions = "Run what you are asked to, and report."}, pd::Shell{});
  const auto dabbler = pd::sandbox_agent<"dabbler">({.instructions = "Try the idea, and say whether it works."});

  const auto lead = pd::sandbox_agent<"lead">(
      {.instructions = "Write the script, and have it tested."}, pd::Filesystem{},
      pd::as_tool<"test">(tester, "Runs commands on your files"),
      pd::as_tool<"experiment">(dabbler, "Tries an idea in an empty sandbox", pd::Runner<pd::Isolated>{model}));

  const auto result = pd::Runner<pd::Isolated>{model}.run(lead, "Write primes.sh, which prints the primes below 30.");
  std::cout << pd::printable(result.final_output + '\n' + result.diff());
} catch (const std::exception& error) {
  std::cerr << pd::printable(error.what()) << '\n';
  return 1;
}
