// expect: backend_lacks
// expect: UnixLocal
// expect: Feature::users
#include <paddock/paddock.hpp>
namespace pd = paddock;

int main() {
  auto agent = pd::sandbox_agent<"reviewer">({}, pd::run_as("reviewer"));
  pd::Runner<pd::UnixLocal>{pd::ScriptedModel{}}.run(agent, "go");
}
