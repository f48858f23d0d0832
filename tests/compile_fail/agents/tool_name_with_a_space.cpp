// expect: tool_name_is_refused
// expect: refund order
// expect: Use 1 to 64 letters
#include <paddock/paddock.hpp>
namespace pd = paddock;

int main() {
  auto refund = pd::tool<"refund order">("Refunds.", [] {});
}
