// Two agents work in one sandbox. Each has its own layout, so neither is told the other's lessons.
#include <iostream>
#include <paddock/paddock.hpp>
namespace pd = paddock;

int main() try {
  const pd::Memory engineering{.layout = {"memories/engineering", "sessions/engineering"},
                               .at_close = {.enabled = false}};
  const pd::Memory sales{.layout = {"memories/sales", "sessions/sales"}, .at_close = {.enabled = false}};
  const auto engineer = pd::sandbox_agent<"engineer">({}, pd::Shell{}, pd::Filesystem{}, engineering);
  const auto seller = pd::sandbox_agent<"seller">({}, pd::Shell{}, pd::Filesystem{}, sales);

  const pd::AnyModel model = pd::OpenAI::from_env();
  const pd::Runner<pd::Isolated> runner{model};
  const pd::Session sandbox = pd::open_sandbox(pd::Isolated{});
  const pd::RunOptions shared{.sandbox = {.session = sandbox}};

  runner.run(engineer, "From now on, we release only on Tuesdays.", shared);
  runner.run(seller, "From now on, quote every price in euros.", shared);
  // The sandbox is ours and stays open, so we say when to learn.
  engineering.learn(sandbox, model);
  sales.learn(sandbox, model);

  const auto* question = "Which standing rules do you know of?";
  std::cout << "engineer: " << pd::printable(runner.run(engineer, question, shared).final_output) << '\n';
  std::cout << "seller: " << pd::printable(runner.run(seller, question, shared).final_output) << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
