// A tool that the server runs, an image as input, and history that the server keeps.

#include <iostream>

#include <paddock/paddock.hpp>

namespace pd = paddock;

int main(int argc, char** argv) try {
  const auto guide = pd::agent<"guide">({.instructions = "Cite your sources."}, pd::web_search());
  const pd::Runner runner{pd::OpenAI::from_env()};

  pd::Message question{.text = "Which breed of pony is the smallest?"};
  if (argc > 1) question = {.text = "Which breed is this?", .attachments = {{.url = argv[1]}}};
  const auto first = runner.run(guide, question, {.previous_response_id = ""});
  const auto second = runner.run(guide, "Where is it from?", {.previous_response_id = first.server_history_id()});
  std::cout << pd::printable(first.final_output + "\n\n" + second.final_output) << '\n';
} catch (const std::exception& error) {
  std::cerr << pd::printable(error.what()) << '\n';
  return 1;
}
