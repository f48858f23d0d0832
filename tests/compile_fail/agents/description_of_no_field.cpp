// expect: description_names_no_field_of
// expect: Order
// expect: Correct the name
#include <paddock/paddock.hpp>
namespace pd = paddock;

struct Order {
  int count;
  static constexpr pd::Description descriptions[] = {{"cuont", "How many"}};
};

int main() {
  auto order = pd::tool<"order">("Orders.", [](const Order&) {});
}
