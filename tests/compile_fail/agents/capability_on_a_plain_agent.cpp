// expect: only_a_sandbox_agent_can_have
// expect: Shell
// expect: Use paddock::sandbox_agent
#include <paddock/paddock.hpp>
namespace pd = paddock;

int main() { auto agent = pd::agent<"coder">({}, pd::Shell{}); }
