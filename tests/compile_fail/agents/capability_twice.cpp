// expect: duplicate_capability
// expect: Shell
// expect: Keep one
#include <paddock/paddock.hpp>
namespace pd = paddock;

int main() { auto agent = pd::sandbox_agent<"coder">({}, pd::Shell{}, pd::Shell{}); }
