// A program that includes none of the sandbox's headers. It pauses, resumes and streams a run.
#include <paddock/agent/agent.hpp>
#include <paddock/agent/team.hpp>
#include <paddock/compose/agent_tool.hpp>
#include <paddock/models/openai.hpp>
#include <paddock/models/scripted.hpp>
#include <paddock/run/runner.hpp>

namespace pd = paddock;
namespace script = pd::script;

int main() {
  const auto helper = pd::agent<"helper">({});
  const auto boss = pd::agent<"boss">({}, pd::as_tool<"ask">(helper, "Asks", {.tool = {.needs_approval = true}}));
  const pd::Runner runner{pd::ScriptedModel(
      {script::call("ask", R"({"input":"hi"})"), script::say("inner"), script::say("done"), script::say("streamed")})};

  auto state = pd::RunState::from_json(runner.run(boss, "go").to_json());
  state.approve(state.pending().at(0).id);
  if (runner.resume(boss, state).final_output != "done") return 1;

  const auto handle = runner.stream(pd::Team{helper}, "go");
  int events = 0;
  for ([[maybe_unused]] const pd::Event& event : handle) ++events;
  return events > 0 && handle.wait().final_output == "streamed" ? 0 : 2;
}
