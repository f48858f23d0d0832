// expect: backend_lacks
// expect: UnixLocal
// expect: isolation
// expect: Choose a backend
#include <paddock/paddock.hpp>
namespace pd = paddock;

int main() {
  auto agent = pd::sandbox_agent<"coder">({}, pd::needs<pd::Feature::isolation>);
  pd::Runner<pd::UnixLocal>{pd::ScriptedModel{}}.run(agent, "go");
}
