// expect: tool_function_has_wrong_parameters
// expect: none of them auto
#include <paddock/paddock.hpp>
namespace pd = paddock;

int main() {
  auto any = pd::tool<"any">("Anything.", [](auto) {});
}
