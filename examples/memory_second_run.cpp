// Two runs in fresh sandboxes. The second starts with what the first learned, which is kept in ./agent-memory.
#include <iostream>
#include <paddock/paddock.hpp>
namespace pd = paddock;

int main() try {
  const auto analyst =
      pd::sandbox_agent<"analyst">({.instructions = "Answer with the figure and its source."}, pd::Shell{},
                                   pd::Filesystem{}, pd::Memory{.folder = "agent-memory"});
  // The obvious way to get a report fails, and it takes some digging to learn why.
  const pd::Manifest project{
      pd::file("report.sh", "#!/bin/sh\n. ./lib/settings.sh\ngrep \"^$1\" \"$LEDGER\"\n", {.permissions = 0755}),
      pd::file("lib/settings.sh", "LEDGER=data/${BOOKS:-retired}.csv\n"),
      pd::file("data/README", "draft.csv has errors. Only audited.csv may be quoted.\n"),
      pd::file("data/draft.csv", "march,100\napril,200\n"), pd::file("data/audited.csv", "march,120\napril,175\n")};
  const pd::Runner<pd::Isolated> runner{pd::OpenAI::from_env(), project};

  for (const auto* task :
       {"Use report.sh to get the figure for march.", "Use report.sh to get the figure for april."}) {
    const auto result = runner.run(analyst, task);
    std::cout << result.turns() << " turns: " << pd::printable(result.final_output) << '\n';
    for (const auto& warning : result.warnings()) std::cerr << pd::printable(warning) << '\n';
  }
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
