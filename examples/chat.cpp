// An interactive chat that remembers, in chat.db, from one start to the next. Ctrl-D ends it.

#include <iostream>

#include <paddock/paddock.hpp>
#include <paddock/stores/sqlite.hpp>

namespace pd = paddock;

int main() try {
  const auto agent = pd::agent<"companion">({.instructions = "Be brief."});
  const pd::Runner runner{pd::OpenAI::from_env()};
  const auto show = [](const pd::Event& event) {
    if (const auto* delta = std::get_if<pd::TextDelta>(&event)) std::cout << pd::printable(delta->text) << std::flush;
  };
  const pd::RunOptions options{.on_event = show,
                               .conversation = std::make_shared<pd::SqliteConversation>("main", "chat.db")};

  for (std::string line; std::cout << "> " << std::flush && std::getline(std::cin, line);) {
    if (line.empty()) continue;
    try {
      runner.run(agent, line, options);
    } catch (const pd::ModelError& error) {
      std::cout << pd::printable(error.what());  // the question is stored, so the chat can go on
    }
    std::cout << '\n';
  }
} catch (const std::exception& error) {
  std::cerr << pd::printable(error.what()) << '\n';
  return 1;
}
