// expect: missing_capability_dependency<
// expect: "Memory"
// expect: "Filesystem"
#include <paddock/paddock.hpp>
namespace pd = paddock;

int main() { (void)pd::sandbox_agent<"updater">({}, pd::Shell{}, pd::Memory{}); }
