// A capability of one's own: a tool, instructions, and behaviour around each model call. It sees only the session
// interface, so it works on every backend.
#include <atomic>
#include <iostream>
#include <paddock/paddock.hpp>
namespace pd = paddock;

struct Checks {
  static constexpr pd::Name capability = "Checks";
  using needs = pd::Needs<"Filesystem">;

  std::string command;

  // One Checks serves many runs at once, so what changes is kept with the sandbox.
  struct State {
    std::atomic<bool> failing = false;
  };

  [[nodiscard]] auto tools() const {
    const auto run_checks = [script = command](pd::ToolContext& call) {
      const auto result = call.sandbox().exec(script, call.stop());
      call.sandbox().local<State>()->failing = !result.ok();
      return result.ok() ? "They pass." : result.out.text() + result.err.text();
    };
    return std::tuple(
        pd::tool<"run_checks">("Runs the project's checks.", run_checks, {.effect = pd::Effect::workspace}));
  }

  static std::string instructions(pd::RunContext& /*run*/) { return "Call run_checks before and after each change."; }

  static void before_model(pd::RunContext& run, pd::Turn& turn) {
    if (run.sandbox().local<State>()->failing) turn.instructions += "\n\nThe checks fail, so you are not done.";
  }

  static void after_run(pd::RunContext& run, const pd::RunState& /*state*/) {
    if (run.sandbox().local<State>()->failing) run.warn("the checks were failing when the run ended");
  }
};

int main() try {
  const auto editor = pd::sandbox_agent<"editor">({}, pd::Filesystem{}, Checks{"echo Hello | diff greeting.txt -"});
  const pd::Runner<pd::Isolated> runner{pd::OpenAI::from_env(), pd::Manifest{pd::file("greeting.txt", "Helo\n")}};
  const auto result = runner.run(editor, "Make the checks pass.");
  std::cout << pd::printable(result.final_output + "\n" + result.diff());
  for (const auto& warning : result.warnings()) std::cerr << pd::printable(warning) << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
