// expect: capability_is_listed_twice
// expect: Shell
// expect: Keep one
#include <paddock/paddock.hpp>
namespace pd = paddock;

int main() { auto agent = pd::sandbox_agent<"coder">({}, pd::Shell{}, pd::Shell{}); }
