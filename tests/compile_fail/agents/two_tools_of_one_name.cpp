// expect: duplicate_tool_name
// expect: refund
// expect: Rename or remove one
#include <paddock/paddock.hpp>
namespace pd = paddock;

int main() {
  auto refund = pd::tool<"refund">("Refunds.", [] {});
  auto agent = pd::agent<"billing">({}, refund, refund);
}
