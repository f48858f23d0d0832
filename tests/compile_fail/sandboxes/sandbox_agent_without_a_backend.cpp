// expect: sandbox_agent_requires_backend
// expect: coder
// expect: paddock::Runner<paddock::Isolated>
#include <paddock/paddock.hpp>
namespace pd = paddock;

int main() { pd::Runner{pd::ScriptedModel{}}.run(pd::sandbox_agent<"coder">(), "go"); }
