// expect: not_a_valid_agent_part
// expect: Linter
// expect: paddock::Name capability
#include <paddock/paddock.hpp>
namespace pd = paddock;

struct Linter {};

int main() { auto agent = pd::sandbox_agent<"coder">({}, Linter{}); }
