// expect: two_tools_are_named
// expect: refund
// expect: Rename or remove one
#include <paddock/paddock.hpp>
namespace pd = paddock;

int main() {
  auto refund = pd::tool<"refund">("Refunds.", [] {});
  auto agent = pd::agent<"billing">({}, refund, refund);
}
