// expect: part_requires_sandbox_agent
// expect: Shell
// expect: Use paddock::sandbox_agent
#include <paddock/paddock.hpp>
namespace pd = paddock;

int main() { auto agent = pd::agent<"coder">({}, pd::Shell{}); }
