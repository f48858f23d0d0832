// A fallback model, a budget and a deadline; and going on from the error that one of them raises.

#include <iostream>

#include <paddock/paddock.hpp>

namespace pd = paddock;

int main() try {
  const pd::Fallback model{pd::OpenAI::from_env(), pd::ChatCompletions::from_env()};
  const pd::Runner<pd::Isolated> runner{model};
  const auto coder = pd::sandbox_agent<"coder">();
  const auto task = "Write and run a script that prints this year's calendar.";

  pd::RunResult<> result;
  try {
    result = runner.run(coder, task, {.budget = {.requests = 1}, .deadline = std::chrono::minutes(5)});
  } catch (const pd::BudgetExceeded& error) {
    std::cout << error.what() << "; allowing more\n";
    result = runner.resume(coder, *error.state(), {.budget = {.tokens = 200'000}});
  }
  std::cout << pd::printable(result.model() + ": " + result.final_output) << '\n';
} catch (const std::exception& error) {
  std::cerr << pd::printable(error.what()) << '\n';
  return 1;
}
