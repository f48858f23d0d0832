// expect: handoff_target_not_in_team
// expect: billing
// expect: Run a paddock::Team
#include <paddock/paddock.hpp>
namespace pd = paddock;

int main() { pd::Runner{pd::ScriptedModel{}}.run(pd::agent<"triage">({}, pd::handoff<"billing">), "go"); }
