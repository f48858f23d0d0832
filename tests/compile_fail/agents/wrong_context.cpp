// expect: tool_context_type_mismatch
// expect: lookup
// expect: Database
// expect: Cache
// expect: pass Runner::run a context
#include <paddock/paddock.hpp>
namespace pd = paddock;

struct Database {};
struct Cache {};

int main() {
  auto agent = pd::agent<"clerk">({}, pd::tool<"lookup">("Looks up.", [](pd::NoArgs, Database&) {}));
  Cache cache;
  pd::Runner{pd::ScriptedModel{}}.run(agent, "go", cache);
}
