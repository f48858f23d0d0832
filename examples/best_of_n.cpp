// Tries several solutions at once, tests each, and applies the best to the folder:
//
//   best_of_n FOLDER TASK TEST_COMMAND [N]
//
// The agent studies the project once. Each attempt is a fork of that run, so it starts with the same history and files.

#include <cstdint>
#include <future>
#include <iostream>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <paddock/paddock.hpp>
#include <paddock/stores/local_runs.hpp>

namespace pd = paddock;

struct Attempt {
  pd::RunState run;
  bool passes = false;
  std::uint64_t changed_lines = 0;
};

int main(int argc, char** argv) try {
  const std::vector<std::string> args(argv + 1, argv + argc);
  const int count = args.size() == 4 ? std::stoi(args[3]) : 3;
  if (args.size() < 3 || args.size() > 4 || count < 1) {
    std::cerr << "usage: best_of_n FOLDER TASK TEST_COMMAND [N]\n";
    return 2;
  }
  const auto coder = pd::sandbox_agent<"coder">({.instructions = "Make the smallest correct change."});
  const pd::Manifest manifest{pd::local_dir(".", args[0])};
  const pd::Runner<pd::Isolated> runner{pd::OpenAI::from_env(), manifest};
  const auto store = pd::local_run_store("runs");
  const pd::RunOptions options{.store = store};

  const auto study = runner.run(coder, "Study this task, and list ways to do it. Change nothing: " + args[1], options);

  const auto attempt = [&](int number) {
    pd::RunState fork = store->fork(study.id());
    fork.add_input("Now do it, in your way number " + std::to_string(number) + ". The test is: " + args[2]);
    Attempt made{runner.resume(coder, fork, options)};
    for (const auto& size : pd::change_sizes(made.run.sandbox())) {
      made.changed_lines += size.added_lines + size.removed_lines;
    }
    // The test gets a sandbox of its own, so that what it writes is not applied.
    made.passes = store->snapshots().open(pd::Isolated{}, made.run.snapshot_id(), manifest).exec(args[2]).ok();
    return made;
  };
  std::vector<std::future<Attempt>> attempts;
  for (int number = 1; number <= count; ++number) attempts.push_back(std::async(std::launch::async, attempt, number));

  std::optional<Attempt> best;
  for (int number = 0; auto& future : attempts) {
    std::cout << "attempt " << ++number << ": ";
    try {
      Attempt made = future.get();
      std::cout << (made.passes ? "passes" : "fails") << ", changed lines: " << made.changed_lines << '\n';
      if (made.passes && (!best || made.changed_lines < best->changed_lines)) best = std::move(made);
    } catch (const pd::Error& error) {
      std::cout << pd::printable(error.what()) << '\n';
    }
  }
  if (!best) {
    std::cout << "No attempt passes, so nothing was applied.\n";
    return 1;
  }
  best->run.apply();
  std::cout << "Applied the run " << best->run.id() << ":\n" << pd::printable(best->run.diff());
} catch (const std::exception& error) {
  std::cerr << pd::printable(error.what()) << '\n';
  return 1;
}
