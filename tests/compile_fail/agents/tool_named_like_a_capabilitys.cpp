// expect: duplicate_tool_name
// expect: exec_command
// expect: Rename or remove one
#include <paddock/paddock.hpp>
namespace pd = paddock;

int main() {
  auto agent = pd::sandbox_agent<"coder">({}, pd::tool<"exec_command">("Runs.", [] {}));
}
