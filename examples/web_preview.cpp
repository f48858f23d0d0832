// An agent builds a web page and serves it. You open it in a browser, while the sandbox itself can reach no host.

#include <iostream>
#include <string>

#include <paddock/paddock.hpp>

namespace pd = paddock;

int main(int argc, char** argv) try {
  // The sandbox is this program's rather than the run's, so the server outlives the run.
  const pd::Session sandbox = pd::open_sandbox(pd::Isolated(), pd::Manifest{pd::dir("site"), pd::expose(8000)});
  const auto designer = pd::sandbox_agent<"designer">(
      {.instructions = "Build the page in site/. Serve it on port 8000, and leave the server running."});
  const pd::Runner<pd::Isolated> runner{pd::OpenAI::from_env()};
  const std::string task = argc > 1 ? argv[1] : "A one-page site for a riding school.";
  const auto result = runner.run(designer, task, {.sandbox = {.session = sandbox}});

  std::cout << pd::printable(result.final_output) << '\n'
            << "Open " << sandbox.port(8000).url() << " and press Enter when you have seen enough.\n"
            << std::flush;
  std::cin.get();
} catch (const std::exception& error) {
  std::cerr << pd::printable(error.what()) << '\n';
  return 1;
}
