// expect: this_is_no_part_of_an_agent
// expect: Linter
// expect: paddock::Name capability
#include <paddock/paddock.hpp>
namespace pd = paddock;

struct Linter {};

int main() { auto agent = pd::sandbox_agent<"coder">({}, Linter{}); }
