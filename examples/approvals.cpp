// A run that waits for a person. Each of these is a process of its own:
//
//   approvals                 starts a run, which pauses before its first command
//   approvals RUN approve     lets that command run
//   approvals RUN reject      refuses it

#include <iostream>
#include <string>
#include <vector>

#include <paddock/paddock.hpp>
#include <paddock/stores/local_runs.hpp>

namespace pd = paddock;

int main(int argc, char** argv) try {
  const std::vector<std::string> args(argv + 1, argv + argc);
  if (!args.empty() && (args.size() != 2 || (args[1] != "approve" && args[1] != "reject"))) {
    std::cerr << "usage: approvals [RUN approve|reject]\n";
    return 2;
  }
  const auto coder =
      pd::sandbox_agent<"coder">({}, pd::Filesystem{}, pd::Shell{.exec_command = {.needs_approval = true}});
  const pd::Runner<pd::Isolated> runner{pd::OpenAI::from_env()};
  const pd::RunOptions options{.store = pd::local_run_store("runs")};

  pd::RunResult<> result;
  if (args.empty()) {
    result = runner.run(coder, "Write and run a script that prints this year's calendar.", options);
  } else {
    pd::RunState state = options.store->load(args[0]);
    for (const auto& call : state.pending()) {
      args[1] == "approve" ? state.approve(call.id, {.by = "the terminal"})
                           : state.reject(call.id, {.by = "the terminal"});
    }
    result = runner.resume(coder, state, options);
  }

  if (!result.paused()) {
    std::cout << pd::printable(result.final_output + '\n' + result.diff());
    return 0;
  }
  for (const auto& call : result.pending()) std::cout << pd::printable(call.tool + " " + call.arguments) << '\n';
  std::cout << "Go on with: approvals " << result.id() << " approve|reject\n";
} catch (const std::exception& error) {
  std::cerr << pd::printable(error.what()) << '\n';
  return 1;
}
