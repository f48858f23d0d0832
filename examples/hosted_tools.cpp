// A tool that the server runs, the sources of an answer, an image as input, and history that the server keeps.

#include <iostream>

#include <paddock/paddock.hpp>

namespace pd = paddock;

namespace {

void show(const pd::RunResult<>& result) {
  std::cout << pd::printable(result.final_output) << '\n';
  for (const pd::Citation& citation : result.citations()) {
    std::cout << pd::printable("  Source: " + citation.title + " <" + citation.url + ">") << '\n';
  }
}

}  // namespace

int main(int argc, char** argv) try {
  const auto guide = pd::agent<"guide">({.instructions = "Cite your sources."}, pd::web_search());
  const pd::Runner runner{pd::OpenAI::from_env()};

  pd::Message question{.text = "Which breed of pony is the smallest?"};
  if (argc > 1) question = {.text = "Which breed is this?", .attachments = {{.url = argv[1]}}};
  const auto first = runner.run(guide, question, {.previous_response_id = ""});
  const auto second = runner.run(guide, "Where is it from?", {.previous_response_id = first.server_history_id()});
  show(first);
  std::cout << '\n';
  show(second);
} catch (const std::exception& error) {
  std::cerr << pd::printable(error.what()) << '\n';
  return 1;
}
