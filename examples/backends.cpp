// One agent on each backend. Only a type changes.

#include <iostream>

#include <paddock/backends/docker.hpp>
#include <paddock/paddock.hpp>

namespace pd = paddock;

template <pd::SandboxClient Backend>
void explore(const Backend& backend) {
  const auto scout = pd::sandbox_agent<"scout">({.instructions = "Answer by running commands."});
  const pd::Runner<Backend> runner{pd::OpenAI::from_env(), pd::Manifest{pd::file("notes.md", "Feed the pony.\n")},
                                   backend};
  const auto result = runner.run(scout, "What is your working folder, and what do the notes say?");
  std::cout << Backend::name << ": " << pd::printable(result.final_output) << '\n';
}

int main(int argc, char** argv) try {
  explore(pd::Isolated());
  explore(pd::UnixLocal());  // confines nothing: commands run as you
  if (argc > 1) {
    explore(pd::Docker({.image = argv[1]}));
  } else {
    std::cout << "docker: skipped; name an image, such as busybox, to run there too\n";
  }
} catch (const std::exception& error) {
  std::cerr << pd::printable(error.what()) << '\n';
  return 1;
}
