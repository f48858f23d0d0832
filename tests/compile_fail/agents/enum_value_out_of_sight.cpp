// expect: huge
// expect: list_this_enum_in_enum_values
// not precompiled: g++ forgets the diagnostic pragmas of a precompiled header
#include <paddock/agent/tool.hpp>
namespace pd = paddock;

enum class Size { small, large, huge = 100000 };
struct Order {
  Size size;
};

int main() {
  auto order = pd::tool<"order">("Orders.", [](const Order&) {});
}
