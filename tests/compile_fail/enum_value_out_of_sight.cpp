// expect: huge
// expect: list_this_enum_in_enum_values
#include <paddock/paddock.hpp>
namespace pd = paddock;

enum class Size { small, large, huge = 100000 };
struct Order {
  Size size;
};

int main() {
  auto order = pd::tool<"order">("Orders.", [](const Order&) {});
}
