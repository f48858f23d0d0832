// expect: type_has_no_schema
// expect: std::map
// expect: a plain struct of those
#include <paddock/paddock.hpp>
namespace pd = paddock;

struct Order {
  std::map<std::string, int> counts;
};

int main() {
  auto order = pd::tool<"order">("Orders.", [](const Order&) {});
}
