// expect: arguments_are_not_a_struct
// expect: twice
// expect: Wrap this type
#include <paddock/paddock.hpp>
namespace pd = paddock;

int main() {
  auto twice = pd::tool<"twice">("Doubles.", [](int n) { return 2 * n; });
}
